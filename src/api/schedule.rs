//! Schedules and their policies. Field comments become the CRDs' descriptions.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Kind, MigrationSpec, Object, State};

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stork.libopenstorage.org",
    version = "v1alpha1",
    kind = "MigrationSchedule",
    namespaced,
    status = "ScheduleStatus",
    printcolumn(name = "Policy", type_ = "string", json_path = ".spec.schedulePolicyName"),
    printcolumn(name = "ClusterPair", type_ = "string", json_path = ".spec.template.spec.clusterPair"),
    printcolumn(name = "Suspend", type_ = "boolean", json_path = ".spec.suspend"),
    printcolumn(name = "Lag", type_ = "date", json_path = ".status.lastWholeState"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = 1),
    doc = "Runs a Migration again and again, to keep a standby."
)]
#[serde(rename_all = "camelCase", default)]
pub struct ScheduleSpec {
    /// What each run does.
    pub template: Template,
    /// A NamespacedSchedulePolicy beside this, or else a SchedulePolicy. Default: `default-migration-policy`.
    pub schedule_policy_name: String,
    /// Start no more runs.
    pub suspend: bool,
    /// Set `suspend` once the standby has been activated.
    pub auto_suspend: bool,
    /// Try the standby out regularly.
    pub rehearsals: Option<super::Rehearsals>,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Template {
    pub spec: MigrationSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScheduleStatus {
    /// On the destination's copy: the standby has been started.
    pub application_activated: bool,
    /// Recent runs, oldest first, by the part of the policy that started them.
    pub items: BTreeMap<String, Vec<ScheduledRun>>,
    /// When the last successful run began. Its age is the standby's lag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_whole_state: Option<Time>,
    /// The least consistent of that run's volumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consistency: Option<super::Consistency>,
    /// When the last rehearsal began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_rehearsal: Option<Time>,
    /// When the last one that passed began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_good_rehearsal: Option<Time>,
    /// What is wrong, or why no run starts.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScheduledRun {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_timestamp: Option<Time>,
    pub status: State,
}

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stork.libopenstorage.org",
    version = "v1alpha1",
    kind = "SchedulePolicy",
    plural = "schedulepolicies",
    doc = "When a schedule runs."
)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyFields {
    /// Any of the four may be combined.
    pub policy: Policy,
}

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stork.libopenstorage.org",
    version = "v1alpha1",
    kind = "NamespacedSchedulePolicy",
    plural = "namespacedschedulepolicies",
    namespaced,
    doc = "When a schedule of this namespace runs."
)]
#[serde(rename_all = "camelCase", default)]
pub struct NamespacedPolicyFields {
    /// Any of the four may be combined.
    pub policy: Policy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Policy {
    pub interval: Option<Recurrence>,
    pub daily: Option<Recurrence>,
    pub weekly: Option<Recurrence>,
    pub monthly: Option<Recurrence>,
    /// Such as `Europe/Paris`. Default: the daemon's.
    pub time_zone: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Recurrence {
    /// For `interval`: from one start to the next.
    pub interval_minutes: i64,
    /// In place of that, and at least 10. It is meant for a schedule that has `keepMovers`.
    pub interval_seconds: i64,
    /// For the others: such as `1:02PM` or `13:02`.
    pub time: String,
    /// For `weekly`: such as `Monday` or `mon`.
    pub day: String,
    /// For `monthly`: 1 to 31. A month that lacks it runs on the first of the next.
    pub date: i64,
    /// The most runs to keep.
    pub retain: i64,
    /// Ignored.
    pub options: BTreeMap<String, String>,
    /// Ignored.
    pub force_full_snapshot_day: String,
}

pub const DEFAULT_POLICY: &str = "default-migration-policy";

pub fn built_in_policies() -> Vec<Object> {
    let policies = [
        (DEFAULT_POLICY, json!({"interval": {"intervalMinutes": 30}})),
        ("default-interval-policy", json!({"interval": {"intervalMinutes": 15}})),
        ("default-daily-policy", json!({"daily": {"time": "12:00am"}})),
        ("default-weekly-policy", json!({"weekly": {"day": "Sunday", "time": "12:00am"}})),
        ("default-monthly-policy", json!({"monthly": {"date": 15, "time": "12:00am"}})),
    ];
    policies.map(|(name, policy)| Object::new(&Kind::POLICY.named(name), json!({"policy": policy}))).into()
}

/// A word for what a schedule, or its copy, is doing.
pub fn schedule_state(schedule: &Object) -> &'static str {
    let is_set = |field| schedule.at(field) == true;
    match super::keys::is_true(schedule.annotation(super::keys::STATIC_COPY)) {
        true if is_set("/status/applicationActivated") => "Activated",
        true => "Standby",
        false if is_set("/spec/suspend") => "Suspended",
        false => "Scheduled",
    }
}

/// Whether a schedule wants its movers to wait for its next run.
pub fn keeps_movers(schedule: &Object) -> bool {
    schedule.at("/spec/template/spec/keepMovers") == true
        && schedule.at("/spec/suspend") != true
        && !schedule.is_terminating()
}
