//! What a workload's own spec shows would go wrong with its move.

use super::{placement, pods};
use crate::api::{Check, Finding, Kind, MigrationSpec, Object, ObjectRef};

pub const PAUSED: &str = "its rollout is paused, so its copy would make no pods; run `kubectl rollout resume`, or take \
                          spec.paused out by a transformation";

const PARTITION: &str = "/spec/updateStrategy/rollingUpdate/partition";

pub fn is_paused(kind: &Kind, workload: &Object) -> bool {
    kind.is(&Kind::DEPLOYMENT) && workload.at("/spec/paused") == true && workload.at("/spec/replicas") != 0
}

/// Whether some of its pods are of an earlier template. They would come back with the latest.
pub fn is_rolling_out(kind: &Kind, workload: &Object, spec: &MigrationSpec) -> bool {
    let status = workload.at("/status");
    let lags =
        |updated: &str, all: &str| status[updated].as_u64().unwrap_or(0) < status[all].as_u64().unwrap_or(0);
    match kind.id() {
        ("apps", "Deployment") => lags("updatedReplicas", "replicas"),
        ("apps", "DaemonSet") => lags("updatedNumberScheduled", "currentNumberScheduled"),
        // One that is only stopped and started keeps the revision that its partition holds.
        ("apps", "StatefulSet") if spec.brief_stop && workload.at(PARTITION).as_u64() > Some(0) => false,
        ("apps", "StatefulSet") => {
            status["currentRevision"] != status["updateRevision"] && lags("updatedReplicas", "replicas")
        }
        _ => false,
    }
}

pub fn unmoved_data(source: &ObjectRef, workload: &Object, spec: &MigrationSpec) -> Option<Finding> {
    let volumes = placement::unmoved_volumes(workload).join(" and ");
    if let Some(name) = pods::writable_host_paths(workload).first().filter(|_| spec.cutover) {
        let problem = format!(
            "it writes to hostPath {name}, and the data in {volumes} does not move; put it on a claim, or waive this \
             check if it can start without"
        );
        return Some(Finding::blocker(Check::Unmoved, source, problem));
    }
    let problem = format!("the data in {volumes} does not move; put it on a claim, if it matters");
    (!volumes.is_empty()).then(|| Finding::warning(Check::Unmoved, source, problem))
}
