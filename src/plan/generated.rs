//! The evidence that a cluster, or a controller, made an object and will make it again.

use super::clean::is_token;
use super::managers::{manager, owners_of};
use crate::api::{Kind, Object, Owner, keys};

/// Names that a controller keeps for itself in every namespace, and overwrites.
const RESERVED: [(&str, &str); 7] = [
    ("ConfigMap", "kube-root-ca.crt"),
    ("ConfigMap", "openshift-service-ca.crt"),
    ("ConfigMap", "istio-ca-root-cert"),
    ("ResourceQuota", "gke-resource-quotas"),
    ("RoleBinding", "system:deployers"),
    ("RoleBinding", "system:image-builders"),
    ("RoleBinding", "system:image-pullers"),
];

/// Either says which account OpenShift made a pull secret for.
const PULL_SECRET_ACCOUNTS: [&str; 2] =
    ["kubernetes.io/service-account.name", "openshift.io/internal-registry-auth-token.service-account"];

pub const BY_THE_CLUSTER: &str = "the destination makes its own";

/// Why it need not move, if it is generated.
pub fn reason(kind: &Kind, object: &Object) -> Option<&'static str> {
    // Of Drover's CRDs, only that of AppWrappers is ever asked for.
    if object.label(keys::COMPONENT).is_some() && !kind.is(&Kind::CRD) {
        Some("it is Drover's own")
    } else if is_replica(kind, object) {
        Some("its controller makes it from a template")
    } else {
        is_the_clusters(kind, object).then_some(BY_THE_CLUSTER)
    }
}

/// Whether a workload controller keeps making this object from a template of its own.
pub fn is_replica(kind: &Kind, object: &Object) -> bool {
    let controller = object.owners().into_iter().find(|owner| owner.controller == Some(true));
    let is_by =
        |makers: &[&str]| controller.as_ref().is_some_and(|owner| makers.contains(&owner.kind.as_str()));
    match kind.id() {
        ("", "PersistentVolumeClaim") => false,
        _ if is_wrapped(object) => true,
        ("", "Pod") => {
            is_by(&["ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "Node"])
                || controller.as_ref().is_some_and(is_an_operators)
        }
        ("", "ReplicationController") => is_by(&["DeploymentConfig"]),
        ("apps", "ReplicaSet") => is_by(&["Deployment", "Rollout"]),
        ("batch", "Job") => is_by(&["CronJob"]),
        _ => false,
    }
}

pub fn is_wrapped(object: &Object) -> bool {
    object.label(keys::WRAPPER).is_some()
        && object.owners().iter().any(|owner| owner.kind == Kind::APP_WRAPPER.name)
}

/// Whether it is a custom resource that controls the object. No built-in kind makes more than its replicas.
pub fn is_an_operators(owner: &Owner) -> bool {
    let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
    owner.controller == Some(true) && is_custom(group)
}

/// Whether an API group is not Kubernetes' own, as far as a namespace's objects go.
pub fn is_custom(group: &str) -> bool {
    group.contains('.')
        && !["networking.k8s.io", "rbac.authorization.k8s.io", "discovery.k8s.io"].contains(&group)
}

/// Whether a cluster made this Secret for an account by itself, as they did before Kubernetes 1.24.
pub fn is_a_legacy_token(secret: &Object) -> bool {
    is_token(secret)
        && (owners_of(secret, "/type").any(|entry| manager(entry) == "kube-controller-manager")
            || secret.annotation("kubernetes.io/created-by") == Some("openshift.io/create-dockercfg-secrets"))
}

/// Whether it is the account that every namespace has, as the cluster made it. Generated Secrets must have been
/// taken off its lists.
pub fn is_an_untouched_default(account: &Object) -> bool {
    let is_authored = |key: &String| !key.starts_with("openshift.io/") && !keys::is_a_migrators(key);
    let has_keys = |section: &str| account.entries(section).any(|(key, _)| is_authored(key));
    account.name() == "default"
        && ["/secrets", "/imagePullSecrets", "/automountServiceAccountToken"]
            .iter()
            .all(|at| account.at(at).is_null())
        && !has_keys("/metadata/annotations")
        && !has_keys("/metadata/labels")
}

fn is_the_clusters(kind: &Kind, object: &Object) -> bool {
    let name = object.name();
    let is_the_api_server = name == "kubernetes" && object.namespace() == Some("default");
    match kind.id() {
        ("" | "rbac.authorization.k8s.io", kind) if RESERVED.contains(&(kind, name)) => true,
        ("", "Service") => is_the_api_server,
        ("", "Endpoints") => is_the_api_server || are_generated_endpoints(object),
        ("discovery.k8s.io", "EndpointSlice") => {
            let manager = object.label("endpointslice.kubernetes.io/managed-by").unwrap_or_default();
            is_the_api_server || manager.ends_with("-controller.k8s.io")
        }
        ("", "Secret") => {
            object.text("/type") == "kubernetes.io/dockercfg"
                && PULL_SECRET_ACCOUNTS.iter().any(|key| object.annotation(key).is_some())
        }
        ("", "Pod") => object.annotation("kubernetes.io/config.mirror").is_some(),
        ("rbac.authorization.k8s.io", _) => {
            let is_reconciled = object.annotation("rbac.authorization.kubernetes.io/autoupdate").is_some();
            is_reconciled && name.starts_with("system:") && !name.starts_with("system:openshift:scc")
                || object.label("kubernetes.io/bootstrapping") == Some("rbac-defaults")
        }
        _ => false,
    }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn openshifts_pull_secret_is_known_by_its_type_and_account_and_not_by_its_name() {
        let secret = |annotations| {
            let body = json!({"type": "kubernetes.io/dockercfg", "metadata": {"annotations": annotations}});
            Object::new(&Kind::SECRET.at("shop", "app-dockercfg-x2v7k"), body)
        };
        for key in PULL_SECRET_ACCOUNTS {
            assert_eq!(reason(&Kind::SECRET, &secret(json!({key: "app"}))), Some(BY_THE_CLUSTER));
        }
        assert_eq!(reason(&Kind::SECRET, &secret(json!({}))), None);
    }
}
