//! The objects that make up one end of a bridge.

use serde_json::{Value, json};

use super::end::{End, SETTINGS_FILE};
use crate::api::{DirectOptions, Kind, Object, ObjectRef, keys, names};
use crate::config::Config;
use crate::plan::bridging::policies::{Policy, Relays};
use crate::plan::bridging::{CrossedPort, Crossing};
use crate::plan::diversion::PUBLISHES_ALL;
use crate::plan::placement::spread_over;
use crate::plan::selectors::node_named;
use crate::relay::{KeyFiles, Link, Role};

/// Their value of the label [`keys::COMPONENT`].
const COMPONENT: &str = "bridge";
const TWIN: &str = "twin";
const NOBODY: u32 = 65532;
/// Leaves room for what a ReplicaSet and a pod add.
const LONGEST_NAME: usize = 45;

/// What a side's relays are made from.
#[derive(Clone)]
pub struct Image {
    pub name: String,
    pub pull_secrets: Vec<String>,
}

pub fn labels_of(role: Role, id: &str, namespace: &str, service: &str) -> Value {
    json!({
        keys::COMPONENT: COMPONENT,
        keys::BRIDGE: id,
        keys::BRIDGE_END: format!("{role:?}"),
        keys::BRIDGE_NAMESPACE: namespace,
        keys::BRIDGE_SERVICE: service,
    })
}

/// A relay's pod as admission would see it.
pub fn sample_pod(namespace: &str, config: &Config, image: &Image) -> Object {
    let mut pod =
        Object::new(&Kind::POD.at(namespace, "drover-relay"), template(config, image, "settings", "keys"));
    pod.set_label(keys::COMPONENT, COMPONENT);
    pod
}

/// An end's Service as admission would see it.
pub fn sample_service(namespace: &str, service_type: Value) -> Object {
    let spec = json!({"type": service_type, "ports": [{"port": 7470}]});
    Object::new(&Kind::SERVICE.at(namespace, "drover-relay"), json!({"spec": spec}))
}

impl End {
    pub(super) fn labels(&self) -> Value {
        labels_of(self.settings.role, &self.record.id, &self.namespace, &self.record.service)
    }

    pub(super) fn config_map(&self) -> Object {
        let mut map = Object::new(&self.place(), json!({"metadata": {"labels": self.labels()}}));
        map.set_label(keys::RUN, &self.record.run);
        if self.settings.link == Link::Carried {
            map.set_label(keys::TUNNELLED, "true");
        }
        self.write_to(&mut map);
        map
    }

    pub(super) fn secret(&self, keys: &KeyFiles) -> Object {
        self.part(&Kind::SECRET, "", json!({"immutable": true, "stringData": keys.files()}))
    }

    pub(super) fn budget(&self) -> Object {
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": self.labels()}});
        self.part(&Kind::DISRUPTION_BUDGET, "", json!({"spec": spec}))
    }

    /// By which the other end dials this one.
    pub(super) fn link_service(&self, options: &DirectOptions) -> Object {
        let ports = json!([{"name": "tls-link", "port": self.settings.own_ports.link}]);
        let spec = json!({"type": options.service_type, "selector": self.labels(), "ports": ports});
        self.part(
            &Kind::SERVICE,
            "link",
            json!({"metadata": {"annotations": options.service_annotations}, "spec": spec}),
        )
    }

    pub(super) fn twin_place(&self) -> ObjectRef {
        Kind::SERVICE.at(&self.namespace, &self.name(TWIN))
    }

    /// Leads to the pods that the bridged Service would.
    pub(super) fn twin(&self, crossing: &Crossing) -> Object {
        let port = |one: &CrossedPort| json!({"name": format!("tcp-{}", one.listen), "port": one.listen, "targetPort": one.target});
        let spec = json!({"selector": crossing.selector(), "ports": crossing.ports().iter().map(port).collect::<Value>()});
        let mut twin = self.part(&Kind::SERVICE, TWIN, json!({"spec": spec}));
        twin.set(PUBLISHES_ALL, crossing.service.at(PUBLISHES_ALL).clone());
        twin
    }

    /// For an entrance, `target` is which of the exit's it stands for, and `hostname` that pod's, or empty.
    pub(super) fn deployment(
        &self,
        config: &Config,
        image: &Image,
        ports: &[CrossedPort],
        (target, hostname): (usize, &str),
    ) -> Object {
        let mut deployment = self.part(&Kind::DEPLOYMENT, hostname, json!({}));
        let mut labels = self.labels();
        labels[keys::BRIDGE_TARGET] = target.to_string().into();
        let selector = json!({"matchLabels": labels});
        let mut pod = Object::from(template(config, image, &self.place().name, &self.name("")));
        labels
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| pod.set_label(key, value.as_str().unwrap_or_default()));
        let numbered = |port: &CrossedPort| {
            let names: Vec<_> =
                if port.names.is_empty() { vec![None] } else { port.names.iter().map(Some).collect() };
            Vec::from_iter(names.into_iter().map(|name| json!({"name": name, "containerPort": port.listen})))
        };
        pod.set("/spec/containers/0/ports", ports.iter().flat_map(numbered).collect::<Value>());
        pod.set("/spec/containers/0/args", json!(["--target", target.to_string()]));
        let probe = json!({"tcpSocket": {"port": self.settings.own_ports.health}, "periodSeconds": 1, "failureThreshold": 60});
        pod.set("/spec/containers/0/startupProbe", probe);
        pod.set("/spec/topologySpreadConstraints", vec![spread_over("kubernetes.io/hostname", &selector)]);
        if !hostname.is_empty() {
            pod.set("/spec/hostname", hostname);
            pod.set("/spec/subdomain", &*self.record.service);
        }
        if self.is_an_entrance() && self.settings.ports.iter().any(|port| port.listen < 1024) {
            pod.set(
                "/spec/securityContext/sysctls",
                json!([{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]),
            );
        }
        deployment
            .set("/spec", json!({"replicas": config.bridge.replicas, "selector": selector, "template": pod}));
        deployment
    }

    /// One more of an entrance's relays for each of the Service's [nodes](Crossing::nodes).
    pub(super) fn on_nodes(&self, config: &Config, image: &Image, crossing: &Crossing) -> Object {
        let (mut pinned, nodes) =
            (self.deployment(config, image, &crossing.ports(), (0, "")), crossing.nodes());
        pinned.set("/metadata/name", self.name("nodes"));
        pinned.set("/spec/replicas", nodes.len());
        let mut labels = self.labels();
        labels[keys::BRIDGE_TARGET] = "nodes".into();
        let selector = json!({"matchLabels": labels});
        let mut pod = Object::from(pinned.at("/spec/template").clone());
        pod.set_label(keys::BRIDGE_TARGET, "nodes");
        pod.set("/spec/topologySpreadConstraints", vec![spread_over("kubernetes.io/hostname", &selector)]);
        pod.set("/spec/topologySpreadConstraints/0/whenUnsatisfiable", "DoNotSchedule");
        pod.set("/spec/tolerations", crossing.pods.first().map(|one| one.at("/spec/tolerations").clone()));
        pod.set(
            "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms",
            nodes.into_iter().map(node_named).collect::<Value>(),
        );
        pinned.set("/spec/selector", selector);
        pinned.set("/spec/template", pod);
        pinned
    }

    /// Isolates its pods but for the link, which has its keys, and for exits that lead to the same Service.
    pub(super) fn own_policy(&self) -> Policy {
        let exits = json!({keys::BRIDGE_END: "Exit", keys::BRIDGE_SERVICE: self.record.service});
        let link = (self.settings.link == Link::Listen)
            .then(|| json!({"ports": [{"port": self.settings.own_ports.link}]}));
        let from_exits =
            self.is_an_entrance().then(|| json!({"from": [{"podSelector": {"matchLabels": exits}}]}));
        Relays { namespace: &self.namespace, labels: &self.labels() }
            .admit("", link.into_iter().chain(from_exits).collect())
    }

    pub(super) fn policy(&self, Policy { namespace, key, spec }: Policy) -> Object {
        let mut policy = self.part(&Kind::NETWORK_POLICY, &names::digest(&[&key]), json!({"spec": spec}));
        policy.set("/metadata/namespace", namespace);
        policy
    }

    fn part(&self, kind: &Kind, detail: &str, body: Value) -> Object {
        let mut part = Object::new(&kind.at(&self.namespace, &self.name(detail)), body);
        part.set("/metadata/labels", self.labels());
        part
    }

    fn name(&self, detail: &str) -> String {
        let end = if self.is_an_entrance() { "in" } else { "out" };
        let words =
            ["drover", end, &self.record.service, detail, &self.record.id[..self.record.id.len().min(6)]];
        names::shortened(
            &Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join("-"),
            LONGEST_NAME,
        )
    }
}

/// It meets Pod Security `restricted`.
fn template(Config { mover, bridge, .. }: &Config, image: &Image, settings: &str, keys: &str) -> Value {
    let container = json!({
        "name": "relay",
        "image": image.name,
        "imagePullPolicy": mover.image_pull_policy,
        "command": ["drover", "relay", "--settings", format!("/settings/{SETTINGS_FILE}"), "--keys", "/keys"],
        "volumeMounts": [{"name": "settings", "mountPath": "/settings"}, {"name": "keys", "mountPath": "/keys"}],
        "resources": {"requests": bridge.requests, "limits": bridge.limits},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    let mut nodes = json!({"kubernetes.io/os": "linux"});
    if !mover.architecture.is_empty() {
        nodes["kubernetes.io/arch"] = mover.architecture.as_str().into();
    }
    let mut pod = Object::from(json!({
        "metadata": {"labels": mover.labels, "annotations": {"linkerd.io/inject": "disabled"}},
        "spec": {
            "containers": [container],
            "volumes": [{"name": "settings", "configMap": {"name": settings}}, {"name": "keys", "secret": {"secretName": keys}}],
            "nodeSelector": nodes,
            "imagePullSecrets": image.pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "priorityClassName": mover.priority_class,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": bridge.drain.as_secs(),
            "securityContext": {"runAsNonRoot": true, "runAsUser": NOBODY, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    }));
    pod.set_label("sidecar.istio.io/inject", "false");
    pod.into()
}
