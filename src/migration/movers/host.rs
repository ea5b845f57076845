//! The source's node on which a sender must run, since a pod has the claim mounted there, or its volume is there.

use serde_json::{Value, json};

use crate::api::{Kind, Object, keys};
use crate::capacity::{Resources, fit, pod_cost};
use crate::cluster::{Cluster, Query};
use crate::plan::select;
use crate::plan::selectors::{self, REQUIRED};
use crate::supervision::Result;

pub(super) const OS: &str = "kubernetes.io/os";
pub(super) const ARCHITECTURE: &str = "kubernetes.io/arch";

pub struct Host {
    /// Empty if it may not be read.
    node: Object,
    neighbour: Object,
    /// Beside all its pods but movers, which come and go.
    free: Option<Resources>,
}

impl Host {
    /// `None` unless that pod has a node.
    pub async fn of(source: &Cluster, neighbour: Option<&Object>) -> Result<Option<Self>> {
        let Some((neighbour, name)) =
            neighbour.and_then(|pod| Some((pod, pod.at("/spec/nodeName").as_str()?)))
        else {
            return Ok(None);
        };
        let (node, pods) = (Kind::NODE.named(name), Query::all(&Kind::POD).with_field("spec.nodeName", name));
        let (node, pods) = tokio::try_join!(source.get_if_allowed(&node), source.list_if_allowed(&pods))?;
        let stays = |pod: &&Object| pod.label(keys::MOVER).is_none() && !select::is_finished(&Kind::POD, pod);
        let used: Resources = pods
            .iter()
            .filter(stays)
            .map(|pod| fit::slot(&pod_cost(pod.at("/spec")).unwrap_or_default()))
            .sum();
        let whole = node.as_ref().and_then(|node| Resources::parse(node.at("/status/allocatable")).ok());
        Ok(Some(Self {
            node: node.unwrap_or_default(),
            neighbour: neighbour.clone(),
            free: whole.map(|whole| whole.less(&used)),
        }))
    }

    pub fn name(&self) -> &str {
        self.neighbour.text("/spec/nodeName")
    }

    /// Its neighbour's, and those for taints that have been set since that came.
    pub(super) fn tolerations(&self) -> Vec<Value> {
        [self.neighbour.items("/spec/tolerations"), &tolerations_for(&self.node)].concat()
    }

    /// What a pod asks for and cannot be promised here. It can still use what the others leave idle.
    pub(super) fn lacks(&self, spec: &Value) -> Vec<&'static str> {
        let missing =
            self.free.as_ref().map(|free| pod_cost(spec).unwrap_or_default().less(free)).unwrap_or_default();
        ["cpu", "memory"].into_iter().filter(|resource| missing.thousandths(resource) > 0).collect()
    }

    /// Why no sender can run here, if none can. `architecture` is that of the movers' image, or empty.
    pub fn obstacle(&self, architecture: &str) -> Option<String> {
        let differs = |label: &str, wanted: &str| {
            self.node.label(label).filter(|found| !wanted.is_empty() && *found != wanted)
        };
        let problem = if let Some(system) = differs(OS, "linux") {
            format!(
                "runs {system}, and movers need Linux; annotate the claim skip-resource, and copy it by other means"
            )
        } else if let Some(other) = differs(ARCHITECTURE, architecture) {
            format!(
                "is {other}, and mover.architecture is {architecture}; build the image for both, and clear that setting"
            )
        } else if self.node.condition("Ready")["status"].as_str().is_some_and(|status| status != "True") {
            "is not ready; mend it, or move that pod".to_owned()
        } else if self.free.as_ref().is_some_and(|free| free.thousandths("pods") == 0) {
            "has as many pods as it may; move another off it".to_owned()
        } else {
            return None;
        };
        Some(format!(
            "its mover must run beside pod {}, whose node, {}, {problem}",
            self.neighbour.name(),
            self.name()
        ))
    }
}

/// What a sender must tolerate to reach a volume that no pod has mounted. `None` if no node could run it there.
pub fn way_to(volume: &Object, nodes: &[Object]) -> Option<Vec<Value>> {
    let spec = json!({"affinity": {"nodeAffinity": {REQUIRED: volume.at("/spec/nodeAffinity/required")}}});
    let suits = |node: &&Object| {
        node.condition("Ready")["status"] == "True"
            && node.label(OS).is_none_or(|system| system == "linux")
            && selectors::allows_node(&spec, node.at("/metadata"))
    };
    nodes.iter().filter(suits).map(tolerations_for).min_by_key(Vec::len)
}

fn tolerations_for(node: &Object) -> Vec<Value> {
    let taints = node.items("/spec/taints").iter().filter(|taint| taint["effect"] != "PreferNoSchedule");
    taints
        .map(|taint| json!({"key": taint["key"], "operator": "Exists", "effect": taint["effect"]}))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_no_mover_can_run_on_is_named_and_a_full_one_is_asked_for_nothing() {
        let host = |system: &str, free: Value| Host {
            node: json!({"metadata": {"labels": {"kubernetes.io/os": system, ARCHITECTURE: "arm64"}}}).into(),
            neighbour: Object::default(),
            free: Resources::parse(&free).ok(),
        };
        let busy = host("linux", json!({"pods": 1, "cpu": "10m", "memory": "1Gi"}));
        let asking = json!({"containers": [{"resources": {"requests": {"cpu": "50m", "memory": "64Mi"}}}]});
        assert_eq!(
            (busy.obstacle(""), busy.obstacle("arm64"), busy.lacks(&asking)),
            (None, None, vec!["cpu"])
        );
        assert!(busy.obstacle("amd64").unwrap().contains("is arm64"));
        assert!(host("windows", json!({"pods": 1})).obstacle("").unwrap().contains("runs windows"));
        assert!(host("linux", json!({})).obstacle("").unwrap().contains("as many pods"));
    }
}
