//! Has the destination pull an application's images while the source still runs.

use serde_json::Value;

use crate::api::{Check, Finding, Object, names};
use crate::migration::context::RunContext;
use crate::migration::movers::{Manifest, MoverPod};
use crate::migration::preflight::Placements;
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::plan::placement::Consumer;
use crate::plan::{Inventory, Item, pods};
use crate::supervision::{Failure, Result, try_each};

const HOPELESS: [&str; 3] = ["ErrImageNeverPull", "InvalidImageName", "ImagePullBackOff"];

/// Onto each node that a workload's stand-ins were given.
pub async fn pull(run: &RunContext, inventory: &Inventory, placements: &Placements) -> Result<()> {
    let workloads = inventory
        .items
        .iter()
        .map(|item| (item, true))
        .chain(inventory.rebuilt.iter().map(|item| (item, false)));
    let orders = workloads.flat_map(|(item, is_vital)| {
        placements
            .get(&item.source_uid)
            .into_iter()
            .flatten()
            .map(move |node| (item, node.as_str(), is_vital))
    });
    let pull = async |(item, node, is_vital): (&Item, &str, bool)| match pull_one(run, item, node).await {
        // The account that its operator makes may bring a pull secret.
        Err(failure) if !is_vital && !failure.is_transient() => {
            let finding = Finding::warning(Check::Operator, &item.source, failure);
            run.reporter.tell(RunEvent::Preflight(PreflightEvent::Finding(finding)));
            Ok(())
        }
        pulled => pulled.map_err(|failure| failure.about(&item.source)),
    };
    try_each(orders, run.config().limits.volumes, pull).await
}

async fn pull_one(run: &RunContext, item: &Item, node: &str) -> Result<()> {
    let workload = &run.planner.running_form(item);
    let consumer = &Consumer::new(workload, "");
    let id = names::digest(&[&run.migration.uid, &item.source_uid, node]);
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
        let [image, cause] = [&status["image"], &status["state"]["waiting"]["message"]].map(Value::as_str);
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
    puller.delete().await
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
