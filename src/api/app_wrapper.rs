//! A group of objects that waits until all of it fits. Field comments become the CRD's descriptions.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schemas::{any_object, anything};

#[derive(CustomResource, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "workload.codeflare.dev",
    version = "v1beta1",
    kind = "AppWrapper",
    namespaced,
    status = "WrapperStatus",
    doc = "Holds objects back until all of them fit, then creates, watches and removes them as a unit.",
    printcolumn(name = "Status", type_ = "string", json_path = ".status.state"),
    printcolumn(name = "Dispatched", type_ = "boolean", json_path = ".status.canrun"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[serde(rename_all = "camelCase", default)]
pub struct WrapperSpec {
    /// Higher goes first.
    pub priority: i32,
    /// With the daemon's `appwrappers.dynamic_priority`: added to the priority for each second of age.
    pub priorityslope: f64,
    /// What is wrapped.
    pub resources: WrappedResources,
    /// When to give up on a dispatch.
    pub scheduling_spec: SchedulingSpec,
    /// ClusterPairs of this namespace. The wrapper runs on the first that has room, and not here.
    pub cluster_pairs: Vec<String>,
    /// Has no effect.
    #[schemars(schema_with = "any_object")]
    pub service: Value,
    /// Has no effect.
    #[schemars(schema_with = "any_object")]
    pub selector: Value,
    // Kept by the API server instead of pruned, so that a misspelt field fails the wrapper by name.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WrappedResources {
    /// Created in order.
    #[serde(rename = "GenericItems")]
    pub generic_items: Vec<GenericItem>,
    /// Must be empty.
    #[serde(rename = "Items")]
    #[schemars(schema_with = "anything")]
    pub items: Vec<Value>,
    /// Has no effect.
    #[schemars(schema_with = "any_object")]
    pub metadata: Value,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GenericItem {
    /// A whole object of any namespaced kind.
    #[schemars(schema_with = "any_object")]
    pub generictemplate: Value,
    /// The item's pods, if they cannot be told from its template.
    pub custompodresources: Vec<CustomPods>,
    /// Condition types, between commas. The item is done when any of them is True.
    pub completionstatus: String,
    // MCAD's replicas, minavailable, allocated, priority and priorityslope have no effect.
    #[serde(flatten)]
    pub others: BTreeMap<String, Value>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CustomPods {
    /// One, if absent.
    pub replicas: Option<u64>,
    #[schemars(schema_with = "any_object")]
    pub requests: Value,
    /// These stand in for requests that are absent or zero.
    #[schemars(schema_with = "any_object")]
    pub limits: Value,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SchedulingSpec {
    /// Requeue the wrapper if fewer of its pods than this are running or have succeeded.
    pub min_available: u32,
    pub requeuing: Requeuing,
    pub dispatch_duration: DispatchDuration,
    /// Has no effect.
    pub node_selector: BTreeMap<String, String>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Requeuing {
    /// How long pods get to start. Default: 300.
    pub time_in_seconds: u32,
    /// Takes the place of timeInSeconds.
    pub initial_time_in_seconds: u32,
    /// How that grows with each requeue: `exponential` (the default), `linear` or `none`.
    pub growth_type: String,
    /// Where it stops growing. Default: nowhere.
    pub max_time_in_seconds: u32,
    /// Give up after this many requeues. Default: never.
    pub max_num_requeuings: u32,
    /// Has no effect.
    pub num_requeuings: u32,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DispatchDuration {
    /// Fail the wrapper this many seconds after its first dispatch.
    pub limit: u32,
    /// Has no effect.
    pub expected: u32,
    /// Has no effect.
    pub overrun: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WrapperStatus {
    pub state: WrapperState,
    /// The type of the latest condition.
    pub queuejobstate: String,
    /// It has been admitted, and holds its share of the cluster.
    pub canrun: bool,
    /// It has been placed on another cluster.
    pub isdispatched: bool,
    /// The ClusterPair on which it has been placed, or is being tried.
    #[serde(rename = "clusterPair", skip_serializing_if = "String::is_empty")]
    pub cluster_pair: String,
    /// What it is waiting for, or why it ended.
    pub message: String,
    pub systempriority: f64,
    pub pending: u32,
    pub running: u32,
    #[serde(rename = "Succeeded")]
    pub succeeded: u32,
    pub failed: u32,
    /// Its schedulingSpec.minAvailable.
    pub template: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controllerfirsttimestamp: Option<MicroTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controllerfirstdispatchtimestamp: Option<MicroTime>,
    /// In millicores.
    pub totalcpu: i64,
    /// In bytes.
    pub totalmemory: i64,
    pub totalgpu: i64,
    /// How long its pods now get to start.
    #[serde(rename = "requeueingTimeInSeconds")]
    pub requeueing_time_in_seconds: u32,
    #[serde(rename = "numberOfRequeueings")]
    pub number_of_requeueings: u32,
    /// Why the first few of its pods cannot be scheduled.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pendingpodconditions: Vec<PendingPod>,
    /// Its latest history, and every item that has finished.
    pub conditions: Vec<WrapperCondition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WrapperState {
    #[default]
    #[serde(rename = "")]
    Initial,
    Pending,
    Running,
    RunningHoldCompletion,
    Completed,
    Failed,
    Deleted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PendingPod {
    pub podname: String,
    #[schemars(schema_with = "anything")]
    pub conditions: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WrapperCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_micro_time: Option<MicroTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_micro_time: Option<MicroTime>,
}

impl WrapperState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Deleted)
    }
}

impl WrapperStatus {
    /// The reason of the condition that records a finished item, whose message names it. A field
    /// of its own would be pruned under MCAD's CRD.
    pub const ITEM_COMPLETED: &str = "ItemCompleted";

    /// Each as `Kind/name`.
    pub fn finished_items(&self) -> impl Iterator<Item = &str> {
        self.conditions
            .iter()
            .filter(|entry| entry.reason == Self::ITEM_COMPLETED)
            .map(|entry| entry.message.as_str())
    }
}

/// Shows nothing, since its items may be Secrets.
impl fmt::Debug for WrapperSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WrapperSpec").finish_non_exhaustive()
    }
}

impl fmt::Display for WrapperState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
