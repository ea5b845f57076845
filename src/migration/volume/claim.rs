//! One claim's copy: what outlives its actors, and what they report.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::comeback::Original;
use super::idle::IdleMovers;
use super::snapshot::Snapshot;
use super::survey::Usage;
use crate::api::{Object, Staged, State, VolumeEntry, WholeCopy, keys};
use crate::apply::{Applied, Order};
use crate::cluster::Cluster;
use crate::migration::ledger::Fact;
use crate::migration::run::Run;
use crate::mover::Skipped;
use crate::plan::Item;
use crate::plan::placement::Consumer;
use crate::plan::storage::Storage;
use crate::supervision::Failure;

pub struct Volume {
    pub run: Rc<Run>,
    pub claim: Rc<Item>,
    pub consumer: Consumer,
    /// The source node on which a pod was using it when the run began.
    pub node: Option<String>,
    /// What kept it mounted there. See [`mount_of`](crate::plan::pods::mount_of).
    pub mount: String,
    /// Something writes to it that is not among its pods.
    pub has_outside_writer: Cell<bool>,
    /// Its files may be from different moments.
    pub is_independent: bool,
    /// Why the destination's volume is smaller than its claim asks.
    pub shortfall: RefCell<Option<String>>,
    /// The node of its receiver, once this run has made a pass.
    pub landing: RefCell<Option<String>>,
    /// It has no point in time unless it was in use when the run began.
    pub storage: Storage,
    /// If it is itself a copy, and not fit to start.
    pub flaw: Option<String>,
    /// What to read in its place.
    pub snapshot: RefCell<Option<Snapshot>>,
    pub reading: RefCell<Option<Reading>>,
    /// By all its passes.
    pub skipped: RefCell<Skipped>,
    /// Another pass may soon follow each one.
    pub keeps_movers: Cell<bool>,
    /// The run's.
    pub idle_movers: Rc<IdleMovers>,
    /// The destination's claim, between its inspection and its adoption.
    pub original: RefCell<Option<Original>>,
    /// For its entry, once it is done.
    pub notes: RefCell<Vec<String>>,
    entry: RefCell<VolumeEntry>,
}

/// What a claim's last pass read.
#[derive(Clone)]
pub struct Reading {
    /// It is `Live` until something proves better.
    pub outcome: WholeCopy,
    /// `None` if it was written in place.
    pub staged: Option<Staged>,
    /// How many passes its stage is made of.
    pub layers: u32,
    /// A path that has changed since the pass began.
    pub changed: Option<String>,
    /// The pods that used the claim meanwhile.
    pub users: Vec<Object>,
}

impl Volume {
    pub fn new(
        run: &Rc<Run>,
        claim: Item,
        usage: &Usage,
        storage: Storage,
        flaw: Option<String>,
        idle_movers: &Rc<IdleMovers>,
        bytes_sent: u64,
    ) -> Rc<Self> {
        let entry = VolumeEntry {
            persistent_volume_claim: claim.source.name.clone(),
            namespace: claim.source.namespace.clone().unwrap_or_default(),
            volume: claim.volume.clone().unwrap_or_default(),
            bytes_sent,
            ..Default::default()
        };
        Rc::new(Self {
            consumer: usage.consumer_of(&claim.source.name),
            node: usage.node_of(&claim.source.name).map(str::to_owned),
            mount: usage.mount_of(&claim.source.name),
            is_independent: keys::is_true(claim.desired.unpack().annotation(keys::INDEPENDENT_FILES)),
            run: run.clone(),
            claim: Rc::new(claim),
            has_outside_writer: Cell::new(false),
            shortfall: RefCell::default(),
            landing: RefCell::default(),
            storage,
            flaw,
            snapshot: RefCell::default(),
            reading: RefCell::default(),
            skipped: RefCell::default(),
            keeps_movers: Cell::new(false),
            idle_movers: idle_movers.clone(),
            original: RefCell::default(),
            notes: RefCell::default(),
            entry: entry.into(),
        })
    }

    pub fn is_block(&self) -> bool {
        self.claim.desired.unpack().text("/spec/volumeMode") == "Block"
    }

    pub fn allows(&self, access_mode: &str) -> bool {
        self.claim.desired.unpack().items("/spec/accessModes").contains(&access_mode.into())
    }

    /// Whether to stage its changes, if this claim of the destination holds a whole copy.
    pub fn stages_over(&self, claim: &Object) -> bool {
        let is_the_original = self.claim.copied_from.as_deref() == Some(claim.uid());
        self.run
            .spec()
            .stage_changes
            .unwrap_or(is_the_original || claim.annotation(keys::COPY_STANDBY).is_some())
    }

    pub fn is_staged(&self) -> bool {
        self.reading.borrow().as_ref().is_some_and(|reading| reading.staged.is_some())
    }

    pub fn has_a_whole_state_at_stake(&self) -> bool {
        self.is_staged() && !self.is_independent
    }

    /// A waiting sender would keep the application from a claim that mounts only once.
    pub fn keeps_sender(&self) -> bool {
        self.keeps_movers.get() && !self.storage.mounts_once
    }

    pub fn is_skipped(&self) -> bool {
        self.entry.borrow().status == State::Skipped
    }

    pub fn has_failed(&self) -> bool {
        self.entry.borrow().status == State::Failed
    }

    pub fn fail(&self, failure: &Failure) {
        self.enter(State::Failed, &failure.to_string());
    }

    /// The name of the claim that its sender mounts.
    pub fn claim_to_read(&self) -> String {
        self.snapshot.borrow().as_ref().map_or(&self.claim.source.name, |snapshot| &snapshot.name).clone()
    }

    pub fn here(&self) -> Cluster {
        self.run.subject.shared.source.briefly()
    }

    pub fn there(&self) -> Cluster {
        self.run.destination.cluster.briefly()
    }

    /// Creates or converges the destination's claim. `None` if it is to be left alone.
    pub async fn claim_there(&self) -> Result<Option<Object>, Failure> {
        super::guard::check_unused(self).await?;
        let (target, order) =
            (&self.claim.target, Order::new(super::class::during_copy(self, self.latest_claim().await?)));
        if let Applied::Skipped(reason) = self.run.applier(target).apply(order).await? {
            self.enter(State::Skipped, &reason);
            return Ok(None);
        }
        self.there().get(target).await?.ok_or_else(vanished).map(Some)
    }

    /// It may have grown since the run began.
    async fn latest_claim(&self) -> Result<Rc<Item>, Failure> {
        let live =
            self.here().get(&self.claim.source).await?.filter(|live| live.uid() == self.claim.source_uid);
        let item = live.and_then(|live| self.run.planner.item(&self.claim.source.kind, live).ok());
        Ok(item.filter(|item| item.volume == self.claim.volume).map_or_else(|| self.claim.clone(), Rc::new))
    }

    pub fn entry(&self) -> VolumeEntry {
        self.entry.borrow().clone()
    }

    pub fn enter(&self, status: State, reason: &str) {
        self.report(|entry| (entry.status, entry.reason) = (status, reason.to_owned()));
    }

    pub fn report(&self, edit: impl FnOnce(&mut VolumeEntry)) {
        let mut entry = self.entry.borrow_mut();
        edit(&mut entry);
        self.run.reporter.tell(Fact::Volume(entry.clone()));
    }
}

pub fn vanished() -> Failure {
    Failure::transient("the destination's claim was deleted during the copy")
}
