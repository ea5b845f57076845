//! Failovers and failbacks. Field comments become the CRD's descriptions.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stork.libopenstorage.org",
    version = "v1alpha1",
    kind = "Action",
    root = "ActionResource",
    namespaced,
    status = "ActionStatus",
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.actionType"),
    printcolumn(name = "Stage", type_ = "string", json_path = ".status.stage"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = 1),
    doc = "Fails over to the standby on this cluster, or back from it."
)]
#[serde(rename_all = "camelCase", default)]
pub struct ActionSpec {
    /// `failover` or `failback`.
    pub action_type: String,
    /// The parameters of that type.
    pub action_parameter: ActionParameter,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct ActionParameter {
    pub failover_parameter: FailoverParameter,
    pub failback_parameter: FailbackParameter,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct FailoverParameter {
    /// The schedule's copy, beside this Action.
    pub migration_schedule_reference: String,
    /// As this cluster names them. Default: all of the schedule's.
    pub failover_namespaces: Vec<String>,
    /// Start the standby as it is, without stopping the source. What was written since its last pass is left behind.
    pub skip_source_operations: bool,
    /// With that: start even on a torn volume, or on a disk that the source shares.
    pub force: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct FailbackParameter {
    /// The schedule's copy, or a schedule from this cluster back to the source, beside this Action.
    pub migration_schedule_reference: String,
    /// As this cluster names them. Default: all of the schedule's that are active here.
    pub failback_namespaces: Vec<String>,
    /// Discard what the original claims took after the last pass, if no snapshot can keep it.
    pub discard_stale_writes: bool,
    /// Write straight into the original claims, which are then of no use until it has ended. For when they have no room to stage.
    pub in_place: bool,
    /// Objects, as KIND/NAME or NAMESPACE/KIND/NAME, whose originals take the standby's state though they have been changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overwrite_started: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ActionStatus {
    pub stage: ActionStage,
    pub status: ActionState,
    /// What it is waiting for, or how it ended.
    pub reason: String,
    // storkctl hides an Action whose summary is there and empty.
    #[serde(skip_serializing_if = "ActionSummary::is_empty")]
    pub summary: ActionSummary,
    /// After a failover without the source: when the oldest of the data was current.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_timestamp: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_timestamp: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ActionSummary {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failover_summary: Vec<NamespaceOutcome>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failback_summary: Vec<NamespaceOutcome>,
}

impl ActionSummary {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NamespaceOutcome {
    pub namespace: String,
    pub status: ActionState,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum ActionStage {
    #[default]
    #[serde(rename = "")]
    Initial,
    ScaleDownSource,
    ScaleDownDestination,
    WaitAfterScaleDown,
    LastMileMigration,
    ScaleUpDestination,
    ScaleUpSource,
    Final,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum ActionState {
    #[default]
    #[serde(rename = "")]
    Initial,
    Scheduled,
    #[serde(rename = "In-Progress")]
    InProgress,
    Failed,
    Successful,
    RollbackSuccessful,
    RollbackFailed,
}

impl ActionSpec {
    /// The name of the schedule that it acts on.
    pub fn schedule(&self) -> &str {
        let ActionParameter { failover_parameter, failback_parameter } = &self.action_parameter;
        match self.action_type.as_str() {
            "failback" => &failback_parameter.migration_schedule_reference,
            _ => &failover_parameter.migration_schedule_reference,
        }
    }
}
