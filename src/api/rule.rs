//! Commands to run in an application's pods. Field comments become the CRD's descriptions.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stork.libopenstorage.org",
    version = "v1alpha1",
    kind = "Rule",
    namespaced,
    doc = "Commands that quiesce an application around a migration."
)]
#[serde(default)]
pub struct RuleFields {
    /// Run in order.
    pub rules: Vec<RuleItem>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct RuleItem {
    /// Labels that a running pod must all have. Empty matches every pod.
    pub pod_selector: BTreeMap<String, String>,
    /// The container to run in. Default: the pod's default container.
    pub container: String,
    /// Run in order, each on all the pods at once.
    pub actions: Vec<RuleAction>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct RuleAction {
    /// Always `command`.
    pub r#type: String,
    /// A command for `sh -c`.
    pub value: String,
    /// Keep the command waiting at `${WAIT_CMD}` until the data has been read. Pre rules only.
    pub background: bool,
    /// Run on the first matching pod alone.
    pub run_in_single_pod: bool,
}
