//! Which claims pods and workloads use.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::finished::is_finished;
use super::hold;
use crate::api::{Kind, Object, keys};

/// Where a Pod or a workload has its pod's `metadata` and `spec`, as a JSON pointer.
pub fn template_pointer(object: &Object) -> Option<&'static str> {
    let places = ["", "/spec/template", "/spec/jobTemplate/spec/template"];
    places.into_iter().find(|place| object.at(place)["spec"]["containers"].is_array())
}

pub fn template(object: &Object) -> Option<&Value> {
    template_pointer(object).map(|place| object.at(place))
}

/// The pod spec of a Pod or a workload, or null.
pub fn pod_spec(object: &Object) -> &Value {
    template(object).map_or(&Value::Null, |template| &template["spec"])
}

/// A pod as the workload would make it for one replica. `None` if it has no template.
pub fn sample(workload: &Object, ordinal: u64) -> Option<Object> {
    let template = template(workload)?;
    let (labels, annotations) = (&template["metadata"]["labels"], &template["metadata"]["annotations"]);
    let metadata = json!({"generateName": "drover-plan-", "labels": labels, "annotations": annotations});
    let mut pod = Object::from(json!({"metadata": metadata, "spec": template["spec"]}));
    pod.set_kind(&Kind::POD);
    let stamped = workload.items("/spec/volumeClaimTemplates").iter().map(|claim| &claim["metadata"]["name"]);
    let stamped: Vec<_> = stamped.collect();
    pod.retain_items("/spec/volumes", |volume| !stamped.contains(&&volume["name"]));
    let claims = stamped.iter().map(|name| {
        let claim = format!("{}-{}-{ordinal}", name.as_str().unwrap_or_default(), workload.name());
        json!({"name": name, "persistentVolumeClaim": {"claimName": claim}})
    });
    pod.set("/spec/volumes", pod.items("/spec/volumes").iter().cloned().chain(claims).collect::<Value>());
    Some(pod)
}

/// Whether a Pod, a held Pod or the pods of a workload mount this claim.
pub fn uses_claim(object: &Object, claim: &str) -> bool {
    let mounts = |object: &Object| {
        let mut volumes = pod_spec(object)["volumes"].as_array().into_iter().flatten();
        volumes.any(|volume| volume["persistentVolumeClaim"]["claimName"] == claim)
    };
    mounts(object)
        || ordinal_of(object, claim).is_some()
        || hold::peek(object).is_some_and(|held| mounts(&held))
}

pub fn has_a_claim(object: &Object) -> bool {
    let mut volumes = pod_spec(object)["volumes"].as_array().into_iter().flatten();
    volumes.any(|volume| volume["persistentVolumeClaim"].is_object())
        || !object.items("/spec/volumeClaimTemplates").is_empty()
}

/// As [`uses_claim`], unless each mount of it is read-only.
pub fn writes_claim(object: &Object, claim: &str) -> bool {
    let mut volumes = pod_spec(object)["volumes"].as_array().into_iter().flatten();
    let writes = |volume: &Value| {
        let source = &volume["persistentVolumeClaim"];
        source["claimName"] == claim && source["readOnly"] != true && is_mounted_to_write(object, volume)
    };
    volumes.any(writes) || ordinal_of(object, claim).is_some()
}

/// The names of the volumes through which a workload can write to its node's files.
pub fn writable_host_paths(workload: &Object) -> Vec<&str> {
    let holds_files =
        |path: &Value| path.is_object() && path["type"] != "Socket" && path["type"] != "CharDevice";
    writable_volumes(workload, |volume| holds_files(&volume["hostPath"]))
}

/// The names of the volumes through which a workload can write to a share or a disk that no claim stands for.
pub fn writable_inline_storage(workload: &Object) -> Vec<&str> {
    const OTHERS: [&str; 11] = [
        "configMap",
        "downwardAPI",
        "emptyDir",
        "ephemeral",
        "gitRepo",
        "hostPath",
        "image",
        "name",
        "persistentVolumeClaim",
        "projected",
        "secret",
    ];
    let is_storage = |volume: &Value| {
        let mut sources = volume.as_object().into_iter().flatten();
        sources.any(|(kind, source)| !OTHERS.contains(&&**kind) && source["readOnly"] != true)
    };
    writable_volumes(workload, is_storage)
}

fn writable_volumes(workload: &Object, is_one: impl Fn(&Value) -> bool) -> Vec<&str> {
    let volumes = pod_spec(workload)["volumes"].as_array().into_iter().flatten();
    let writable = volumes.filter(|volume| is_one(volume) && is_mounted_to_write(workload, volume));
    writable.filter_map(|volume| volume["name"].as_str()).collect()
}

fn is_mounted_to_write(workload: &Object, volume: &Value) -> bool {
    fn lists<'a>(parent: &'a Value, names: [&'a str; 2]) -> impl Iterator<Item = &'a Value> {
        names.into_iter().filter_map(|name| parent[name].as_array()).flatten()
    }
    let containers = lists(pod_spec(workload), ["containers", "initContainers"]);
    let mut mounts = containers.flat_map(|container| lists(container, ["volumeMounts", "volumeDevices"]));
    mounts.any(|mount| mount["name"] == volume["name"] && mount["readOnly"] != true)
}

/// The containers that have kept a claim mounted since they began. No crash or restore spares them.
pub fn mount_of(claim: &str, pods: &[Object]) -> String {
    let holders = pods.iter().filter(|pod| holds_claim(pod, claim));
    let running = holders
        .flat_map(|pod| pod.items("/status/containerStatuses"))
        .filter(|one| one["state"]["running"].is_object());
    running.filter_map(|status| status["containerID"].as_str()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// The replica of a StatefulSet for which one of its templates makes this claim.
pub fn ordinal_of(set: &Object, claim: &str) -> Option<u64> {
    set.items("/spec/volumeClaimTemplates").iter().find_map(|template| ordinal_in(set, template, claim))
}

/// The same, for one of its templates.
pub fn ordinal_in(set: &Object, template: &Value, claim: &str) -> Option<u64> {
    let prefix = format!("{}-{}-", template["metadata"]["name"].as_str().unwrap_or_default(), set.name());
    claim.strip_prefix(&prefix)?.parse().ok()
}

/// The ConfigMaps and Secrets without which a workload's pods cannot start.
pub fn required_objects(workload: &Object) -> BTreeSet<(Kind, String)> {
    let mut found = BTreeSet::new();
    Object::from(pod_spec(workload).clone()).visit_maps(&mut |map| {
        for (field, reference) in map.iter().filter(|(_, reference)| reference["optional"] != true) {
            let kind = match field.as_str() {
                "configMap" | "configMapRef" | "configMapKeyRef" => Kind::CONFIG_MAP,
                "secret" | "secretRef" | "secretKeyRef" => Kind::SECRET,
                _ => continue,
            };
            let name = reference["name"].as_str().or(reference["secretName"].as_str());
            found.extend(name.map(|name| (kind, name.to_owned())));
        }
    });
    found
}

/// Whether this pod, other than a mover, has or may come to have the claim mounted. One that is
/// being deleted still counts: it can write until it has gone.
pub fn holds_claim(pod: &Object, claim: &str) -> bool {
    pod.label(keys::MOVER).is_none() && !is_finished(&Kind::POD, pod) && uses_claim(pod, claim)
}

/// With no grace period a deletion is a forced one, which does not wait for the kubelet.
pub fn vanishes_before_it_stops(pod: &Object) -> bool {
    pod.at("/spec/terminationGracePeriodSeconds") == 0
}

/// Whether deleting an object of this kind with all its dependents can take no claim with it.
pub fn owns_only_pods(kind: &Kind) -> bool {
    matches!(
        kind.id(),
        ("apps", "Deployment" | "ReplicaSet" | "DaemonSet")
            | ("batch", _)
            | ("", "Service" | "ReplicationController" | "ConfigMap" | "Secret" | "PersistentVolumeClaim")
    )
}

/// Whether two PersistentVolumes, of any two clusters, name the same disk or export.
pub fn are_one_disk(one: &Object, other: &Object) -> bool {
    let agree = |field: &&str| !one.at(field).is_null() && one.at(field) == other.at(field);
    [["/spec/csi/driver", "/spec/csi/volumeHandle"], ["/spec/nfs/server", "/spec/nfs/path"]]
        .iter()
        .any(|fields| fields.iter().all(agree))
}

/// Why a volume cannot be reached from another cluster, if it cannot.
pub fn node_local_reason(volume: &Object) -> Option<&'static str> {
    let terms = volume.items("/spec/nodeAffinity/required/nodeSelectorTerms").iter();
    let mut keys = terms
        .filter_map(|term| term["matchExpressions"].as_array())
        .flatten()
        .filter_map(|rule| rule["key"].as_str());
    if !volume.at("/spec/hostPath").is_null() || !volume.at("/spec/local").is_null() {
        Some("a directory or disk of one node")
    } else if keys.any(|key| ["/hostname", "/node", "/nodename"].iter().any(|suffix| key.ends_with(suffix))) {
        Some("tied to one node")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stateful_set_uses_the_claims_of_its_templates_alone() {
        let set = Object::from(
            json!({"metadata": {"name": "db"}, "spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}}),
        );
        assert!(uses_claim(&set, "data-db-12"));
        assert!(!uses_claim(&set, "data-db-old-0") && !uses_claim(&set, "data"));
    }
}
