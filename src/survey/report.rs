//! What a survey finds. This is the format of `-o json`.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::plan::causes::Cause;

#[derive(Serialize)]
pub struct Survey {
    pub namespaces: Vec<Namespace>,
    /// In the order of their namespaces.
    pub dependencies: Vec<Link>,
    pub waves: Vec<Wave>,
    pub findings: Vec<Cause>,
    pub unread: Vec<Gap>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Namespace {
    pub name: String,
    pub workloads: u64,
    /// Those that would move.
    pub objects: u64,
    pub claims: u64,
    /// The size of the claims, which their files may not fill.
    pub bytes: u64,
    pub managed_by: BTreeSet<Management>,
    /// Why the draft leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_apart: Option<String>,
    /// Only where there is a destination to be ready for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readiness: Option<Readiness>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Management {
    pub tool: &'static str,
    /// Of the release, the resource or the operator.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Readiness {
    Ready,
    Warnings,
    /// Something could not be read.
    Unknown,
    Blocked,
}

/// One sign that a namespace needs another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Link {
    pub from: String,
    pub to: String,
    pub kind: LinkKind,
    /// The one that is called, in `to`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// An object, and the place in it.
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum LinkKind {
    Call,
    Alias,
    /// A call is allowed, and may never be made.
    Policy,
    /// An account of `from` may use the API in `to`.
    Binding,
    Route,
    Webhook,
    Operator,
}

/// As a MigrationPlan has it.
#[derive(Serialize)]
pub struct Wave {
    pub name: String,
    pub groups: Vec<Group>,
}

#[derive(Serialize)]
pub struct Group {
    pub name: String,
    pub namespaces: Vec<String>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub spec: Value,
}

/// Objects that may exist, and were not seen.
#[derive(Serialize)]
pub struct Gap {
    /// A resource, such as `deployments.apps`, or all those of a group.
    pub what: String,
    /// The surveyed ones. Empty if it is others that could not be read, or the kind has none.
    pub namespaces: Vec<String>,
    pub reason: String,
}

impl Survey {
    pub fn moving(&self) -> impl Iterator<Item = &Namespace> {
        self.namespaces.iter().filter(|it| it.set_apart.is_none())
    }

    /// Over those that move.
    pub fn total(&self, figure: impl Fn(&Namespace) -> u64) -> u64 {
        self.moving().map(figure).fold(0, u64::saturating_add)
    }

    /// The links between each two namespaces.
    pub fn pairs(&self) -> impl Iterator<Item = &[Link]> {
        self.dependencies.chunk_by(|one, other| (&one.from, &one.to) == (&other.from, &other.to))
    }

    pub fn groups(&self) -> impl Iterator<Item = (&Wave, &Group)> {
        self.waves.iter().flat_map(|wave| wave.groups.iter().map(move |group| (wave, group)))
    }
}

impl Link {
    pub fn new(from: &str, to: &str, kind: LinkKind, evidence: impl fmt::Display) -> Self {
        Self { from: from.to_owned(), to: to.to_owned(), kind, service: None, evidence: evidence.to_string() }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.evidence)?;
        self.service.iter().try_for_each(|service| write!(f, " names Service {service}"))
    }
}

impl Gap {
    pub fn places(&self) -> Vec<&str> {
        let names = Vec::from_iter(self.namespaces.iter().map(String::as_str));
        if names.is_empty() { vec!["the rest of the cluster"] } else { names }
    }
}

impl fmt::Display for Management {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.tool, self.name)
    }
}
