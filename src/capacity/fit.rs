//! Whether pods fit, one by one, into the room that each node has left.

use serde_json::{Value, json};

use super::{Demand, Node, PodSet, Resources};

pub struct Vacancy {
    node: Node,
    labels: Value,
    free: Resources,
}

#[derive(Debug, PartialEq)]
pub enum Misfit {
    /// No usable node has its labels, and only taints that it tolerates.
    Nowhere,
    /// So many of its pods are left over.
    NoRoom(u64),
}

impl Vacancy {
    /// `used` must count the node's pods, as [`slot`] does.
    pub fn if_usable(node: &Value, used: &Resources) -> Option<Self> {
        let free = Resources::parse(&node["status"]["allocatable"]).unwrap_or_default().less(used);
        Some(Self { node: Node::if_usable(node)?, labels: node["metadata"]["labels"].clone(), free })
    }

    fn take(&mut self, cost: &Resources) -> bool {
        let fits = cost.less(&self.free).is_empty();
        if fits {
            self.free = self.free.less(cost);
        }
        fits
    }
}

/// A pod's cost, with the place that it takes among its node's pods.
pub fn slot(cost: &Resources) -> Resources {
    [cost, &Resources::parse(&json!({"pods": 1})).unwrap_or_default()].into_iter().sum()
}

/// Gives each pod the first node with room. A `daemon` wants one pod on each node instead.
pub fn place(set: &PodSet, selector: &Value, daemon: bool, nodes: &mut [Vacancy]) -> Option<Misfit> {
    let (demand, cost) = (Demand(vec![set.clone()]), slot(&set.each));
    let is_selected =
        |labels: &Value| selector.as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value);
    let mut open: Vec<_> =
        nodes.iter_mut().filter(|node| node.node.is_open_to(&demand) && is_selected(&node.labels)).collect();
    let mut left = if daemon { open.len() as u64 } else { set.count };
    if open.is_empty() && left > 0 {
        return Some(Misfit::Nowhere);
    }
    for node in &mut open {
        while left > 0 && node.take(&cost) {
            left -= 1;
            if daemon {
                break;
            }
        }
    }
    (left > 0).then_some(Misfit::NoRoom(left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_counts_only_where_a_whole_pod_fits() {
        let node = |zone: &str| {
            let ready = json!([{"type": "Ready", "status": "True"}]);
            let status = json!({"allocatable": {"cpu": 3, "pods": 9}, "conditions": ready});
            let node = json!({"metadata": {"labels": {"zone": zone}}, "status": status});
            Vacancy::if_usable(&node, &Resources::default()).unwrap()
        };
        let pods = |count, cpu: u32| PodSet {
            count,
            each: Resources::parse(&json!({"cpu": cpu})).unwrap(),
            tolerations: vec![],
        };
        let nodes = &mut [node("a"), node("b")];
        assert_eq!(place(&pods(1, 1), &json!({"zone": "c"}), false, nodes), Some(Misfit::Nowhere));
        assert_eq!(place(&pods(3, 2), &Value::Null, false, nodes), Some(Misfit::NoRoom(1)));
        assert_eq!(place(&pods(1, 1), &json!({"zone": "a"}), false, nodes), None);
        assert_eq!(place(&pods(1, 1), &Value::Null, true, nodes), Some(Misfit::NoRoom(1)));
    }
}
