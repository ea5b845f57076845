//! A cutover's options and status. Field comments become the CRD's descriptions.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const WAIT_FOR_GO: &str = "/spec/cutoverOptions/waitForGo";
pub const STOP_BY: &str = "/spec/cutoverOptions/stopBy";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CutoverOptions {
    /// Keep the copy warm, and stop the source only once this is false again. `drover proceed` clears it.
    pub wait_for_go: bool,
    /// The last moment at which to stop the source, such as `2027-01-02T03:50:00Z`. After it, the run waits as for
    /// `waitForGo`.
    pub stop_by: Option<String>,
    /// How long the source may be down before it is brought back, such as `90s`.
    /// Default: the daemon's `cutover.downtime_limit`.
    pub downtime_limit: Option<String>,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CutoverStatus {
    pub phase: CutoverPhase,
    pub warm_passes: u32,
    /// The downtime to expect, from the last passes. It allows nothing for an application that is slow to stop or start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_downtime_seconds: Option<f64>,
    /// How often the source has been stopped.
    pub stops: u32,
    /// The source namespaces in which workloads may have been stopped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// The workloads that operators are to make again on the destination, as NAMESPACE/KIND/NAME, and the resources
    /// that are to have pods of their own, as NAMESPACE/KIND.GROUP/NAME.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rebuilt: Vec<String>,
    /// The GitOps resources that were paused, each with the change that hands it over.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub git_ops: Vec<Handoff>,
    /// When the source was last told to stop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_timestamp: Option<MicroTime>,
    /// From then until the destination was ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub downtime_seconds: Option<f64>,
    /// How long the source was stopped in all, in the tries that brought it back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolled_back_seconds: Option<f64>,
    /// For a brief stop: how long it was in all, from the order to stop to the order to start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brief_stop_seconds: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Handoff {
    pub object: String,
    /// What is left to do, in words.
    pub change: String,
    /// For a shell whose context is the source's. Empty if there is nothing to run.
    pub command: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CutoverPhase {
    #[default]
    Preparing,
    Warming,
    WaitingForGo,
    Stopping,
    FinalPass,
    Switching,
    Starting,
    Done,
    RolledBack,
    Resumed,
}

impl CutoverPhase {
    pub fn has_stopped_the_source(self) -> bool {
        matches!(self, Self::Stopping | Self::FinalPass | Self::Switching | Self::Starting | Self::Done)
    }
}

impl CutoverStatus {
    pub fn seconds_since_stop(&self, now: jiff::Timestamp) -> Option<f64> {
        self.stop_timestamp.as_ref().map(|since| now.duration_since(since.0).as_millis() as f64 / 1000.0)
    }
}

impl CutoverOptions {
    /// `None` also if it is not a time with an offset.
    pub fn stop_by(&self) -> Option<jiff::Timestamp> {
        self.stop_by.as_deref()?.parse().ok()
    }

    /// `None` also if it is not a duration of a second to a week.
    pub fn downtime_limit(&self) -> Option<Duration> {
        let limit = humantime::parse_duration(self.downtime_limit.as_deref()?).ok()?;
        (1..=7 * 24 * 3600).contains(&limit.as_secs()).then_some(limit)
    }
}
