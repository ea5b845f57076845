//! What a Migration reports. Field comments become the CRD's descriptions.

use std::fmt;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AuditStatus, CutoverStatus, Evidence, Forecast, NetworkPath, Object, ReclassStatus, RehearsalStatus,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MigrationStatus {
    /// How far the run has come.
    pub stage: Stage,
    /// How the run stands, or how it ended.
    pub status: State,
    /// What the run is waiting for, or why it did not succeed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// `Complete` or `Failed` once the run has ended, as on a Job.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The pair or the context that leads to the destination, and its address.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub destination: String,
    /// Exact counts, however short the lists are cut.
    pub summary: Summary,
    /// What the checks found before anything was moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Forecast>,
    /// How far a cutover or a brief stop has come, and its downtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cutover: Option<CutoverStatus>,
    /// What an audit found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<AuditStatus>,
    /// How far a rehearsal has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<RehearsalStatus>,
    /// If it was refused for what has run on the destination: all that `spec.overwriteStarted` would have to name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overwrite_needed: Vec<String>,
    /// What a reclass has moved, and left behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reclass: Option<ReclassStatus>,
    /// One entry for each claim, failures first. Absent until volumes are started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volumes: Option<Vec<VolumeEntry>>,
    /// One entry for each object, failures first. Successes are listed once the run has ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceEntry>,
    /// If those two lists had to be cut: the ConfigMaps that hold them whole, for `drover describe`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub report_config_maps: Vec<String>,
    /// The destination namespaces in which this run may have started movers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mover_namespaces: Vec<String>,
    /// What this run must still undo in the application, however it ends.
    #[serde(skip_serializing_if = "RuleCleanup::is_empty")]
    pub rules: RuleCleanup,
    /// When the run was admitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_timestamp: Option<Time>,
    /// When the last volume was done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_migration_finish_timestamp: Option<Time>,
    /// When the last object was done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_migration_finish_timestamp: Option<Time>,
    /// When the run ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_timestamp: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    #[default]
    #[serde(rename = "")]
    Initial,
    PreExecRule,
    PostExecRule,
    Volumes,
    Applications,
    Final,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    #[default]
    #[serde(rename = "")]
    Initial,
    Pending,
    InProgress,
    Failed,
    PartialSuccess,
    Successful,
    Purged,
    Skipped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    /// Claims whose data is meant to move.
    pub total_number_of_volumes: u64,
    pub num_of_migrated_volumes: u64,
    pub num_of_failed_volumes: u64,
    /// Objects meant to move, unchanged ones included and skipped ones not.
    pub total_number_of_resources: u64,
    /// Objects that the destination now has, unchanged ones included.
    pub num_of_migrated_resources: u64,
    pub num_of_unchanged_resources: u64,
    pub num_of_failed_resources: u64,
    pub num_of_skipped_resources: u64,
    pub num_of_purged_resources: u64,
    /// Volume data sent by this run.
    pub total_bytes_migrated: u64,
    pub elapsed_time_for_volume_migration: String,
    pub elapsed_time_for_resource_migration: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceEntry {
    pub name: String,
    /// The namespace at the source.
    pub namespace: String,
    /// The API group; `core` for the unnamed one.
    pub group: String,
    pub version: String,
    pub kind: String,
    pub status: State,
    pub reason: String,
    /// The ResourceTransformations that changed it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub transformed_by: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeEntry {
    pub persistent_volume_claim: String,
    /// The namespace at the source.
    pub namespace: String,
    /// The source's PersistentVolume.
    pub volume: String,
    pub status: State,
    pub reason: String,
    /// What `reason` says beside the outcome, such as files that were skipped.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
    /// The size of the volume's files.
    pub bytes_total: u64,
    /// How much of that the destination is known to hold.
    pub bytes_done: u64,
    /// How much had to be sent.
    pub bytes_sent: u64,
    /// The current rate while copying; the average afterwards.
    pub bytes_per_second: u64,
    /// Why the copy is of one instant. A `Live` one is not, and an `Independent` one need not be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consistency: Option<Consistency>,
    /// How the movers reached each other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transport: Option<NetworkPath>,
    /// The VolumeAttributesClass that the destination's claim is meant to have, and whether it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes_class: Option<ClassEntry>,
    /// What both sides were read to hold, by an audit or for `spec.verify`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClassEntry {
    pub name: String,
    pub status: ClassState,
    /// What the destination's driver said, or what is awaited.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClassState {
    /// No resizer has begun the change.
    #[default]
    Pending,
    InProgress,
    Infeasible,
    Applied,
}

// From the one that promises least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Consistency {
    Live,
    Independent,
    Snapshot,
    Quiet,
    Held,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RuleCleanup {
    /// Containers in which a command of the pre rule may be running.
    pub held: Vec<HeldContainer>,
    /// Namespaces in which the post rule is yet to run.
    pub post_rule_due: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HeldContainer {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    /// Names the command's directory in the container.
    pub task: String,
}

/// Whether a Migration or an Action has ended. It reads nothing else, which may be long or malformed.
pub fn is_final(resource: &Object) -> bool {
    resource.parse("status/stage").is_ok_and(|stage: Stage| stage == Stage::Final)
}

impl ResourceEntry {
    /// For example `Secret shop/db`.
    pub fn object(&self) -> String {
        format!("{} {}", self.kind, format!("{}/{}", self.namespace, self.name).trim_start_matches('/'))
    }
}

impl VolumeEntry {
    pub fn claim(&self) -> String {
        format!("{}/{}", self.namespace, self.persistent_volume_claim)
    }

    /// At the current rate, if it is being copied.
    pub fn time_left(&self) -> Option<Duration> {
        let seconds = self.bytes_total.saturating_sub(self.bytes_done).checked_div(self.bytes_per_second)?;
        (self.status == State::InProgress && self.bytes_done < self.bytes_total)
            .then(|| Duration::from_secs(seconds))
    }
}

impl RuleCleanup {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Consistency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
