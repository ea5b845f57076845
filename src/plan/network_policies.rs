//! NetworkPolicies, which add up: one that is missing denies what it allowed, or opens what it shut.

use super::{pods, selectors};
use crate::api::Object;

pub fn names_addresses(policy: &Object) -> bool {
    let inbound = policy.items("/spec/ingress").iter().map(|rule| &rule["from"]);
    let outbound = policy.items("/spec/egress").iter().map(|rule| &rule["to"]);
    inbound
        .chain(outbound)
        .filter_map(|peers| peers.as_array())
        .flatten()
        .any(|peer| !peer["ipBlock"]["cidr"].is_null())
}

pub fn covers(policy: &Object, workload: &Object) -> bool {
    pods::template(workload)
        .is_some_and(|pod| selectors::selects(policy.at("/spec/podSelector"), &pod["metadata"]["labels"]))
}
