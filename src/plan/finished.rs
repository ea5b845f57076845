//! Jobs and Pods that have run to their end.

use serde_json::{Value, json};

use super::ownership::Ownership;
use crate::api::{Kind, Object};

pub fn is_finished(kind: &Kind, object: &Object) -> bool {
    match kind.id() {
        ("batch", "Job") => {
            ["Complete", "Failed"].iter().any(|name| object.condition(name)["status"] == "True")
        }
        ("", "Pod") => matches!(object.text("/status/phase"), "Succeeded" | "Failed"),
        _ => false,
    }
}

/// Whether it has finished, and whatever manages it would create it anew where it was missing. A hook is meant to be.
pub fn would_be_redone(kind: &Kind, object: &Object) -> bool {
    let is_a_hook =
        ["helm.sh/hook", "argocd.argoproj.io/hook"].iter().any(|key| object.annotation(key).is_some());
    is_finished(kind, object) && !is_a_hook && Ownership::of(object).is_some()
}

/// The status with which a copy of a finished Job is as finished. `announces` is for a server that wants the
/// condition which comes before the last, as they do from 1.31 on.
pub fn last_status(job: &Object, announces: bool) -> Value {
    let is_complete = job.condition("Complete")["status"] == "True";
    let names = if is_complete { ["SuccessCriteriaMet", "Complete"] } else { ["FailureTarget", "Failed"] };
    let condition = |name: &&str| {
        let mut condition = job.condition(names[1]).clone();
        condition["type"] = json!(name);
        condition
    };
    let mut status = Object::from(job.at("/status").clone());
    status.retain_keys("", |field| {
        ["startTime", "completionTime", "succeeded", "failed", "completedIndexes"].contains(&field)
    });
    status.set("/conditions", names.iter().skip((!announces).into()).map(condition).collect::<Value>());
    status.into()
}
