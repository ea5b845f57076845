//! Node ports: kept where the destination has them free, and otherwise reassigned once.

use serde_json::Value;

use crate::api::{Object, keys};

const HEALTH_CHECK: &str = "/spec/healthCheckNodePort";

/// The Service without the node port at `pointer`, so that the server picks another. `None` if its
/// ports are pinned.
pub fn without(service: &Object, pointer: &str) -> Option<Object> {
    if keys::is_true(service.annotation(keys::PIN_NODE_PORTS)) {
        return None;
    }
    let mut service = service.clone();
    let port = service.remove(pointer)?;
    let mut all = reassigned(&service);
    all.push(port);
    record(&mut service, &all);
    Some(service)
}

/// Gives each port that was once reassigned the number that it got then.
pub(super) fn keep_reassigned(merged: &mut Object, live: &Object) {
    let taken = reassigned(live);
    let mut still = Vec::new();
    for pointer in pointers(merged).collect::<Vec<_>>() {
        let wanted = merged.at(&pointer).clone();
        if !taken.contains(&wanted) {
            continue;
        }
        let port = pointer.strip_suffix("/nodePort").map(|port| merged.at(port));
        let given = match port {
            Some(port) => {
                let same = live.items("/spec/ports").iter().find(|other| other["name"] == port["name"]);
                same.map_or(Value::Null, |same| same["nodePort"].clone())
            }
            None => live.at(HEALTH_CHECK).clone(),
        };
        merged.set(&pointer, given);
        still.push(wanted);
    }
    // In the order recorded, so that the annotation does not change.
    record(merged, &taken.into_iter().filter(|port| still.contains(port)).collect::<Vec<_>>());
}

/// What an entry should say about a Service's ports, if anything.
pub fn note(service: &Object) -> Option<String> {
    let taken = service.annotation(keys::REASSIGNED_PORTS)?;
    let given: Vec<_> = pointers(service).map(|pointer| service.at(&pointer).to_string()).collect();
    Some(format!(
        "node port {taken} is not free on the destination, where its node ports are {}",
        given.join(", ")
    ))
}

fn pointers(service: &Object) -> impl Iterator<Item = String> {
    let ports = (0..service.items("/spec/ports").len()).map(|index| format!("/spec/ports/{index}/nodePort"));
    ports.chain([HEALTH_CHECK.to_owned()]).filter(|pointer| !service.at(pointer).is_null())
}

fn reassigned(service: &Object) -> Vec<Value> {
    let ports = service.annotation(keys::REASSIGNED_PORTS).unwrap_or_default().split(',');
    ports.filter_map(|port| port.parse::<u16>().ok()).map(Value::from).collect()
}

fn record(service: &mut Object, ports: &[Value]) {
    if !ports.is_empty() {
        service.annotate(
            keys::REASSIGNED_PORTS,
            &ports.iter().map(Value::to_string).collect::<Vec<_>>().join(","),
        );
    }
}
