//! Trying a copy out. Field comments become the CRDs' descriptions.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rehearsal {
    /// What to copy. Default: the destination's own copy if it has one, and otherwise the source.
    pub from: Option<Origin>,
    /// A command to run in the copy once that is ready. It passes by exiting with 0.
    pub check: Vec<String>,
    /// The labels of the pod to run it in. Default: the first pod, by name.
    pub check_pod: BTreeMap<String, String>,
    /// Its container. Default: the pod's first.
    pub check_container: String,
    /// How long the copy may take to be ready, and then the check to end. Default: the daemon's `cutover.ready_timeout`.
    pub timeout: Option<String>,
    /// How long to leave the copy up afterwards, to be looked at.
    pub keep: Option<String>,
    /// Address ranges that the copy may call all the same.
    pub allow: Vec<String>,
    /// Do not cut the copy off. It may then call whatever the application does.
    pub connected: bool,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
pub enum Origin {
    Source,
    Standby,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RehearsalStatus {
    /// What was copied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Origin>,
    /// Where the copy runs, on the destination.
    pub namespaces: Vec<String>,
    /// The cluster was seen to keep it from calling out.
    pub isolated: bool,
    /// From the start of its workloads until they were all ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_seconds: Option<f64>,
    /// The pod in which the check passed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub checked_in: String,
    /// Those namespaces have gone again.
    pub removed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rehearsals {
    /// From the start of one to the next, such as `24h`.
    pub every: String,
    /// How each is made. It is always of the standby.
    pub spec: Rehearsal,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

/// `None` unless it is a duration of a second to a year.
pub fn span(text: &str) -> Option<Duration> {
    humantime::parse_duration(text).ok().filter(|span| (1..=366 * 24 * 3600).contains(&span.as_secs()))
}
