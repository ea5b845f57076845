//! Which kinds and objects move.

use super::clean::is_account_secret;
pub use super::finished::is_finished;
use super::scope::is_job;
use super::{pods, safeguard};
use crate::api::{Kind, MigrationSpec, Object, keys};

/// Groups that describe a cluster, or Drover, and not an application.
const STAYING_GROUPS: [&str; 15] = [
    "authentication.k8s.io",
    "authorization.k8s.io",
    "autopilot.libopenstorage.org",
    "coordination.k8s.io",
    "core.libopenstorage.org",
    "events.k8s.io",
    "groupsnapshot.storage.k8s.io",
    "kdmp.portworx.com",
    "metrics.k8s.io",
    "snapshot.storage.k8s.io",
    "stork.libopenstorage.org",
    "volumesnapshot.external-storage.k8s.io",
    // Other views of the RBAC objects.
    "authorization.openshift.io",
    "custom.metrics.k8s.io",
    "external.metrics.k8s.io",
];

const STAYING_KINDS: [(&str, &str); 13] = [
    ("", "Event"),
    ("apps", "ControllerRevision"),
    ("cdi.kubevirt.io", "DataVolume"),
    ("certificates.k8s.io", "PodCertificateRequest"),
    ("cilium.io", "CiliumEndpoint"),
    ("extensions", "Ingress"),
    ("image.openshift.io", "ImageStreamTag"),
    ("image.openshift.io", "ImageTag"),
    ("kubevirt.io", "VirtualMachineInstance"),
    ("kubevirt.io", "VirtualMachineInstanceMigration"),
    ("storage.k8s.io", "CSIStorageCapacity"),
    ("wgpolicyk8s.io", "PolicyReport"),
    ("reports.kyverno.io", "EphemeralReport"),
];

const BUILT_IN_ACCOUNTS: [&str; 3] = ["default", "builder", "deployer"];

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Move,
    /// Part of the application, but left behind. It is counted and named.
    Skip(&'static str),
    /// The same, for a Job or Pod that has run to its end.
    Finished,
    /// Not part of the application, or not asked for.
    Ignore,
}

pub fn wants_group(group: &str) -> bool {
    !STAYING_GROUPS.contains(&group)
}

pub fn wants_kind(kind: &Kind, spec: &MigrationSpec) -> bool {
    let is_excluded = spec
        .exclude_resource_types
        .iter()
        .any(|name| [&kind.name, &kind.plural].iter().any(|known| name.eq_ignore_ascii_case(known)));
    let is_included = spec.includes_resources() || kind.is(&Kind::CLAIM);
    is_included && !is_excluded && wants_group(&kind.group) && !STAYING_KINDS.contains(&kind.id())
}

pub fn verdict(kind: &Kind, object: &Object, spec: &MigrationSpec) -> Verdict {
    if is_generated(kind, object) || !matches_labels(object, spec) {
        return Verdict::Ignore;
    }
    match reason_to_skip(kind, object, spec) {
        Some(reason) => Verdict::Skip(reason),
        None if is_finished(kind, object) => Verdict::Finished,
        None => Verdict::Move,
    }
}

/// Tells the workloads that a spec's selectors choose, and the users of those `claims` that they do.
pub fn chosen_by<'a>(
    spec: &'a MigrationSpec,
    claims: impl Iterator<Item = &'a Object>,
) -> impl Fn(&Object) -> bool {
    let claims: Vec<_> = claims.filter(|claim| matches_labels(claim, spec)).collect();
    move |workload| {
        matches_labels(workload, spec) || claims.iter().any(|claim| pods::uses_claim(workload, claim.name()))
    }
}

pub fn opts_out(object: &Object) -> bool {
    keys::is_true(object.annotation(keys::SKIP_RESOURCE).or(object.annotation(keys::SKIP_RESOURCE_OLD)))
}

/// Whether an owner that moves will make this object again by itself.
pub fn is_rebuilt_by_owner(kind: &Kind, object: &Object, spec: &MigrationSpec) -> bool {
    let is_rebuilt = matches!(
        kind.id(),
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet")
            | ("apps.openshift.io", "DeploymentConfig")
            | ("batch", "Job" | "CronJob")
            | ("", "Service" | "ServiceAccount" | "Pod")
            | ("rbac.authorization.k8s.io", "Role" | "RoleBinding")
    );
    is_rebuilt
        && !spec.ignore_owner_references_check
        && !keys::is_true(object.annotation(keys::SKIP_OWNER_CHECK))
}

/// Whether a workload controller keeps making this object from a template of its own.
pub fn is_replica(kind: &Kind, object: &Object) -> bool {
    let owners = object.owners();
    let owned_by = |name: &str| owners.iter().any(|owner| owner.kind == name);
    match kind.id() {
        ("", "PersistentVolumeClaim") => false,
        _ if is_wrapped(object) => true,
        ("", "Pod") => owners.iter().any(|owner| owner.controller == Some(true)),
        ("", "ReplicationController") => owned_by("DeploymentConfig"),
        ("apps", "ReplicaSet") => owned_by("Deployment") || owned_by("Rollout"),
        ("batch", "Job") => owned_by("CronJob"),
        _ => false,
    }
}

/// Whether this is Drover's daemon, or a workload that runs it.
pub fn is_drovers(object: &Object) -> bool {
    ["/metadata/labels", "/spec/template/metadata/labels"].map(|at| object.at(at)).iter().any(|labels| {
        labels["app.kubernetes.io/name"] == "drover" && labels["app.kubernetes.io/component"] == "daemon"
    })
}

pub fn is_wrapped(object: &Object) -> bool {
    object.label(keys::WRAPPER).is_some()
        && object.owners().iter().any(|owner| owner.kind == Kind::APP_WRAPPER.name)
}

fn matches_labels(object: &Object, spec: &MigrationSpec) -> bool {
    let has = |(key, value): (&String, &String)| object.label(key) == Some(value);
    spec.selectors.iter().all(has) && !spec.exclude_selectors.iter().any(has)
}

pub fn is_generated(kind: &Kind, object: &Object) -> bool {
    let name = object.name();
    // Of Drover's CRDs, only that of AppWrappers is ever asked for.
    if (object.label(keys::COMPONENT).is_some() && !kind.is(&Kind::CRD)) || is_replica(kind, object) {
        return true;
    }
    if object.owners().iter().any(|owner| owner.kind == "Pod") && !kind.is(&Kind::CLAIM) {
        return !keys::is_true(object.annotation(keys::SKIP_OWNER_CHECK));
    }
    let is_the_api_server = name == "kubernetes" && object.namespace() == Some("default");
    match kind.id() {
        ("", "Service") => is_the_api_server,
        ("", "Endpoints") => is_the_api_server || are_generated_endpoints(object),
        ("discovery.k8s.io", "EndpointSlice") => {
            let manager = object.label("endpointslice.kubernetes.io/managed-by").unwrap_or_default();
            is_the_api_server || manager.ends_with("-controller.k8s.io")
        }
        ("", "ConfigMap") => {
            matches!(name, "kube-root-ca.crt" | "openshift-service-ca.crt" | "istio-ca-root-cert")
        }
        ("", "ResourceQuota") => name == "gke-resource-quotas",
        ("", "Secret") => BUILT_IN_ACCOUNTS.iter().any(|account| is_account_secret(account, name)),
        ("", "ServiceAccount") => BUILT_IN_ACCOUNTS.contains(&name) && !is_customised(object),
        ("", "Pod") => object.annotation("kubernetes.io/config.mirror").is_some(),
        ("rbac.authorization.k8s.io", _) => {
            let is_system = name.starts_with("system:") && !name.starts_with("system:openshift:scc");
            is_system || object.label("kubernetes.io/bootstrapping") == Some("rbac-defaults")
        }
        _ => false,
    }
}

fn is_customised(account: &Object) -> bool {
    let is_own = |secret: &serde_json::Value| {
        !is_account_secret(account.name(), secret["name"].as_str().unwrap_or(""))
    };
    account.items("/imagePullSecrets").iter().any(is_own)
        || !account.at("/automountServiceAccountToken").is_null()
        || account.entries("/metadata/annotations").any(|(key, _)| !key.starts_with("openshift.io/"))
}

fn are_generated_endpoints(endpoints: &Object) -> bool {
    let addresses = endpoints
        .items("/subsets")
        .iter()
        .flat_map(|subset| [&subset["addresses"], &subset["notReadyAddresses"]]);
    let is_generated =
        addresses.filter_map(|list| list.as_array()).flatten().any(|address| !address["targetRef"].is_null())
            || endpoints.label("endpoints.kubernetes.io/managed-by") == Some("endpoint-controller")
            || endpoints.annotation("control-plane.alpha.kubernetes.io/leader").is_some();
    is_generated && endpoints.annotation(keys::INCLUDE_RESOURCE).is_none()
}

fn reason_to_skip(kind: &Kind, object: &Object, spec: &MigrationSpec) -> Option<&'static str> {
    if opts_out(object) {
        return Some("annotated skip-resource");
    }
    if is_drovers(object) {
        return Some("it runs Drover's own daemon");
    }
    if object.is_terminating() {
        return Some("being deleted at the source");
    }
    match kind.id() {
        ("batch", "Job") if !spec.include_optional_resource_types.iter().any(|name| is_job(name)) => {
            Some("Jobs move only when spec.includeOptionalResourceTypes names them")
        }
        ("networking.k8s.io", "NetworkPolicy")
            if names_addresses(object) && !spec.include_network_policy_with_cidr =>
        {
            Some(
                "names address ranges, which may differ on the destination; set spec.includeNetworkPolicyWithCIDR to move it",
            )
        }
        ("", "PersistentVolumeClaim") if safeguard::is_ephemeral(object) => {
            Some("an ephemeral volume, which ends with its pod")
        }
        _ => None,
    }
}

fn names_addresses(policy: &Object) -> bool {
    let inbound = policy.items("/spec/ingress").iter().map(|rule| &rule["from"]);
    let outbound = policy.items("/spec/egress").iter().map(|rule| &rule["to"]);
    inbound
        .chain(outbound)
        .filter_map(|peers| peers.as_array())
        .flatten()
        .any(|peer| !peer["ipBlock"]["cidr"].is_null())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_newer_skip_annotation_wins() {
        let with = |annotations| opts_out(&json!({"metadata": {"annotations": annotations}}).into());
        assert!(with(json!({keys::SKIP_RESOURCE_OLD: "T"})));
        assert!(!with(json!({keys::SKIP_RESOURCE_OLD: "true", keys::SKIP_RESOURCE: "no"})));
    }

    #[test]
    fn selectors_need_all_and_exclusions_any() {
        let spec = serde_json::from_value(
            json!({"selectors": {"a": "1", "b": "1"}, "excludeSelectors": {"c": "1", "d": "1"}}),
        );
        let spec = spec.unwrap();
        let of = |labels| verdict(&Kind::SECRET, &json!({"metadata": {"labels": labels}}).into(), &spec);
        assert_eq!(of(json!({"a": "1", "b": "1", "c": "2"})), Verdict::Move);
        assert_eq!(of(json!({"a": "1"})), Verdict::Ignore);
        assert_eq!(of(json!({"a": "1", "b": "1", "d": "1"})), Verdict::Ignore);
    }
}
