//! One claim of a run, as it was found when the run began. Nothing in it changes.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::context::RunContext;
use super::status::{RunEvent, VolumeEvent};
use crate::api::{Object, State};
use crate::cluster::Cluster;
use crate::plan::Item;
use crate::plan::placement::Consumer;
use crate::plan::storage::Storage;

pub struct Claim {
    pub run: Rc<RunContext>,
    pub item: Arc<Item>,
    pub consumer: Consumer,
    /// The same on the destination, as it is transformed.
    pub successor: Consumer,
    /// Of its volume, which may be larger than it asked for.
    pub capacity: String,
    /// What a sender must tolerate to reach that volume by itself. `None` if no node is left that could.
    pub way_to_its_volume: Option<Vec<Value>>,
    /// The source node on which a pod was using it.
    pub node: Option<String>,
    /// What kept it mounted there. See [`mount_of`](crate::plan::pods::mount_of).
    pub mount: String,
    /// Its files may be from different moments.
    pub is_independent: bool,
    /// Offers no snapshot or clone unless the claim was in use.
    pub storage: Storage,
    /// If it is itself a copy, and not fit to start.
    pub flaw: Option<String>,
}

impl Claim {
    /// One that the source no longer has, so that a receiver can look at its files.
    pub fn on_destination(run: &RunContext, item: Item) -> Self {
        let (consumer, successor, capacity, node, mount, is_independent, storage, flaw) = Default::default();
        Self {
            run: run.clone().into(),
            item: item.into(),
            consumer,
            successor,
            capacity,
            way_to_its_volume: None,
            node,
            mount,
            is_independent,
            storage,
            flaw,
        }
    }

    pub fn is_block(&self) -> bool {
        self.item.desired.unpack().text("/spec/volumeMode") == "Block"
    }

    /// For the schedule's next run. A sender would keep the application from a claim that mounts only once.
    pub fn keeps_its_movers(&self) -> bool {
        self.run.keeper().is_some() && !self.storage.mounts_once
    }

    pub fn allows(&self, access_mode: &str) -> bool {
        self.item.desired.unpack().items("/spec/accessModes").contains(&access_mode.into())
    }

    pub fn capacity_in_bytes(&self) -> u64 {
        Object::from(Value::from(self.capacity.as_str())).bytes("")
    }

    /// Whether somebody wrote it, and so may apply it again.
    pub fn is_authored(&self) -> bool {
        let is_from_a_template =
            !self.consumer.family.is_empty() && !self.consumer.names(&self.item.source.name);
        !is_from_a_template && self.item.owners.iter().all(|owner| owner.controller != Some(true))
    }

    pub fn destination_namespace(&self) -> &str {
        self.item.target.namespace()
    }

    /// With few retries, since its actor has its own.
    pub fn source(&self) -> Cluster {
        self.run.clusters.source.briefly()
    }

    pub fn destination(&self) -> Cluster {
        self.run.clusters.remote.cluster.briefly()
    }

    pub fn enter(&self, state: State, reason: &str) {
        self.report(VolumeEvent::Entered(state, reason.to_owned()));
    }

    pub fn report(&self, event: VolumeEvent) {
        self.run.reporter.tell(RunEvent::Volume(self.item.source.clone(), event));
    }
}
