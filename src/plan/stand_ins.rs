//! Pods that are judged and placed as a workload's own would be, and run nothing.

use serde_json::{Value, json};

use super::pods;
use super::selectors::{REQUIRED, node_named};
use crate::api::{Kind, Object};

/// The ordinals of the pods that a workload has once it is started, or that one of a CronJob's Jobs has. A
/// DaemonSet's follow the nodes.
pub fn ordinals(kind: &Kind, workload: &Object) -> std::ops::Range<u64> {
    let count = |field: &str| workload.at(field).as_u64();
    let replicas = match kind.id() {
        ("apps", "DaemonSet") => 0,
        _ if pods::template(workload).is_none() || workload.at("/spec/suspend") == true => 0,
        ("batch", _) => {
            let job = if kind.is(&Kind::CRON_JOB) { "/spec/jobTemplate" } else { "" };
            let [at_once, in_all] =
                ["parallelism", "completions"].map(|field| count(&format!("{job}/spec/{field}")));
            at_once.unwrap_or(1).min(in_all.unwrap_or(u64::MAX))
        }
        _ => count("/spec/replicas").unwrap_or(1),
    };
    let first = count("/spec/ordinals/start").unwrap_or(0);
    first..first.saturating_add(replicas)
}

/// It has the claims that `has_claim` allows, and mounts none. What it mounts instead is a ConfigMap that does
/// not exist, named `absent`, so the kubelet accepts it and then gives it neither an address nor a container.
pub fn stand_in(workload: &Object, ordinal: u64, absent: &str, has_claim: impl Fn(&str) -> bool) -> Object {
    let mut pod = pods::sample(workload, ordinal).unwrap_or_default();
    ask_the_scheduler(&mut pod);
    pod.remove("/metadata/generateName");
    pod.remove("/spec/schedulingGates");
    pod.set("/spec/terminationGracePeriodSeconds", 0);
    pod.retain_items("/spec/volumes", |volume| {
        volume["persistentVolumeClaim"]["claimName"].as_str().is_none_or(&has_claim)
    });
    let barrier = json!({"name": "drover-absent", "configMap": {"name": absent}});
    pod.set("/spec/volumes", pod.items("/spec/volumes").iter().cloned().chain([barrier]).collect::<Value>());
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in pod.items_mut(list) {
            container.insert("command".into(), json!(["/drover-runs-nothing"]));
            container.insert(
                "volumeMounts".into(),
                json!([{"name": "drover-absent", "mountPath": "/drover-absent"}]),
            );
            container.remove("volumeDevices");
        }
    }
    pod
}

/// Turns a `nodeName` into an affinity, so that the scheduler says whether the pod and its volumes fit there.
pub fn ask_the_scheduler(workload: &mut Object) {
    let spec = format!("{}/spec", pods::template_pointer(workload).unwrap_or_default());
    let Some(Value::String(node)) = workload.remove(&format!("{spec}/nodeName")).filter(|node| node != "")
    else {
        return;
    };
    let (terms, tolerations) =
        (format!("{spec}/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms"), format!("{spec}/tolerations"));
    let pinned = node_named(&node);
    if workload.items(&terms).is_empty() {
        workload.set(&terms, json!([{}]));
    }
    for term in workload.items_mut(&terms) {
        term.insert("matchFields".into(), pinned["matchFields"].clone());
    }
    // A kubelet heeds no such taint.
    let any = json!({"operator": "Exists", "effect": "NoSchedule"});
    workload.set(&tolerations, workload.items(&tolerations).iter().cloned().chain([any]).collect::<Value>());
}
