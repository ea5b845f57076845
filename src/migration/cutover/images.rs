//! Has the destination pull an application's images while the source still runs.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use crate::api::{Object, Packed, names};
use crate::migration::context::RunContext;
use crate::migration::movers::{Manifest, MoverPod};
use crate::migration::volume::VolumeHandle;
use crate::plan::placement::Consumer;
use crate::plan::{Inventory, Item, Wave, pods};
use crate::supervision::{Failure, Result, try_each};

const HOPELESS: [&str; 3] = ["ErrImageNeverPull", "InvalidImageName", "ImagePullBackOff"];

pub struct ImagePuller<'a> {
    run: &'a RunContext,
    /// Each workload, in the form that it will have once started.
    workloads: Vec<(Item, Packed)>,
    /// Workloads, by UID, and the nodes that have their images.
    pulled: RefCell<HashSet<(String, String)>>,
}

impl<'a> ImagePuller<'a> {
    pub fn new(run: &'a RunContext, inventory: &Inventory) -> Self {
        let with_pods = |item: &Item| {
            let workload = (item.wave == Wave::Workloads).then(|| run.planner.running_form(item))?;
            let will_run = !pods::pod_spec(&workload).is_null() && workload.at("/spec/replicas") != 0;
            will_run.then(|| (item.clone(), workload.pack()))
        };
        let workloads = inventory.items.iter().filter_map(with_pods).collect();
        Self { run, workloads, pulled: RefCell::default() }
    }

    /// Onto one node that suits each workload, which also proves that they can be pulled.
    pub async fn pull(&self) -> Result<()> {
        self.pull_all(self.workloads.iter().map(|workload| (workload, None)).collect()).await
    }

    /// Onto the nodes where their data has landed, and where they are likeliest to run. Says
    /// whether any node lacked them.
    pub async fn pull_beside(&self, volumes: &[VolumeHandle]) -> Result<bool> {
        let mut orders = Vec::new();
        for entry @ (item, workload) in &self.workloads {
            let workload = workload.unpack();
            let is_its_own = |volume: &&VolumeHandle| {
                let claim = &volume.claim.item.source;
                claim.namespace == item.source.namespace && pods::uses_claim(&workload, &claim.name)
            };
            let readings = volumes.iter().filter(is_its_own).flat_map(|volume| &volume.reading);
            let lacks =
                |node: &String| !self.pulled.borrow().contains(&(item.source_uid.clone(), node.clone()));
            let nodes: BTreeSet<_> = readings.map(|reading| reading.receivers_node.clone()).collect();
            orders.extend(nodes.into_iter().filter(lacks).map(|node| (entry, Some(node))));
        }
        let is_needed = !orders.is_empty();
        self.pull_all(orders).await.map(|()| is_needed)
    }

    async fn pull_all(&self, orders: Vec<(&(Item, Packed), Option<String>)>) -> Result<()> {
        let pull = async |((item, workload), node): (&(Item, Packed), Option<String>)| {
            let pulled = self.pull_one(item, &workload.unpack(), node.as_deref()).await;
            pulled.map_err(|failure| failure.about(&item.source))
        };
        try_each(orders, self.run.config().limits.volumes, pull).await
    }

    async fn pull_one(&self, item: &Item, workload: &Object, node: Option<&str>) -> Result<()> {
        let (run, consumer) = (self.run, &Consumer::new(workload, ""));
        let id = names::digest(&[&run.migration.uid, &item.source_uid, node.unwrap_or_default()]);
        let destination = run.clusters.destination_of(&item.target);
        let puller = MoverPod::new(&run.migration, destination, &item.target, format!("drover-pull-{id}"));
        if puller.get().await?.is_none() {
            let manifest = Manifest { run, pod: &puller.pod, transfer: &id, consumer };
            puller.create_pod(manifest.puller(pods::pod_spec(workload), node), consumer).await?;
        }
        let is_decided = |pod: &Object| has_pulled(pod) || unpullable(pod).is_some();
        let patience = run.config().cutover.ready_timeout;
        let pod = puller.cluster.wait_until(&puller.pod, patience, |pod| pod.is_none_or(is_decided)).await?;
        let pod = pod.ok_or_else(|| Failure::transient("the pod that pulls its images was deleted"))?;
        if let Some(status) = unpullable(&pod) {
            let [image, cause] =
                [&status["image"], &status["state"]["waiting"]["message"]].map(Value::as_str);
            return Err(Failure::permanent(format!(
                "the destination cannot pull {}: {}; give it the image, or a pull secret",
                image.unwrap_or_default(),
                cause.unwrap_or_default()
            )));
        }
        if !has_pulled(&pod) {
            let unscheduled = pod.condition("PodScheduled")["message"].as_str();
            return Err(Failure::permanent(format!(
                "its images were not pulled within cutover.ready_timeout: {}",
                unscheduled.unwrap_or("the node was still at it")
            )));
        }
        self.pulled.borrow_mut().insert((item.source_uid.clone(), pod.text("/spec/nodeName").to_owned()));
        puller.delete().await
    }
}

/// Of its own containers, among any that were injected beside them.
fn statuses(pod: &Object) -> impl Iterator<Item = &Value> {
    let is_own = |status: &&Value| status["name"].as_str().is_some_and(|name| name.starts_with("image-"));
    pod.items("/status/containerStatuses").iter().filter(is_own)
}

fn has_pulled(pod: &Object) -> bool {
    let is_past_pulling = |status: &Value| {
        let waiting = status["state"]["waiting"]["reason"].as_str();
        waiting.is_none_or(|reason| reason.starts_with("CreateContainer") || reason == "RunContainerError")
    };
    statuses(pod).next().is_some() && statuses(pod).all(is_past_pulling)
}

fn unpullable(pod: &Object) -> Option<&Value> {
    statuses(pod).find(|status| HOPELESS.iter().any(|reason| status["state"]["waiting"]["reason"] == *reason))
}
