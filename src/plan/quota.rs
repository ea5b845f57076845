//! What objects and their pods count for, in the terms of a ResourceQuota.

use serde_json::{Value, json};

use crate::api::{CLAIM_SIZE, Kind, Object};
use crate::capacity::{Demand, Resources};

/// The object itself, without its pods.
pub fn object_usage(kind: &Kind, object: &Object) -> Resources {
    let mut usage = json!({format!("count/{}", kind.resource()): 1});
    if kind.group.is_empty() && !kind.is(&Kind::POD) {
        usage[&*kind.plural] = 1.into();
    }
    if kind.is(&Kind::CLAIM) {
        let of_class = format!("{}.storageclass.storage.k8s.io/", object.text("/spec/storageClassName"));
        for prefix in ["", &of_class] {
            usage[format!("{prefix}requests.storage")] = object.at(CLAIM_SIZE).clone();
            usage[format!("{prefix}persistentvolumeclaims")] = 1.into();
        }
    }
    if kind.is(&Kind::SERVICE) {
        let has_port = |port: &&Value| port["nodePort"].is_number();
        usage["services.nodeports"] = object.items("/spec/ports").iter().filter(has_port).count().into();
        usage["services.loadbalancers"] = u8::from(object.text("/spec/type") == "LoadBalancer").into();
    }
    Resources::parse(&usage).unwrap_or_default()
}

pub fn pod_usage(workload: &Object) -> Resources {
    let demand = |workload: &Object| Demand::of(workload.at("")).unwrap_or_default();
    let requests = demand(workload);
    let pods: u64 = requests.0.iter().map(|set| set.count).fold(0, u64::saturating_add);
    // With no requests, the limits stand in for them.
    let mut limited = workload.clone();
    limited.visit_maps(&mut |map| drop(map.remove("requests")));
    let (requests, limits) = (requests.total(), demand(&limited).total());
    let counts = Resources::parse(&json!({"pods": pods, "count/pods": pods})).unwrap_or_default();
    [requests.prefixed("requests."), requests, limits.prefixed("limits."), counts].iter().sum()
}

/// The part of `need` that the quota limits, and what it has left.
pub fn terms(quota: &Object, need: &Resources) -> (Resources, Resources) {
    let amounts = |field| Resources::parse(quota.at(field)).unwrap_or_default();
    let limited = need.only(|resource| !quota.at("/spec/hard")[resource].is_null());
    (limited, amounts("/spec/hard").less(&amounts("/status/used")))
}

/// By how much `need` exceeds what the quota has left.
pub fn excess(quota: &Object, need: &Resources) -> Resources {
    let (limited, left) = terms(quota, need);
    limited.less(&left)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_quota_limits_can_exceed_it() {
        let resources = json!({"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"cpu": "2"}});
        let template = json!({"spec": {"containers": [{"resources": resources}]}});
        let mut need = pod_usage(&json!({"spec": {"replicas": 3, "template": template}}).into());
        need.add(&object_usage(&Kind::SERVICE, &json!({"spec": {"type": "LoadBalancer"}}).into()));
        let hard =
            json!({"requests.cpu": "4", "limits.cpu": "6", "services.loadbalancers": "0", "pods": "3"});
        let quota = json!({"spec": {"hard": hard}, "status": {"used": {"requests.cpu": "1500m"}}}).into();
        assert_eq!(excess(&quota, &need).to_string(), "requests.cpu=500m, services.loadbalancers=1");
    }
}
