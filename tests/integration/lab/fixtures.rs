//! The bodies of ordinary objects.

use super::*;

pub const CLAIM: &str = "PersistentVolumeClaim";
pub const CRD: &str = "CustomResourceDefinition";

/// Held by a test that defines Argo CD's or Flux's kinds, for longer than the scene that deletes them.
pub static GITOPS_KINDS: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

pub fn manifest(kind: &str, name: &str, body: Value) -> Value {
    let (version, kind) = identify(kind);
    merged(body, json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}}))
}

pub fn claim() -> Value {
    json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
}

pub fn claim_of(class: &str, size: &str) -> Value {
    merged(
        claim(),
        json!({"spec": {"storageClassName": class, "resources": {"requests": {"storage": size}}}}),
    )
}

/// Runs a script in a claim's volume, from its node, where even a disk is mounted.
#[track_caller]
pub fn in_volume(place: &Place, claim: &str, script: &str) -> String {
    let volume = place.volume(claim);
    place.side.on_node(&format!("cd /var/lib/volumes/{} && {script}", volume.file_name().unwrap().display()))
}

pub fn data(value: &str) -> Value {
    json!({"data": {"key": value}})
}

pub fn pod(app: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": app}},
        "spec": {"terminationGracePeriodSeconds": 0, "containers": [{"name": "main", "image": "lab.local/busybox:1"}]},
    })
}

/// With the claim at `/data`.
pub fn pod_on(app: &str, claim: &str) -> Value {
    let mut pod = pod(app);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
    pod
}

/// With each claim at `/CLAIM`.
pub fn pod_on_all(app: &str, claims: &[&str]) -> Value {
    let mut pod = pod(app);
    pod["spec"]["containers"][0]["volumeMounts"] =
        claims.iter().map(|claim| json!({"name": claim, "mountPath": format!("/{claim}")})).collect();
    pod["spec"]["volumes"] = claims
        .iter()
        .map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}))
        .collect();
    pod
}

/// One that is never scheduled, for tests that need no running pod.
pub fn idle_pod(app: &str) -> Value {
    merged(pod(app), json!({"spec": {"schedulerName": "nobody"}}))
}

/// A Deployment, StatefulSet or ReplicaSet.
pub fn workload(replicas: u32, pod: Value) -> Value {
    json!({"spec": {"replicas": replicas, "selector": {"matchLabels": pod["metadata"]["labels"]}, "template": pod}})
}

pub fn job(pod: Value) -> Value {
    json!({"spec": {"template": merged(pod, json!({"spec": {"restartPolicy": "Never"}}))}})
}

pub fn service(app: &str) -> Value {
    json!({"spec": {"selector": {"app": app}, "ports": [{"name": "web", "port": 80}]}})
}

pub fn labelled(body: Value, key: &str, value: &str) -> Value {
    merged(body, json!({"metadata": {"labels": {key: value}}}))
}

pub fn annotated(body: Value, key: &str, value: &str) -> Value {
    merged(body, json!({"metadata": {"annotations": {key: value}}}))
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["annotations"][key])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn controlled_by(body: Value, owner: &Value) -> Value {
    let mut body = owned_by(body, owner);
    body["metadata"]["ownerReferences"][0]["controller"] = true.into();
    body
}

pub fn owned_by(body: Value, owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": uid(owner),
    });
    merged(body, json!({"metadata": {"ownerReferences": [reference]}}))
}

pub fn binding(role_kind: &str, role: &str, subjects: Value) -> Value {
    json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role}, "subjects": subjects})
}

pub fn account(namespace: &str, name: &str) -> Value {
    json!({"kind": "ServiceAccount", "namespace": namespace, "name": name})
}

pub fn crd_version(name: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({"name": name, "served": true, "storage": true, "schema": schema})
}

pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

impl Scene {
    /// Defines `kind`, given as `group/version/Kind`, with `changes` to the usual spec. The CRD is
    /// later removed, and so is any copy of it on the destination.
    pub fn define(&self, place: &Place, kind: &str, changes: Value) -> String {
        let [group, version, bare] = kind.split('/').collect::<Vec<_>>()[..] else { panic!("{kind}") };
        let plural = plural(bare);
        let spec = json!({
            "group": group, "scope": "Namespaced", "names": {"kind": bare, "plural": plural}, "versions": [crd_version(version)],
        });
        let (cluster, name) = (place.side.cluster(), format!("{plural}.{group}"));
        self.discard_later(&cluster, CRD, &name);
        self.discard_later(&DST.cluster(), CRD, &name);
        cluster.delete(CRD, &name);
        cluster.create(CRD, &name, json!({"spec": merged(spec, changes)}));
        let is_established = |entry: &Value| entry["type"] == "Established" && entry["status"] == "True";
        cluster.wait(CRD, &name, |crd| items(&crd["status"]["conditions"]).iter().any(is_established));
        name
    }

    /// A volume of 1Gi in a class named after this scene, with these fields in its spec.
    pub fn static_volume(&self, place: &Place, fields: Value) {
        let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": self.name});
        self.create_outside(
            &place.side.cluster(),
            "PersistentVolume",
            &self.name,
            json!({"spec": merged(spec, fields)}),
        );
    }

    /// The claim `data`, bound to such a volume.
    pub fn static_claim(&self, place: &Place, volume: Value, fields: Value) {
        self.static_volume(place, volume);
        place.create(
            CLAIM,
            "data",
            merged(claim(), json!({"spec": merged(fields, json!({"storageClassName": self.name}))})),
        );
        place.volume("data");
    }

    /// Has admission refuse writes of a resource in one namespace, unless `allowed`. Both that and
    /// `message` are CEL. It takes a moment to apply.
    pub fn forbid(&self, place: &Place, resource: &str, allowed: &str, message: &str) {
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]});
        let within = json!({"matchLabels": {"kubernetes.io/metadata.name": place.namespace}});
        let check = json!({"expression": allowed, "messageExpression": message});
        let policy = json!({"matchConstraints": {"resourceRules": [rule], "namespaceSelector": within}, "validations": [check]});
        let (cluster, binding) =
            (place.side.cluster(), json!({"policyName": self.name, "validationActions": ["Deny"]}));
        self.create_outside(&cluster, "ValidatingAdmissionPolicy", &self.name, json!({"spec": policy}));
        self.create_outside(
            &cluster,
            "ValidatingAdmissionPolicyBinding",
            &self.name,
            json!({"spec": binding}),
        );
    }

    /// A ResourceTransformation that patches every object of a kind, and the spec that uses it.
    pub fn transform(&self, resource: &str, patch: Value) -> Value {
        let paths = json!([{"operation": "jsonpatch", "value": patch.to_string()}]);
        let body = json!({"specs": {"transformSpecs": [{"resource": resource, "paths": paths}]}});
        self.src.create("ResourceTransformation", "change", body);
        json!({"transformSpecs": ["change"]})
    }

    /// The ConfigMaps `map-0` and onwards, at the source.
    pub fn maps(&self, count: usize) {
        (0..count).for_each(|index| drop(self.src.create("ConfigMap", &format!("map-{index}"), data("1"))));
    }

    /// A kind in an API group of this scene's own.
    pub fn kind(&self, name: &str) -> String {
        format!("{}.test/v1/{name}", self.name)
    }
}
