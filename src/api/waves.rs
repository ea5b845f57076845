//! What a MigrationPlan asks for, and reports. Field comments become the CRD's descriptions.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Condition;
use super::schemas::any_object;

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "drover.io",
    version = "v1alpha1",
    kind = "MigrationPlan",
    namespaced,
    status = "PlanStatus",
    doc = "Moves groups of namespaces in waves, with one Migration for each group.",
    printcolumn(name = "Status", type_ = "string", json_path = ".status.status"),
    printcolumn(name = "Wave", type_ = "string", json_path = ".status.wave"),
    printcolumn(name = "Groups", type_ = "integer", json_path = ".status.summary.groups"),
    printcolumn(name = "Done", type_ = "integer", json_path = ".status.summary.done"),
    printcolumn(name = "Down", type_ = "integer", json_path = ".status.summary.down"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = 1)
)]
#[serde(rename_all = "camelCase", default)]
pub struct PlanSpec {
    /// What each group's Migration does.
    pub template: PlanTemplate,
    /// How many groups may be down at once, each from its stop until it is ready. Default: 1.
    pub max_down: Option<u32>,
    /// How many of the next groups are copied and kept warm ahead of their stops. Default: 8.
    pub max_warm: Option<u32>,
    /// Begin no further group, and stop no further source. A cutover that is under way finishes.
    pub paused: bool,
    /// When a source may be stopped. Empty means always.
    pub windows: Vec<Window>,
    /// In the order in which they run.
    pub waves: Vec<Wave>,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlanTemplate {
    /// A Migration's spec, without its namespaces.
    #[schemars(schema_with = "any_object")]
    pub spec: Value,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Window {
    /// The days on which it opens, such as `Saturday` or `sat`. Empty means every day.
    pub days: Vec<String>,
    /// Such as `22:00` or `10PM`.
    pub start: String,
    /// On the next day, unless it is after `start`.
    pub end: String,
    /// Such as `Europe/Paris` or `UTC`. It has no default.
    pub time_zone: String,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Wave {
    pub name: String,
    /// Stop none of its sources until `drover steer --approve` names it, or this is false again.
    pub wait_for_approval: bool,
    /// Each stops when it is warm and has room, the earlier first.
    pub groups: Vec<Group>,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Group {
    /// No other group of the plan may have it.
    pub name: String,
    /// They stop and start together.
    pub namespaces: Vec<String>,
    /// Fields of a Migration's spec, in place of the template's. Maps are merged, and lists replaced.
    #[schemars(schema_with = "any_object")]
    pub spec: Value,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PlanStatus {
    /// `Paused` by a failure or by the spec; `Failed` while the spec is refused; `PartialSuccess` if it has ended, and
    /// a group was skipped.
    pub status: PlanState,
    /// What the plan is waiting for, or what is wrong.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// `Complete` once every group is done or skipped, and `Failed` while it needs mending.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// A digest of the spec and the orders that this status answers.
    pub observed: String,
    /// The first wave that has not ended.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub wave: String,
    /// How many groups there are, in all and in some states.
    pub summary: PlanSummary,
    /// When the expected times were worked out, which is at least once a minute. They take it to go on from then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_at: Option<Time>,
    /// Each wave's times and groups.
    pub waves: Vec<WaveStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PlanState {
    #[default]
    Pending,
    InProgress,
    Paused,
    Failed,
    PartialSuccess,
    Successful,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlanSummary {
    pub groups: u32,
    pub done: u32,
    pub down: u32,
    pub failed: u32,
    pub skipped: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WaveStatus {
    pub name: String,
    /// When its first group was told to go, or is expected to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Time>,
    /// When its last group ended, or is expected to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Time>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_approval: bool,
    pub groups: Vec<GroupStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupStatus {
    pub name: String,
    pub state: GroupState,
    /// Its latest Migration.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub migration: String,
    /// How many it had before that one.
    #[serde(skip_serializing_if = "is_zero")]
    pub retries: u32,
    /// A digest of that Migration's namespaces, so that a finished group is known without it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub scope: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub downtime_seconds: Option<f64>,
    /// Why it failed, or what it waits for. Only the first few groups that have one show it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

// `Down` is from the word to go until the run has ended. `Stranded` has failed past its point of no return.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GroupState {
    #[default]
    Pending,
    Copying,
    Warm,
    Down,
    Done,
    Failed,
    Stranded,
    Skipped,
}

impl PlanSpec {
    /// With these, a status stays under 256 KiB.
    pub const MOST_GROUPS: usize = 1000;
    pub const MOST_WAVES: usize = 100;
}

impl PlanStatus {
    /// Its state, and the reason if there is one.
    pub fn headline(&self) -> String {
        format!("{:?}: {}", self.status, self.reason).trim_end_matches(": ").to_owned()
    }

    pub fn groups(&self) -> impl Iterator<Item = &GroupStatus> {
        self.waves.iter().flat_map(|wave| &wave.groups)
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.status, PlanState::Successful | PlanState::PartialSuccess)
    }

    /// Whether a failure, or its spec, keeps it from going on.
    pub fn needs_mending(&self) -> bool {
        self.status == PlanState::Failed || self.summary.failed > 0
    }
}

impl GroupState {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Skipped)
    }

    pub fn is_to_come(self) -> bool {
        matches!(self, Self::Pending | Self::Copying | Self::Warm)
    }

    pub fn is_down(self) -> bool {
        matches!(self, Self::Down | Self::Stranded)
    }

    pub fn has_failed(self) -> bool {
        matches!(self, Self::Failed | Self::Stranded)
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}
