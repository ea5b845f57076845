//! The room on a cluster's usable nodes.

use std::collections::HashMap;

use serde_json::Value;

use super::{Demand, Resources};

/// A node that is ready and takes pods.
#[derive(Clone, PartialEq)]
pub struct Node {
    allocatable: Resources,
    /// Those that keep pods away.
    taints: Vec<Value>,
}

/// Nodes added up by their taints, since those decide who may use them.
#[derive(Default)]
pub struct Pools(HashMap<Vec<Value>, Pool>);

#[derive(Default)]
struct Pool {
    whole: Resources,
    free: Resources,
}

impl Node {
    pub fn if_usable(node: &Value) -> Option<Self> {
        let mut conditions = node["status"]["conditions"].as_array()?.iter();
        let is_ready =
            conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        let taints = node["spec"]["taints"].as_array().into_iter().flatten();
        (is_ready && node["spec"]["unschedulable"] != true).then(|| Self {
            allocatable: Resources::parse(&node["status"]["allocatable"]).unwrap_or_default(),
            taints: taints.filter(|taint| taint["effect"] != "PreferNoSchedule").cloned().collect(),
        })
    }

    pub fn is_open_to(&self, demand: &Demand) -> bool {
        are_tolerated(&self.taints, demand)
    }
}

impl Pools {
    pub fn add(&mut self, node: &Node, used: &Resources) {
        let pool = self.0.entry(node.taints.clone()).or_default();
        pool.whole.add(&node.allocatable);
        pool.free.add(&node.allocatable.less(used));
    }

    pub fn free_for(&self, demand: &Demand) -> Resources {
        self.open_to(demand).map(|pool| &pool.free).sum()
    }

    /// What there would be if nothing were running.
    pub fn whole_for(&self, demand: &Demand) -> Resources {
        self.open_to(demand).map(|pool| &pool.whole).sum()
    }

    fn open_to(&self, demand: &Demand) -> impl Iterator<Item = &Pool> {
        self.0.iter().filter(|(taints, _)| are_tolerated(taints, demand)).map(|(_, pool)| pool)
    }
}

fn are_tolerated(taints: &[Value], demand: &Demand) -> bool {
    taints.iter().all(|taint| demand.tolerations().any(|toleration| tolerates(toleration, taint)))
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let agrees_or_is_open =
        |field: &str| text(&toleration[field]).is_empty() || toleration[field] == taint[field];
    let has_value = toleration["operator"] == "Exists" || text(&toleration["value"]) == text(&taint["value"]);
    agrees_or_is_open("effect") && agrees_or_is_open("key") && has_value
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_nodes_that_the_pods_could_use_count() {
        let node = |cpu: u32, ready: &str, spec: Value| json!({"spec": spec, "status": {"allocatable": {"cpu": cpu}, "conditions": [{"type": "Ready", "status": ready}]}});
        let tainted = |effect: &str| json!({"taints": [{"key": "gpu", "value": "yes", "effect": effect}]});
        let mut pools = Pools::default();
        for node in [
            node(1, "True", json!({})),
            node(2, "True", tainted("PreferNoSchedule")),
            node(4, "True", tainted("NoSchedule")),
            node(8, "Unknown", json!({})),
            node(16, "True", json!({"unschedulable": true})),
        ] {
            Node::if_usable(&node).iter().for_each(|node| pools.add(node, &Resources::default()));
        }
        let free = |toleration: Value| {
            pools
                .free_for(
                    &Demand::of(&json!({"spec": {"containers": [], "tolerations": [toleration]}})).unwrap(),
                )
                .to_string()
        };
        assert_eq!(free(json!({"key": "gpu", "value": "no"})), "cpu=3");
        assert_eq!(free(json!({"key": "gpu", "value": "yes"})), "cpu=7");
        assert_eq!(free(json!({"operator": "Exists"})), "cpu=7");
    }
}
