//! One Service that is to be bridged, and what would make that unsafe.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::api::{Direction, Kind, Object, ObjectRef};
use crate::plan::generated::is_an_operators;
use crate::plan::{pods, select, selectors};

/// Each takes relays of its own.
const MOST_NAMES: usize = 50;
const SIDECARS: [&str; 5] =
    ["istio-proxy", "linkerd-proxy", "consul-dataplane", "kuma-sidecar", "envoy-sidecar"];

#[derive(Clone)]
pub struct Crossing {
    pub direction: Direction,
    /// At the source, with its own selector.
    pub service: Object,
    /// The `metadata` and `spec` of each pod behind it, or else of each template.
    pub pods: Vec<Object>,
    /// For one that stays: the source namespaces that call it, each with the evidence.
    pub callers: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CrossedPort {
    /// The pods' own number, so that whatever names it names the relay's too.
    pub listen: u16,
    /// What a caller asks for.
    pub dial: u16,
    pub names: BTreeSet<String>,
    /// As the Service has it.
    pub target: Value,
}

pub fn is_headless(service: &Object) -> bool {
    service.text("/spec/clusterIP") == "None"
}

/// The pods of a listing that a Service selects, or with none, the workloads whose pods it would.
pub fn backends<'a>(service: &Object, listing: &'a [(Kind, Object)]) -> Vec<&'a Object> {
    let selector = json!({"matchLabels": service.at("/spec/selector")});
    let is_selected = |(kind, one): &&(Kind, Object)| {
        let labels = pods::template(one).map(|template| &template["metadata"]["labels"]);
        labels.is_some_and(|labels| selectors::selects(&selector, labels)) && !select::is_finished(kind, one)
    };
    let has_a_selector = service.entries("/spec/selector").next().is_some();
    let (pods, workloads): (Vec<_>, Vec<_>) = listing
        .iter()
        .filter(|one| has_a_selector && is_selected(one))
        .partition(|(kind, _)| kind.is(&Kind::POD));
    if pods.is_empty() { workloads } else { pods }.into_iter().map(|(_, one)| one).collect()
}

impl Crossing {
    pub fn new(direction: Direction, service: Object, backends: &[&Object]) -> Self {
        let pods =
            backends.iter().filter_map(|one| pods::template(one)).map(|pod| pod.clone().into()).collect();
        Self { direction, service, pods, callers: BTreeMap::new() }
    }

    pub fn reference(&self) -> ObjectRef {
        self.service.reference(&Kind::SERVICE)
    }

    pub fn namespace(&self) -> &str {
        self.service.namespace().unwrap_or_default()
    }

    pub fn selector(&self) -> &Value {
        self.service.at("/spec/selector")
    }

    pub fn is_operated(&self) -> bool {
        self.service.owners().iter().any(is_an_operators)
    }

    /// Those of its pods. With none known, the selector's are all that is sure.
    pub fn labels(&self) -> Vec<&Value> {
        let labels: Vec<_> = self.pods.iter().map(|pod| pod.at("/metadata/labels")).collect();
        if labels.is_empty() { vec![self.selector()] } else { labels }
    }

    /// The names that its pods have under it. The empty one stands for those that have none.
    pub fn hostnames(&self) -> Vec<&str> {
        let is_named =
            |pod: &&Object| is_headless(&self.service) && pod.text("/spec/subdomain") == self.service.name();
        let names = self
            .pods
            .iter()
            .map(|pod| Some(pod).filter(is_named).map_or("", |pod| pod.text("/spec/hostname")));
        let names: BTreeSet<_> = names.collect();
        if names.is_empty() { vec![""] } else { names.into_iter().collect() }
    }

    /// Those that need a relay of their own, since only a node with a pod takes its calls from outside.
    pub fn nodes(&self) -> BTreeSet<&str> {
        let is_local = self.service.text("/spec/externalTrafficPolicy") == "Local";
        let nodes = self.pods.iter().map(|pod| pod.text("/spec/nodeName"));
        nodes.filter(|node| is_local && self.direction == Direction::Forward && !node.is_empty()).collect()
    }

    /// A headless Service gives its pods' addresses, so it also stands for all the ports that those declare.
    pub fn ports(&self) -> Vec<CrossedPort> {
        let number = |value: &Value| u16::try_from(value.as_u64()?).ok();
        let declared: Vec<_> = self.containers().flat_map(|one| one["ports"].as_array()).flatten().collect();
        let listed =
            self.service.items("/spec/ports").iter().map(|port| [&port["port"], &port["targetPort"]]);
        let unlisted = declared.iter().filter(|port| is_headless(&self.service) && is_tcp(port));
        let wanted = listed.chain(unlisted.map(|port| [&port["containerPort"]; 2]));
        let mut ports = BTreeMap::new();
        for [port, target] in wanted {
            let named = declared.iter().find(|one| target.is_string() && one["name"] == *target);
            let found =
                [named.map_or(target, |one| &one["containerPort"]), port].into_iter().find_map(number);
            let Some((listen, port)) = found.zip(number(port)) else { continue };
            let (dial, names) = (if is_headless(&self.service) { listen } else { port }, BTreeSet::new());
            let target = if target.is_null() { listen.into() } else { target.clone() };
            let entry =
                ports.entry(listen).or_insert(CrossedPort { listen, dial, names, target: target.clone() });
            let its_own =
                declared.iter().filter(|one| one["containerPort"] == listen).map(|one| &one["name"]);
            entry.names.extend(its_own.chain([&target]).filter_map(Value::as_str).map(str::to_owned));
        }
        // A pod may have each name only once.
        let mut taken = BTreeSet::new();
        ports.values_mut().for_each(|port| port.names.retain(|name| taken.insert(name.clone())));
        ports.into_values().collect()
    }

    /// Why it cannot be bridged, if it cannot.
    pub fn obstacle(&self) -> Option<String> {
        let sidecar =
            self.containers().filter_map(|one| one["name"].as_str()).find(|name| SIDECARS.contains(name));
        Some(if let Some(port) = self.service.items("/spec/ports").iter().find(|port| !is_tcp(port)) {
            format!(
                "its port {} is {}, and a bridge carries only TCP",
                port["port"],
                port["protocol"].as_str()?
            )
        } else if let Some(sidecar) = sidecar {
            format!("its pods have {sidecar}, and a bridge would lose the mesh's identity of each caller")
        } else if self.service.entries("/spec/selector").next().is_none() {
            "it has no selector, and needs no bridge once it has been migrated by itself".to_owned()
        } else if self.ports().is_empty() {
            "neither it nor its pods declare a port".to_owned()
        } else if self.hostnames().len() > MOST_NAMES {
            format!("its pods have more than {MOST_NAMES} names, and each would need relays of its own")
        } else if self.service.text("/spec/internalTrafficPolicy") == "Local" {
            "it leads each caller to a pod on the caller's own node, which a bridge cannot".to_owned()
        } else {
            return None;
        })
    }

    /// What its callers or its pods may notice, each with a remedy.
    pub fn cautions(&self) -> Vec<&'static str> {
        let is = |field, value| self.service.text(field) == value;
        let cautions = [
            (
                self.pods.iter().any(|pod| pod.at("/spec/hostNetwork") == true),
                "its pods use their nodes' addresses, and a call to one of those is not bridged; have callers use the Service",
            ),
            (
                !is_headless(&self.service)
                    && self.pods.iter().any(|pod| pod.text("/spec/subdomain") == self.service.name()),
                "its pods have names under it, which cross only if it is headless; have callers use its own name",
            ),
            (
                is("/spec/sessionAffinity", "ClientIP") || is("/spec/externalTrafficPolicy", "Local"),
                "it goes by its callers' addresses, and its pods will see a relay's instead; see that they can do without",
            ),
        ];
        cautions.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
    }

    fn containers(&self) -> impl Iterator<Item = &Value> {
        self.pods
            .iter()
            .flat_map(|pod| pod.items("/spec/containers").iter().chain(pod.items("/spec/initContainers")))
    }
}

fn is_tcp(port: &Value) -> bool {
    port["protocol"].as_str().is_none_or(|protocol| protocol == "TCP")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crossing(spec: Value, pod: Value) -> Crossing {
        let mut service = Object::new(&Kind::SERVICE.at("shop", "db"), json!({"spec": spec}));
        service.set("/spec/selector/app", "db");
        Crossing::new(Direction::Forward, service, &[&json!({"spec": pod}).into()])
    }

    #[test]
    fn a_relay_listens_where_the_pods_do_and_under_the_same_names() {
        let declared =
            json!([{"name": "sql", "containerPort": 5432}, {"name": "stats", "containerPort": 9100}]);
        let ports = |spec| {
            let all = crossing(spec, json!({"containers": [{"ports": declared}]})).ports().into_iter();
            Vec::from_iter(all.map(|port| (port.listen, port.dial, Vec::from_iter(port.names).join(","))))
        };
        let listed = json!([{"port": 1, "targetPort": "sql"}, {"port": 2, "targetPort": 5432}, {"port": 3, "targetPort": "gone"}]);
        assert_eq!(ports(json!({"ports": listed})), [(3, 3, "gone".into()), (5432, 1, "sql".into())]);
        for listed in [json!([]), json!([{"port": 1, "targetPort": "sql"}])] {
            assert_eq!(
                ports(json!({"clusterIP": "None", "ports": listed})),
                [(5432, 5432, "sql".into()), (9100, 9100, "stats".into())]
            );
        }
    }

    #[test]
    fn one_port_that_is_not_tcp_or_a_sidecar_is_an_obstacle() {
        let obstacle = |protocol, name| {
            let ports = json!([{"port": 80}, {"port": 53, "protocol": protocol}]);
            crossing(json!({"ports": ports}), json!({"containers": [], "initContainers": [{"name": name}]}))
                .obstacle()
        };
        assert_eq!(obstacle("TCP", "main"), None);
        assert!(obstacle("UDP", "main").unwrap().contains("port 53 is UDP"));
        assert!(obstacle("TCP", "istio-proxy").unwrap().contains("mesh"));
    }
}
