//! What arrives runs, is all accounted for, and can go on being managed.

mod accounting;
mod claims;
mod managers;
mod movers;
mod proof;

use crate::lab::*;

fn cutover() -> Value {
    json!({"cutover": true})
}

fn with_spec(pod: Value, fields: Value) -> Value {
    merged(pod, json!({"spec": fields}))
}

/// For a pod of either cluster's second node.
fn in_zone_b() -> Value {
    json!({
        "nodeSelector": {"topology.kubernetes.io/zone": "b"},
        "tolerations": [{"key": "lab.local/second", "operator": "Exists"}],
    })
}

/// One that stops when it is told to, so that a cutover need not wait for it.
fn server(pod: Value) -> Value {
    let mut pod = with_spec(pod, json!({"terminationGracePeriodSeconds": 30}));
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", "trap exit TERM; sleep 9999 & wait"]);
    pod
}

fn version(object: &Value) -> Value {
    object["metadata"]["resourceVersion"].clone()
}
