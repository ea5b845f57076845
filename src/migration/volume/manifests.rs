//! The objects that make up a mover: a Secret with its keys, a pod, and perhaps a Service.

use serde_json::{Value, json};

use crate::api::{Kind, Object, ObjectRef, keys};
use crate::config;
use crate::mover::{DATA_PORT, KeyFiles, Role};

const CONTAINER: &str = "mover";
const VOLUME_PATH: &str = "/volume";
const KEYS_PATH: &str = "/keys";
pub const COMPONENT: &str = "mover";

pub struct Manifest<'a> {
    pub role: Role,
    pub pod: &'a ObjectRef,
    pub claim: &'a str,
    pub is_block: bool,
    pub migration: &'a ObjectRef,
    pub run: &'a str,
    /// The same on both ends only if their keys match.
    pub transfer: &'a str,
    pub image: &'a str,
    pub settings: &'a config::Mover,
    pub pull_secrets: &'a [String],
    /// A pod that has the claim mounted, whose node the mover must share.
    pub beside: Option<&'a Object>,
}

impl Manifest<'_> {
    pub fn secret(&self, keys: &KeyFiles) -> Object {
        self.object(Kind::SECRET, json!({"immutable": true, "stringData": keys.files()}))
    }

    pub fn service(&self) -> Object {
        let spec = json!({
            "type": "NodePort",
            "selector": {keys::MOVER: self.pod.name},
            "ports": [{"name": "tls-data", "port": DATA_PORT}],
            "publishNotReadyAddresses": true,
        });
        self.object(Kind::SERVICE, json!({"spec": spec}))
    }

    pub fn pod(&self) -> Object {
        let spec = json!({
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 5,
            "imagePullSecrets": self.pull_secrets.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
            // No fsGroup: mounting would then change the owners of the application's files.
            "securityContext": {"runAsUser": 0, "runAsGroup": 0, "seccompProfile": {"type": "RuntimeDefault"}},
            "priorityClassName": self.settings.priority_class,
            "containers": [self.container()],
            "volumes": [
                // Read-only here would ask for another kind of attachment than the application has.
                {"name": "volume", "persistentVolumeClaim": {"claimName": self.claim}},
                {"name": "keys", "secret": {"secretName": self.pod.name}},
            ],
        });
        let mut pod =
            self.object(Kind::POD, json!({"metadata": {"labels": self.settings.labels}, "spec": spec}));
        pod.set_label("sidecar.istio.io/inject", "false");
        pod.annotate("linkerd.io/inject", "disabled");
        pod.annotate("cluster-autoscaler.kubernetes.io/safe-to-evict", "false");
        if let Some(neighbour) = self.beside {
            pod.set("/spec/tolerations", neighbour.at("/spec/tolerations").clone());
            pod.set("/spec/affinity", on_node(neighbour.text("/spec/nodeName")));
        }
        pod
    }

    fn container(&self) -> Value {
        let (verb, capabilities): (_, &[_]) = match self.role {
            Role::Sender => ("send", &["DAC_OVERRIDE"]),
            Role::Receiver => ("receive", &["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP"]),
        };
        let mut mounts = vec![json!({"name": "keys", "mountPath": KEYS_PATH, "readOnly": true})];
        let mut devices = Vec::new();
        if self.is_block {
            devices.push(json!({"name": "volume", "devicePath": VOLUME_PATH}));
        } else {
            mounts.push(json!({"name": "volume", "mountPath": VOLUME_PATH, "readOnly": verb == "send"}));
        }
        json!({
            "name": CONTAINER,
            "image": self.image,
            "imagePullPolicy": self.settings.image_pull_policy,
            "command": ["drover", "mover", verb, "--path", VOLUME_PATH, "--keys", KEYS_PATH],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": {"requests": self.settings.requests, "limits": self.settings.limits},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"], "add": capabilities},
            },
            "volumeMounts": mounts,
            "volumeDevices": devices,
        })
    }

    fn object(&self, kind: Kind, body: Value) -> Object {
        let mut object = Object::new(&ObjectRef { kind, ..self.pod.clone() }, body);
        object.set_label(keys::COMPONENT, COMPONENT);
        object.set_label(keys::RUN, self.run);
        object.set_label(keys::MOVER, &self.pod.name);
        object.set_label(keys::TRANSFER, self.transfer);
        object.annotate(keys::MIGRATION_NAME, &self.migration.name);
        object.annotate(keys::MIGRATION_NAMESPACE, self.migration.namespace.as_deref().unwrap_or_default());
        object
    }
}

/// A pod that asks for less, if what `refusal` says might be met that way.
pub fn concede(pod: &Object, refusal: &str) -> Option<Object> {
    let mut humbler = pod.clone();
    if ["failed quota", "exceeded quota", " per Container", " per Pod"]
        .iter()
        .any(|phrase| refusal.contains(phrase))
    {
        let least = json!({"cpu": "250m", "memory": "256Mi"});
        humbler.set("/spec/containers/0/resources", json!({"requests": least, "limits": least}));
    }
    (humbler != *pod).then_some(humbler)
}

/// By affinity, since `nodeName` would skip the scheduler and its checks.
fn on_node(node: &str) -> Option<Value> {
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    (!node.is_empty()).then(|| json!({"nodeAffinity": required}))
}
