//! Pods that are judged and placed as a workload's own would be, and run nothing.

use serde_json::{Value, json};

use super::pods;
use super::selectors::{REQUIRED, allows_node, node_named};
use crate::api::{Kind, Object};
use crate::capacity::{Demand, Node};

/// The name of the volume that never mounts.
pub const BARRIER: &str = "drover-absent";

/// The ordinals of the pods that a workload has once it is started, or that one of a CronJob's Jobs has. A
/// DaemonSet has one, unless [its nodes](nodes_of) are known.
pub fn ordinals(kind: &Kind, workload: &Object) -> std::ops::Range<u64> {
    let count = |field: &str| workload.at(field).as_u64();
    let replicas = match kind.id() {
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

/// The nodes on which a DaemonSet would have a pod.
pub fn nodes_of<'a>(daemon_set: &Object, nodes: &'a [Object]) -> Vec<&'a str> {
    let mut workload = daemon_set.clone();
    ask_the_scheduler(&mut workload);
    let demand = Demand::of(workload.at("")).unwrap_or_default();
    let is_open = |node: &&Object| {
        Node::if_usable(node.at("")).is_some_and(|usable| usable.is_open_to(&demand))
            && allows_node(pods::pod_spec(&workload), node.at("/metadata"))
    };
    nodes.iter().filter(is_open).map(Object::name).collect()
}

/// It has the claims that `has_claim` allows, and mounts none. What it mounts instead is a ConfigMap that does
/// not exist, named `absent`, so the kubelet accepts it and then starts no container.
pub fn stand_in(workload: &Object, ordinal: u64, absent: &str, has_claim: impl Fn(&str) -> bool) -> Object {
    let mut pod = pods::sample(workload, ordinal).unwrap_or_default();
    ask_the_scheduler(&mut pod);
    pod.remove("/metadata/generateName");
    pod.set("/spec/terminationGracePeriodSeconds", 0);
    // Any other might be provisioned for it, or be a disk that the source has attached.
    let is_harmless = |volume: &Value| {
        ["configMap", "secret", "projected", "downwardAPI", "emptyDir"]
            .iter()
            .any(|source| volume[source].is_object())
    };
    pod.retain_items("/spec/volumes", |volume| {
        is_harmless(volume)
            || is_tried(volume)
            || volume["persistentVolumeClaim"]["claimName"].as_str().is_some_and(&has_claim)
    });
    let barrier = json!({"name": BARRIER, "configMap": {"name": absent}});
    pod.set("/spec/volumes", pod.items("/spec/volumes").iter().cloned().chain([barrier]).collect::<Value>());
    let mount = |name: &str| json!({"name": name, "mountPath": format!("/drover/{name}"), "readOnly": true});
    let mounts: Value = tried_volumes(&pod).chain([BARRIER]).map(mount).collect();
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in pod.items_mut(list) {
            container.insert("command".into(), json!(["/drover-runs-nothing"]));
            container.insert("volumeMounts".into(), mounts.clone());
            container.remove("volumeDevices");
        }
    }
    pod
}

/// Those that a stand-in mounts, to see that they are there.
pub fn tried_volumes(pod: &Object) -> impl Iterator<Item = &str> {
    pod.items("/spec/volumes")
        .iter()
        .filter(|volume| is_tried(volume))
        .filter_map(|volume| volume["name"].as_str())
}

fn is_tried(volume: &Value) -> bool {
    ["hostPath", "nfs", "csi"].iter().any(|source| volume[source].is_object())
}

/// Without its priority, it evicts nobody for a cutover that may yet be blocked.
pub fn unprivileged(pod: &Object) -> Object {
    let mut pod = pod.clone();
    pod.retain_keys("/spec", |field| !["priorityClassName", "priority", "preemptionPolicy"].contains(&field));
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
