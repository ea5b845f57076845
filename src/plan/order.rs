//! The order in which objects are applied. Within a wave there is none.

use super::clean::is_token;
use crate::api::{Kind, Object};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wave {
    Definitions,
    /// What pods and operators read when they start. An operator that finds its generated
    /// password missing makes a new one, so these go before their owners and are linked later.
    Foundations,
    /// Refused or deleted unless their role or account exists.
    Grants,
    Workloads,
    /// A quota goes last because the source's objects may already exceed it.
    Policies,
    /// Last, since a webhook can refuse everything else.
    Webhooks,
}

pub fn wave(kind: &Kind, object: &Object) -> Wave {
    match kind.id() {
        ("apiextensions.k8s.io", _) => Wave::Definitions,
        ("", "Secret") if is_token(object) => Wave::Grants,
        ("rbac.authorization.k8s.io", "RoleBinding" | "ClusterRoleBinding") => Wave::Grants,
        ("", "Endpoints") | ("discovery.k8s.io", _) => Wave::Grants,
        ("", "ResourceQuota") | ("autoscaling" | "policy" | "keda.sh", _) => Wave::Policies,
        ("", "Pod" | "ReplicationController") => Wave::Workloads,
        ("" | "rbac.authorization.k8s.io" | "scheduling.k8s.io" | "storage.k8s.io", _) => Wave::Foundations,
        ("networking.k8s.io", "NetworkPolicy") => Wave::Foundations,
        _ if kind.is_webhook() => Wave::Webhooks,
        _ => Wave::Workloads,
    }
}
