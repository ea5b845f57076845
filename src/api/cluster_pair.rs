//! How to reach a destination. Field comments become the CRD's descriptions.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use std::collections::BTreeMap;
use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schemas::any_object;

/// A destination cluster and the credentials for it.
#[derive(CustomResource, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stork.libopenstorage.org",
    version = "v1alpha1",
    kind = "ClusterPair",
    namespaced,
    status = "ClusterPairStatus",
    doc = "A destination cluster and the credentials for it.",
    printcolumn(name = "Storage", type_ = "string", json_path = ".status.storageStatus"),
    printcolumn(name = "Scheduler", type_ = "string", json_path = ".status.schedulerStatus"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = 1)
)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterPairSpec {
    /// Credentials as `storkctl generate clusterpair` writes them: clusters, users and contexts
    /// as maps keyed by name. They must be inline. Prefer `kubeconfigSecretRef`.
    #[schemars(schema_with = "any_object")]
    pub config: BTreeMap<String, Value>,
    /// An ordinary kubeconfig, with inline credentials, in a Secret of this namespace.
    pub kubeconfig_secret_ref: Option<SecretKeyRef>,
    /// Stork's storage options. Drover needs none and ignores them.
    pub options: BTreeMap<String, String>,
    /// Options for the platform that the clusters run on.
    pub platform_options: PlatformOptions,
    /// How volume data travels: straight between the movers, through the two API servers, or
    /// (the default) straight when there is a route.
    pub transport: Transport,
    /// How the movers reach each other when they do so directly.
    pub direct: DirectOptions,
    /// Both clusters reach the same volumes, so a run with `includeVolumes: false` may reattach them.
    pub shared_storage: bool,
    /// On a pair in the admin namespace: the namespaces whose Migrations may name it as their
    /// `adminClusterPair`.
    pub granted_namespaces: Vec<String>,
    /// The movers' image on the destination, if it differs from the daemon's `mover.image`.
    pub mover_image: String,
    /// A Secret, in each destination namespace, with which to pull the movers' image.
    pub mover_image_pull_secret: String,
    // Kept by the API server instead of pruned, so that a misspelt field is reported by name.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecretKeyRef {
    pub name: String,
    /// Default: `kubeconfig`.
    pub key: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlatformOptions {
    pub rancher: RancherOptions,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RancherOptions {
    /// Source project ID to destination project ID.
    pub project_mappings: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
pub enum Transport {
    #[default]
    Auto,
    Direct,
    Tunnel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NetworkPath {
    Direct,
    Tunnel,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DirectOptions {
    /// The side whose mover gets a Service. The other dials it. Default: `Destination`.
    pub listener: Listener,
    /// Default: `NodePort`.
    pub service_type: ServiceType,
    /// Annotations for that Service, such as one that asks for an internal load balancer.
    pub service_annotations: BTreeMap<String, String>,
    /// A host name or IP address that leads to the listening side's node ports, to dial in
    /// place of the addresses that its cluster reports.
    pub address: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Listener {
    #[default]
    Destination,
    Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterPairStatus {
    /// `Ready` when the destination answers and accepts the credentials.
    pub scheduler_status: PairState,
    /// `Ready` when the credentials may also run movers there.
    pub storage_status: PairState,
    /// The destination cluster's UID, where the credentials may read it.
    pub remote_storage_id: String,
    /// Why either status is not `Ready`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The value of the `drover.io/probe` annotation when this status was found.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub observed_probe: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PairState {
    #[default]
    #[serde(rename = "")]
    Initial,
    Pending,
    Ready,
    Error,
    Degraded,
    Deleting,
    NotProvided,
}

impl SecretKeyRef {
    pub fn key(&self) -> &str {
        if self.key.is_empty() { "kubeconfig" } else { &self.key }
    }
}

/// Shows nothing, since `config` holds credentials.
impl fmt::Debug for ClusterPairSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterPairSpec").finish_non_exhaustive()
    }
}

impl fmt::Display for PairState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
