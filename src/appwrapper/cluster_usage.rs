//! The cluster's nodes and pods, reduced to what the queue needs of them.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde_json::Value;

use crate::api::{Object, PendingPod, keys};
use crate::capacity::{Demand, Node, Pools, Resources, pod_cost};

const PENDING_PODS_LISTED: usize = 10;

/// A wrapper's namespace and name, which is all that its pods' labels say of it.
pub type Name = (String, String);

#[derive(Default)]
pub struct ClusterUsage {
    nodes: HashMap<String, Node>,
    /// By UID.
    pods: HashMap<String, Pod>,
    /// The sum of the pods on each node.
    used: HashMap<String, Resources>,
    /// The UIDs of each wrapper's pods, by their names.
    members: HashMap<Name, BTreeMap<String, String>>,
}

struct Pod {
    name: String,
    wrapper: Option<Name>,
    created: Timestamp,
    phase: Phase,
    /// Its node and its cost, while it has a node and has not finished.
    placed: Option<(String, Resources)>,
    why_unscheduled: Option<Value>,
}

#[derive(Clone, Copy)]
enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodCounts {
    pub pending: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub unscheduled: Vec<PendingPod>,
}

impl PodCounts {
    pub fn are_at_rest(&self) -> bool {
        self.pending == 0 && self.running == 0
    }
}

impl ClusterUsage {
    pub fn see_node(&mut self, node: &Object) {
        match Node::if_usable(node.at("")) {
            Some(usable) => drop(self.nodes.insert(node.name().to_owned(), usable)),
            None => self.lose_node(node),
        }
    }

    pub fn lose_node(&mut self, node: &Object) {
        self.nodes.remove(node.name());
    }

    pub fn forget_nodes(&mut self) {
        self.nodes.clear();
    }

    /// Returns the wrapper whose pod it is, if any.
    pub fn see_pod(&mut self, object: &Object) -> Option<Name> {
        let before = self.lose_pod(object);
        let pod = Pod::new(object);
        if let Some((node, cost)) = &pod.placed {
            self.used.entry(node.clone()).or_default().add(cost);
        }
        if let Some(wrapper) = &pod.wrapper {
            self.members
                .entry(wrapper.clone())
                .or_default()
                .insert(pod.name.clone(), object.uid().to_owned());
        }
        let wrapper = pod.wrapper.clone();
        self.pods.insert(object.uid().to_owned(), pod);
        wrapper.or(before)
    }

    pub fn lose_pod(&mut self, object: &Object) -> Option<Name> {
        let pod = self.pods.remove(object.uid())?;
        if let Some((node, cost)) = &pod.placed {
            let left = self.used.remove(node).unwrap_or_default().less(cost);
            self.used.extend((!left.is_empty()).then(|| (node.clone(), left)));
        }
        let wrapper = pod.wrapper?;
        let mut members = self.members.remove(&wrapper)?;
        members.remove(&pod.name);
        self.members.extend((!members.is_empty()).then(|| (wrapper.clone(), members)));
        Some(wrapper)
    }

    pub fn forget_pods(&mut self) {
        *self = Self { nodes: std::mem::take(&mut self.nodes), ..Self::default() };
    }

    pub fn pools(&self) -> Pools {
        let (mut pools, nothing) = (Pools::default(), Resources::default());
        self.nodes.iter().for_each(|(name, node)| pools.add(node, self.used.get(name).unwrap_or(&nothing)));
        pools
    }

    /// What a wrapper's pods already take up on nodes.
    pub fn placed(&self, wrapper: &Name, created: Timestamp) -> Resources {
        self.pods_of(wrapper, created).filter_map(|pod| Some(&pod.placed.as_ref()?.1)).sum()
    }

    /// The part of that which is on nodes that `demand` could not use.
    pub fn placed_beyond(&self, demand: &Demand, wrapper: &Name, created: Timestamp) -> Resources {
        let placed = self.pods_of(wrapper, created).filter_map(|pod| pod.placed.as_ref());
        placed
            .filter(|(node, _)| !self.nodes.get(node).is_some_and(|node| node.is_open_to(demand)))
            .map(|(_, cost)| cost)
            .sum()
    }

    pub fn counts(&self, wrapper: &Name, created: Timestamp) -> PodCounts {
        let mut counts = PodCounts::default();
        for pod in self.pods_of(wrapper, created) {
            *match pod.phase {
                Phase::Pending => &mut counts.pending,
                Phase::Running => &mut counts.running,
                Phase::Succeeded => &mut counts.succeeded,
                Phase::Failed => &mut counts.failed,
            } += 1;
            if let Some(why) =
                pod.why_unscheduled.clone().filter(|_| counts.unscheduled.len() < PENDING_PODS_LISTED)
            {
                counts.unscheduled.push(PendingPod { podname: pod.name.clone(), conditions: vec![why] });
            }
        }
        counts
    }

    /// A pod that is older than the wrapper belongs to an earlier one of its name.
    fn pods_of(&self, wrapper: &Name, created: Timestamp) -> impl Iterator<Item = &Pod> {
        let uids = self.members.get(wrapper).into_iter().flat_map(BTreeMap::values);
        uids.filter_map(|uid| self.pods.get(uid)).filter(move |pod| pod.created >= created)
    }
}

impl Pod {
    fn new(pod: &Object) -> Self {
        let phase = match pod.text("/status/phase") {
            "Running" => Phase::Running,
            "Succeeded" => Phase::Succeeded,
            "Failed" => Phase::Failed,
            _ => Phase::Pending,
        };
        let (node, scheduled) = (pod.text("/spec/nodeName"), pod.condition("PodScheduled"));
        let is_placed = !node.is_empty() && matches!(phase, Phase::Pending | Phase::Running);
        Self {
            name: pod.name().to_owned(),
            wrapper: pod
                .namespace()
                .zip(pod.label(keys::WRAPPER))
                .map(|(namespace, name)| (namespace.into(), name.into())),
            created: pod.created(),
            phase,
            placed: is_placed.then(|| (node.to_owned(), pod_cost(pod.at("/spec")).unwrap_or_default())),
            why_unscheduled: (scheduled["status"] == "False").then(|| scheduled.clone()),
        }
    }
}
