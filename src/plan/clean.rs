//! Removes what the source cluster added to an object, leaving what its author meant.

use serde_json::{Value, json};

use super::diversion;
use crate::api::{
    CLAIM_CAPACITY, CLAIM_SIZE, Kind, MigrationSpec, Object, RECLAIM_POLICY, WrapperStatus, keys,
};

/// A server adds these, and which of them depends on its version.
pub const JOB_LABELS: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];
pub const LEGACY_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

const GENERATED_ANNOTATIONS: [&str; 19] = [
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "batch.kubernetes.io/job-tracking",
    "cni.projectcalico.org/",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "endpoints.kubernetes.io/",
    "k8s.ovn.org/pod-networks",
    "k8s.v1.cni.cncf.io/network-status",
    "k8s.v1.cni.cncf.io/networks-status",
    "kubernetes.io/service-account.uid",
    "openshift.io/host.generated",
    "pv.kubernetes.io/bind-completed",
    keys::BOUND_BY_CONTROLLER,
    "volume.beta.kubernetes.io/storage-provisioner",
    keys::NODE_EXPANSION_NOT_REQUIRED,
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/storage-resizer",
];

pub fn is_generated_annotation(key: &str) -> bool {
    GENERATED_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix))
}

/// What an earlier migration said about the object, as opposed to how it parked it.
fn is_stamp(key: &str) -> bool {
    let storks = [
        keys::MIGRATED,
        keys::MIGRATION_NAME,
        keys::MIGRATION_NAMESPACE,
        keys::MIGRATION_TIME,
        keys::RESOURCE_HASH,
    ];
    let carried = [
        keys::PARKED,
        keys::PIN_NODE_PORTS,
        keys::HELD_POD,
        keys::HELD,
        keys::FINISHED,
        keys::FINISHED_ITEMS,
        keys::INDEPENDENT_FILES,
    ];
    storks.contains(&key) || (key.starts_with(keys::DROVER_PREFIX) && !carried.contains(&key))
}

/// Leaves the status alone: some registered kinds keep theirs.
pub fn clean(kind: &Kind, object: &mut Object, spec: &MigrationSpec) {
    if kind.is(&Kind::SERVICE) {
        diversion::restore(object);
    }
    // Only these annotations tell the cluster's choice from the author's.
    if kind.is(&Kind::CLAIM)
        && object.annotation(keys::BOUND_BY_CONTROLLER).is_some()
        && spec.includes_volumes()
    {
        object.remove("/spec/volumeName");
    }
    if kind.id() == ("route.openshift.io", "Route")
        && object.annotation("openshift.io/host.generated") == Some("true")
    {
        object.remove("/spec/host");
    }
    object.retain_keys("/metadata", |key| matches!(key, "name" | "namespace" | "labels" | "annotations"));
    object.retain_keys("/metadata/annotations", |key| !is_generated_annotation(key) && !is_stamp(key));
    object.retain_keys("/metadata/labels", |key| {
        !is_stamp(key) && !key.starts_with("kubernetes.io/legacy-token-")
    });
    match kind.id() {
        ("", "Namespace") => {
            object.remove("/spec");
            object.retain_keys("/metadata/labels", |key| key != "kubernetes.io/metadata.name");
        }
        ("", "Service") => service(object, spec),
        // The destination issues its own token and certificate authority.
        ("", "Secret") if is_token(object) => drop(object.remove("/data")),
        ("", "PersistentVolumeClaim") => claim(object, spec),
        ("", "PersistentVolume") => volume(object),
        ("", "Pod") => pod(object),
        ("batch", "Job") if object.at("/spec/manualSelector") != true => {
            object.remove("/spec/selector");
            for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
                object.retain_keys(labels, |key| !JOB_LABELS.contains(&key));
            }
        }
        ("rbac.authorization.k8s.io", "ClusterRole") if !object.at("/aggregationRule").is_null() => {
            object.remove("/rules");
        }
        // The destination has a default of its own, or none, for a reason.
        ("scheduling.k8s.io", "PriorityClass") => drop(object.remove("/globalDefault")),
        ("storage.k8s.io", "StorageClass") => {
            object
                .retain_keys("/metadata/annotations", |key| !key.ends_with("kubernetes.io/is-default-class"));
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition(object),
        ("workload.codeflare.dev", "AppWrapper") => wrapper(object),
        // Its disks arrive as claims, which the templates would import afresh.
        ("kubevirt.io", "VirtualMachine") => drop(object.remove("/spec/dataVolumeTemplates")),
        _ => {}
    }
}

pub fn is_token(secret: &Object) -> bool {
    secret.text("/type") == "kubernetes.io/service-account-token"
}

fn service(service: &mut Object, spec: &MigrationSpec) {
    if spec.skip_service_update || service.annotation(keys::SKIP_MODIFY).is_some() {
        return;
    }
    service.remove("/spec/loadBalancerIP");
    service.remove("/spec/ipFamilies");
    if service.text("/spec/clusterIP") != "None" {
        service.remove("/spec/clusterIP");
        service.remove("/spec/clusterIPs");
    }
}

/// A status could only follow the wrapper, by when it might have been dispatched.
fn wrapper(wrapper: &mut Object) {
    let status: WrapperStatus = wrapper.parse("status").unwrap_or_default();
    if status.state.is_final() {
        wrapper.annotate(keys::FINISHED, &status.state.to_string());
    }
    let finished = status.finished_items().collect::<Vec<_>>().join(",");
    if !finished.is_empty() {
        wrapper.annotate(keys::FINISHED_ITEMS, &finished);
    }
}

fn claim(claim: &mut Object, spec: &MigrationSpec) {
    if let Some(class) = claim.annotation(LEGACY_CLASS).map(str::to_owned) {
        claim.remove_annotation(LEGACY_CLASS);
        claim.set("/spec/storageClassName", class);
    }
    if claim.text("/status/phase") != "Bound" {
        claim.remove("/spec/volumeName");
    } else if spec.includes_volumes() {
        // A device is copied whole, however little its claim asked for.
        if claim.text("/spec/volumeMode") == "Block" && claim.bytes(CLAIM_CAPACITY) > claim.bytes(CLAIM_SIZE)
        {
            claim.set(CLAIM_SIZE, claim.at(CLAIM_CAPACITY).clone());
        }
    } else if claim.at("/spec/storageClassName").is_null() {
        // Otherwise the destination would fill in its default class, which the volume lacks.
        claim.set("/spec/storageClassName", "");
    }
}

/// Bound in advance to its claim, so that no other can take it. Either cluster could delete the
/// one disk, so neither may.
fn volume(volume: &mut Object) {
    volume.retain_keys("/spec/claimRef", |key| matches!(key, "apiVersion" | "kind" | "namespace" | "name"));
    if volume.annotation(keys::RECLAIM_POLICY).is_none() {
        let policy = volume.text(RECLAIM_POLICY).to_owned();
        volume.annotate(keys::RECLAIM_POLICY, &policy);
    }
    volume.set(RECLAIM_POLICY, "Retain");
}

/// Removes what scheduling and admission put in, which the destination's will put in again.
fn pod(pod: &mut Object) {
    for field in ["nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers"] {
        pod.remove(&format!("/spec/{field}"));
    }
    let is_authored =
        |volume: &Value| !volume["name"].as_str().unwrap_or_default().starts_with("kube-api-access-");
    pod.retain_items("/spec/volumes", is_authored);
    for list in ["containers", "initContainers"] {
        for index in 0..pod.items(&format!("/spec/{list}")).len() {
            pod.retain_items(&format!("/spec/{list}/{index}/volumeMounts"), is_authored);
        }
    }
}

/// The v1 API refuses `spec.preserveUnknownFields`, and has it on each level of a schema instead.
fn definition(definition: &mut Object) {
    if definition.remove("/spec/preserveUnknownFields") != Some(true.into()) {
        return;
    }
    for version in definition.items_mut("/spec/versions") {
        let schema = version.get("schema").map(|schema| schema["openAPIV3Schema"].clone());
        let mut schema = Object::from(schema.filter(Value::is_object).unwrap_or_else(|| json!({})));
        schema.set("/type", "object");
        let metadata = schema.remove("/properties/metadata");
        schema.visit_maps(&mut |level| {
            if level.get("type") == Some(&"object".into()) && !level.contains_key("additionalProperties") {
                level.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
            }
        });
        schema.set("/properties/metadata", metadata);
        version.insert("schema".into(), json!({"openAPIV3Schema": schema}));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_legacy_definition_keeps_unknown_fields_at_every_level() {
        let typed = json!({"properties": {"spec": {"type": "object"}, "metadata": {"type": "object"}}});
        let versions = json!([{"name": "v1"}, {"name": "v2", "schema": {"openAPIV3Schema": typed}}]);
        let mut crd = Object::from(json!({"spec": {"preserveUnknownFields": true, "versions": versions}}));
        clean(&Kind::CRD, &mut crd, &MigrationSpec::default());
        let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        assert!(crd.at("/spec/preserveUnknownFields").is_null());
        assert_eq!(crd.at("/spec/versions/0/schema/openAPIV3Schema"), &open);
        assert_eq!(
            crd.at("/spec/versions/1/schema/openAPIV3Schema/properties"),
            &json!({"spec": open, "metadata": {"type": "object"}})
        );
    }

    #[test]
    fn a_copied_claim_keeps_what_its_author_wrote_but_a_device_needs_all_its_room() {
        for (mode, size) in [("Filesystem", "1Gi"), ("Block", "2G")] {
            let spec = |size: &str| json!({"volumeMode": mode, "dataSource": {}, "selector": {}, "resources": {"requests": {"storage": size}}});
            let mut claim = Object::from(json!({
                "metadata": {"annotations": {LEGACY_CLASS: "old", keys::BOUND_BY_CONTROLLER: "yes"}},
                "spec": spec("1Gi"),
                "status": {"phase": "Bound", "capacity": {"storage": "2G"}},
            }));
            claim.set("/spec/volumeName", "pv");
            clean(&Kind::CLAIM, &mut claim, &MigrationSpec::default());
            assert_eq!(claim.remove("/spec/storageClassName"), Some("old".into()));
            assert_eq!([claim.at("/spec"), claim.at("/metadata")], [&spec(size), &json!({})]);
        }
    }

    #[test]
    fn a_route_keeps_only_a_host_that_its_author_chose() {
        for (is_generated, host) in [("true", ""), ("false", "shop.example.com")] {
            let annotations = json!({"openshift.io/host.generated": is_generated});
            let mut route =
                json!({"metadata": {"annotations": annotations}, "spec": {"host": "shop.example.com"}})
                    .into();
            clean(
                &Kind::discovered("route.openshift.io", "v1", "Route", "routes"),
                &mut route,
                &Default::default(),
            );
            assert_eq!(route.text("/spec/host"), host);
        }
    }
}
