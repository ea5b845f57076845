//! Cluster domains. A domain is a cluster. Field comments become the CRDs' descriptions.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Object, State};

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stork.libopenstorage.org",
    version = "v1alpha1",
    kind = "ClusterDomainsStatus",
    plural = "clusterdomainsstatuses",
    shortname = "cds",
    status = "Domains",
    printcolumn(name = "Local", type_ = "string", json_path = ".status.localDomain"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    doc = "This cluster and those that it is paired with, and which of them are active."
)]
#[serde(rename_all = "camelCase", default)]
pub struct NoFields {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Domains {
    pub local_domain: String,
    pub cluster_domain_infos: Vec<Domain>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Domain {
    pub name: String,
    pub state: DomainState,
    /// Of the admin namespace's schedules to it.
    pub sync_status: SyncStatus,
    /// The pair in the admin namespace that leads to it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cluster_pair: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum DomainState {
    #[default]
    Active,
    Inactive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum SyncStatus {
    InSync,
    SyncInProgress,
    NotInSync,
    #[default]
    #[serde(rename = "SyncStatusUnknown")]
    Unknown,
}

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stork.libopenstorage.org",
    version = "v1alpha1",
    kind = "ClusterDomainUpdate",
    shortname = "cdu",
    status = "UpdateStatus",
    printcolumn(name = "Domain", type_ = "string", json_path = ".spec.clusterdomain"),
    printcolumn(name = "Active", type_ = "boolean", json_path = ".spec.active"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    doc = "Activates or deactivates a cluster domain, once."
)]
#[serde(rename_all = "camelCase", default)]
pub struct DomainUpdateSpec {
    /// A domain's name, or that of a pair in the admin namespace.
    pub clusterdomain: String,
    /// While a domain is inactive, its migrations fail and its schedules suspend.
    pub active: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UpdateStatus {
    pub status: State,
    pub reason: String,
}

impl Domains {
    pub const WHY_INACTIVE: &str =
        "this cluster's domain is inactive; activate it with a ClusterDomainUpdate";

    pub fn of(object: &Object) -> Self {
        object.parse("status").unwrap_or_default()
    }

    pub fn local_state(&self) -> DomainState {
        let local = self.cluster_domain_infos.iter().find(|domain| domain.name == self.local_domain);
        local.map(|domain| domain.state).unwrap_or_default()
    }
}
