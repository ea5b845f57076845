//! What a run finds out beforehand. Field comments become the CRD's descriptions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NetworkPath, PlannedBridge};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Forecast {
    /// Exact counts, however short the lists are cut.
    pub counts: Counts,
    /// Blockers first.
    pub findings: Vec<Finding>,
    /// What would become of each object. Only a dry run lists these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<PlannedChange>,
    /// What is no part of the application, or was not asked for, by kind and reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<LeftBehind>,
    /// The Services that are bridged, as many as fit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bridges: Vec<PlannedBridge>,
    /// What it would take of what other runs may want too. Only a dry run lists these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub draws: Vec<Draw>,
    /// In a dry run: the API groups whose operators it brings.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub operated: BTreeSet<String>,
    /// In a dry run: the findings that would go if another run brought an operator first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<Awaited>,
    /// What the probe measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    pub blockers: u64,
    pub warnings: u64,
    pub unchecked: u64,
    pub purge: u64,
    pub update: u64,
    pub leave: u64,
    pub create: u64,
    pub skip: u64,
    pub keep: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Draw {
    pub check: Check,
    /// A quota, some nodes, or a class's free volumes.
    pub on: String,
    /// By resource.
    pub need: BTreeMap<String, String>,
    /// What the destination has free now.
    pub left: BTreeMap<String, String>,
    /// Whether the run would fail without it.
    pub is_binding: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Awaited {
    /// The operator's API group.
    pub group: String,
    pub finding: Finding,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LeftBehind {
    pub kind: String,
    pub reason: String,
    pub count: u64,
    /// As many as fit, each with its namespace.
    pub names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub severity: FindingSeverity,
    pub check: Check,
    pub object: String,
    pub cause: String,
    pub remedy: String,
}

// `Unchecked` is for what could not be known without changing something, or with the pair's rights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum FindingSeverity {
    Blocker,
    Warning,
    Unchecked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum Check {
    Admission,
    Api,
    Bridge,
    Capacity,
    Class,
    Conflict,
    Field,
    GitOps,
    Jobs,
    Live,
    NodePort,
    Operator,
    PodSecurity,
    Quota,
    Reference,
    Rights,
    Rollout,
    Scheduler,
    Unmoved,
    Volume,
    Writers,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedChange {
    pub action: Action,
    /// As it is called at the source.
    pub object: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldChange>,
}

// In the order of their interest. `Leave` is for somebody else's, and `Keep` for what is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Action {
    Purge,
    Update,
    Leave,
    Create,
    Skip,
    Keep,
}

/// The values are JSON, cut short, and empty for a field that is absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    pub path: String,
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Estimate {
    /// The room that the volumes' files take.
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transport: Option<NetworkPath>,
    pub bytes_per_second: u64,
    /// For a first copy. Absent if there was no data to time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_seconds: Option<u64>,
    /// For a cutover, if the application stops at once.
    pub downtime_seconds: u64,
}

impl Forecast {
    /// Takes back what it found for want of these operators.
    pub fn count_on(&mut self, operated: &BTreeSet<String>) {
        for Awaited { finding, .. } in self.awaited.extract_if(.., |it| operated.contains(&it.group)) {
            let is_it = |one: &Finding| (&one.object, &one.cause) == (&finding.object, &finding.cause);
            if let Some(found) = self.findings.extract_if(.., |one| is_it(one)).next() {
                let Counts { blockers, warnings, .. } = &mut self.counts;
                let count = if found.severity == FindingSeverity::Blocker { blockers } else { warnings };
                *count = count.saturating_sub(1);
            }
        }
    }
}

impl FindingSeverity {
    pub fn blocker_if(is_serious: bool) -> Self {
        if is_serious { Self::Blocker } else { Self::Warning }
    }
}

impl Finding {
    /// `problem` is worded as Drover's errors are: a cause, a semicolon and a remedy.
    pub fn new(
        severity: FindingSeverity,
        check: Check,
        object: impl fmt::Display,
        problem: impl fmt::Display,
    ) -> Self {
        let problem = problem.to_string();
        let (cause, remedy) =
            problem.rsplit_once("; ").unwrap_or((&problem, "put that right, or leave it out"));
        Self { severity, check, object: object.to_string(), cause: cause.into(), remedy: remedy.into() }
    }

    pub fn blocker(check: Check, object: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self::new(FindingSeverity::Blocker, check, object, problem)
    }

    pub fn warning(check: Check, object: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self::new(FindingSeverity::Warning, check, object, problem)
    }

    pub fn unchecked(check: Check, object: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self::new(FindingSeverity::Unchecked, check, object, problem)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}; {}", self.object, self.cause, self.remedy)
    }
}
