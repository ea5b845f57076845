//! The objects that make up a mover: a Secret with its keys, a pod, and perhaps a Service.

use serde_json::{Value, json};

use super::host::{ARCHITECTURE, Host, OS};
use crate::api::{DirectOptions, Kind, Object, ObjectRef, keys};
use crate::apply::movers;
use crate::migration::context::RunContext;
use crate::mover::{DATA_PORT, KeyFiles, MEMORY_LIMIT};
use crate::plan::placement::{Consumer, spread_over};
use crate::plan::selectors::{REQUIRED, node_named};

const VOLUME_PATH: &str = "/volume";
const KEYS_PATH: &str = "/keys";
pub(super) const CONTAINER: &str = "/spec/containers/0";
const NOBODY: u32 = 65532;

pub struct Manifest<'a> {
    pub run: &'a RunContext,
    pub pod: &'a ObjectRef,
    /// The same on both ends only if their keys match.
    pub transfer: &'a str,
    pub consumer: &'a Consumer,
}

/// How a mover reaches its volume.
pub struct Attachment<'a> {
    pub claim: &'a str,
    pub is_block: bool,
    /// What a sender must tolerate to reach it.
    pub tolerations: &'a [Value],
}

impl Manifest<'_> {
    pub fn secret(&self, keys: &KeyFiles) -> Object {
        self.object(Kind::SECRET, json!({"immutable": true, "stringData": keys.files()}))
    }

    pub fn service(&self, options: &DirectOptions) -> Object {
        let spec = json!({
            "type": options.service_type,
            "selector": {keys::MOVER: self.pod.name},
            "ports": [{"name": "tls-data", "port": DATA_PORT}],
            "publishNotReadyAddresses": true,
        });
        self.object(
            Kind::SERVICE,
            json!({"metadata": {"annotations": options.service_annotations}, "spec": spec}),
        )
    }

    /// It must share the node of a pod that has the claim mounted.
    pub fn sender(&self, volume: &Attachment, host: Option<&Host>) -> Object {
        let mut pod = self.mover("send", volume, &["DAC_OVERRIDE"]);
        // Read-only in the claim too, or the kubelet might relabel the application's files.
        pod.set("/spec/volumes/1/persistentVolumeClaim/readOnly", true);
        if !volume.is_block {
            pod.set(&format!("{CONTAINER}/volumeMounts/1/readOnly"), true);
        }
        // A cluster that is being left is often cordoned, and its volumes may be on no other node.
        let cordon =
            json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"});
        let own = host
            .map_or_else(|| [pod.items("/spec/tolerations"), volume.tolerations].concat(), Host::tolerations);
        pod.set("/spec/tolerations", own.into_iter().chain([cordon]).collect::<Value>());
        if let Some(host) = host {
            pod.set(
                &format!("/spec/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms"),
                json!([node_named(host.name())]),
            );
            for resource in host.lacks(pod.at("/spec")) {
                pod.set(&format!("{CONTAINER}/resources/requests/{resource}"), "0");
            }
        }
        pod
    }

    pub fn receiver(&self, volume: &Attachment) -> Object {
        let capabilities = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP"];
        let mut pod = self.on_destination(self.mover("receive", volume, &capabilities));
        let others = json!({"matchLabels": {keys::RUN: self.run.owner_of_movers()}});
        pod.set("/spec/topologySpreadConstraints", vec![spread_over("kubernetes.io/hostname", &others)]);
        pod
    }

    /// What it is sent goes when it does.
    pub fn scratch_receiver(&self) -> Object {
        let mut pod = self.receiver(&Attachment { claim: "", is_block: false, tolerations: &[] });
        pod.set("/spec/volumes/1", json!({"name": "volume", "emptyDir": {}}));
        pod
    }

    /// Has a node pull the images of a pod spec. Its command does not exist, so none of their code runs.
    pub fn puller(&self, spec: &Value, node: &str) -> Object {
        let mut pod = self.bare_pod(&["/drover-pulls-only"]);
        let container = |(index, original): (usize, &Value)| {
            let mut container = Object::from(pod.at(CONTAINER).clone());
            container.set("/name", format!("image-{index}"));
            container.set("/image", original["image"].clone());
            container.set("/imagePullPolicy", original["imagePullPolicy"].clone());
            json!(container)
        };
        let originals = ["initContainers", "containers"].into_iter().filter_map(|list| spec[list].as_array());
        pod.set("/spec/containers", originals.flatten().enumerate().map(container).collect::<Value>());
        let constraints = self.consumer.constraints(&json!({"matchLabels": {keys::TRANSFER: self.transfer}}));
        pod.remove("/spec/nodeSelector");
        for (field, value) in constraints.entries("") {
            pod.set(&format!("/spec/{field}"), value.clone());
        }
        // Only a preference, since that node may have no room for it now.
        let preference = json!([{"weight": 100, "preference": node_named(node)}]);
        pod.set("/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution", preference);
        pod.remove("/spec/topologySpreadConstraints");
        for field in ["serviceAccountName", "imagePullSecrets"] {
            pod.set(&format!("/spec/{field}"), spec[field].clone());
        }
        pod.set("/spec/securityContext/runAsUser", NOBODY);
        pod.set("/spec/securityContext/runAsNonRoot", true);
        pod
    }

    /// Takes the application's place before the scheduler, and mounts nothing.
    pub fn binder(&self, claims: &[&str]) -> Object {
        let mut pod = self.errand(&["wait"]);
        let fellows = json!({"matchLabels": {keys::TRANSFER: self.transfer}});
        for (field, value) in self.consumer.constraints(&fellows).entries("") {
            pod.set(&format!("/spec/{field}"), value.clone());
        }
        let volume = |(index, claim)| json!({"name": format!("claim-{index}"), "persistentVolumeClaim": {"claimName": claim}});
        pod.set("/spec/volumes", claims.iter().enumerate().map(volume).collect::<Value>());
        pod
    }

    /// Runs `drover mover` on the destination, with no privilege and no volume.
    pub fn errand(&self, arguments: &[&str]) -> Object {
        let mut pod = self.on_destination(self.bare_pod(&[&["drover", "mover"], arguments].concat()));
        pod.set("/spec/securityContext/runAsUser", NOBODY);
        pod.set("/spec/securityContext/runAsNonRoot", true);
        pod
    }

    fn mover(&self, verb: &str, volume: &Attachment, capabilities: &[&str]) -> Object {
        let mut pod = self.bare_pod(&["drover", "mover", verb, "--path", VOLUME_PATH, "--keys", KEYS_PATH]);
        let volumes = json!([
            {"name": "keys", "secret": {"secretName": self.pod.name}},
            {"name": "volume", "persistentVolumeClaim": {"claimName": volume.claim}},
        ]);
        pod.set("/spec/volumes", volumes);
        let mut mounts = vec![json!({"name": "keys", "mountPath": KEYS_PATH, "readOnly": true})];
        if volume.is_block {
            pod.set(
                &format!("{CONTAINER}/volumeDevices"),
                json!([{"name": "volume", "devicePath": VOLUME_PATH}]),
            );
        } else {
            mounts.push(json!({"name": "volume", "mountPath": VOLUME_PATH}));
        }
        pod.set(&format!("{CONTAINER}/volumeMounts"), mounts);
        pod.set(&format!("{CONTAINER}/securityContext/capabilities/add"), capabilities);
        let limit = json!({"resourceFieldRef": {"resource": "limits.memory"}});
        pod.set(&format!("{CONTAINER}/env"), json!([{"name": MEMORY_LIMIT, "valueFrom": limit}]));
        // No fsGroup: mounting would then change the owners of the application's files.
        pod.set("/spec/securityContext/runAsUser", 0);
        pod.set("/spec/securityContext/runAsGroup", 0);
        pod.set("/spec/securityContext/seLinuxOptions", self.consumer.se_linux_options().clone());
        pod
    }

    fn bare_pod(&self, command: &[&str]) -> Object {
        let settings = &self.run.config().mover;
        let container = json!({
            "name": "mover",
            "image": settings.image,
            "imagePullPolicy": settings.image_pull_policy,
            "command": command,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": {"requests": settings.requests, "limits": settings.limits},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        });
        let mut nodes = json!({OS: "linux"});
        let its_own = self.consumer.spec()["nodeSelector"][ARCHITECTURE].as_str();
        if let Some(architecture) = Some(&*settings.architecture).filter(|name| !name.is_empty()).or(its_own)
        {
            nodes[ARCHITECTURE] = architecture.into();
        }
        let spec = json!({
            "nodeSelector": nodes,
            "imagePullSecrets": settings.image_pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "priorityClassName": settings.priority_class,
            "tolerations": self.consumer.spec()["tolerations"],
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
        });
        let mut pod = self.object(Kind::POD, json!({"metadata": {"labels": settings.labels}, "spec": spec}));
        movers::confine(&mut pod);
        pod
    }

    /// A pair may choose the image on its own side only.
    pub(super) fn on_destination(&self, mut pod: Object) -> Object {
        let pair = &self.run.clusters.remote.pair;
        if !pair.mover_image.is_empty() {
            pod.set(&format!("{CONTAINER}/image"), pair.mover_image.as_str());
        }
        if !pair.mover_image_pull_secret.is_empty() {
            pod.set("/spec/imagePullSecrets", json!([{"name": pair.mover_image_pull_secret}]));
        }
        pod
    }

    pub fn object(&self, kind: Kind, body: Value) -> Object {
        let migration = &self.run.migration;
        let mut object = Object::new(&ObjectRef { kind, ..self.pod.clone() }, body);
        object.set_label(keys::COMPONENT, movers::COMPONENT);
        object.set_label(keys::RUN, &self.run.owner_of_movers());
        object.set_label(keys::SOURCE_CLUSTER, &self.run.planner.source_cluster);
        object.set_label(keys::MOVER, &self.pod.name);
        object.set_label(keys::TRANSFER, self.transfer);
        object.annotate(keys::MIGRATION_NAME, &migration.reference.name);
        object.annotate(keys::MIGRATION_NAMESPACE, migration.namespace());
        if let Some(schedule) =
            migration.updates.borrow().annotation(keys::SCHEDULE_NAME).filter(|_| self.run.keeper().is_some())
        {
            object.annotate(keys::SCHEDULE_NAME, schedule);
            object.annotate(keys::MOVER_SETTINGS, &self.run.mover_settings());
        }
        object
    }
}
