//! Whether pods fit, one by one, into the room that each node has left.

use serde_json::{Value, json};

use super::{Demand, Node, PodSet, Resources};

pub struct Vacancy {
    node: Node,
    /// Its name and labels.
    metadata: Value,
    free: Resources,
}

#[derive(Debug, PartialEq)]
pub enum Misfit {
    /// No usable node is allowed, and has only taints that it tolerates.
    Nowhere,
    /// So many of its pods are left over.
    NoRoom(u64),
}

impl Vacancy {
    /// `used` must count the node's pods, as [`slot`] does.
    pub fn if_usable(node: &Value, used: &Resources) -> Option<Self> {
        let free = Resources::parse(&node["status"]["allocatable"]).unwrap_or_default().less(used);
        let metadata = json!({"name": node["metadata"]["name"], "labels": node["metadata"]["labels"]});
        Some(Self { node: Node::if_usable(node)?, metadata, free })
    }

    pub fn name(&self) -> &str {
        self.metadata["name"].as_str().unwrap_or_default()
    }

    pub fn free(&self) -> &Resources {
        &self.free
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

/// The nodes that would take these pods, if they had room.
pub fn open_to<'a>(set: &PodSet, allows: impl Fn(&Value) -> bool, nodes: &'a [Vacancy]) -> Vec<&'a Vacancy> {
    let demand = Demand(vec![set.clone()]);
    nodes.iter().filter(|node| node.node.is_open_to(&demand) && allows(&node.metadata)).collect()
}

/// Gives each pod the first node with room whose metadata it `allows`. A `daemon` wants one pod on each node instead.
pub fn place(
    set: &PodSet,
    allows: impl Fn(&Value) -> bool,
    daemon: bool,
    nodes: &mut [Vacancy],
) -> Option<Misfit> {
    let (demand, cost) = (Demand(vec![set.clone()]), slot(&set.each));
    let mut open: Vec<_> =
        nodes.iter_mut().filter(|node| node.node.is_open_to(&demand) && allows(&node.metadata)).collect();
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
        let within = |zone: &'static str| move |node: &Value| node["labels"]["zone"] == zone;
        let nodes = &mut [node("a"), node("b")];
        assert_eq!(place(&pods(1, 1), within("c"), false, nodes), Some(Misfit::Nowhere));
        assert_eq!(place(&pods(3, 2), |_| true, false, nodes), Some(Misfit::NoRoom(1)));
        assert_eq!(place(&pods(1, 1), within("a"), false, nodes), None);
        assert_eq!(place(&pods(1, 1), |_| true, true, nodes), Some(Misfit::NoRoom(1)));
    }
}
