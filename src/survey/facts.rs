//! What is kept of a cluster once its objects have been dropped.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::report::{Gap, Link};
use crate::api::{Finding, Kind, Object, ObjectRef, Packed};
use crate::plan::gitops::Manager;

/// Something that one object shows.
pub enum Fact {
    Moves,
    IsAWorkload,
    Bytes(u64),
    /// As much of it as is looked at again.
    Kept(Packed),
    Release(String),
    Managed(Manager, Managed),
    /// The other namespace, or its Service, may not exist.
    Needs(Link),
    /// By its UID.
    Resource(String, Resource),
    /// The custom resource with this UID has pods.
    Runs(String, Pods),
    /// The second refers to the first, which is outside its namespace.
    Named(ObjectRef, ObjectRef),
    Found(Finding),
    /// How its namespace serves the cluster itself.
    Duty(String),
    /// Why its namespace has nothing left to move.
    Ended(&'static str),
}

/// One of the objects that bear a manager's mark.
pub struct Managed {
    pub object: ObjectRef,
    pub is_a_workload: bool,
}

/// A custom resource that would move.
pub struct Resource {
    pub reference: ObjectRef,
    /// By their UIDs.
    pub owners: Vec<String>,
    pub stop: Stop,
}

/// How a resource's pods are stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    ByDrover,
    /// Its operator is asked to, and so must be running.
    ByItsOperator,
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pods {
    OfAWorkload,
    /// Only the operator could make them again.
    Bare,
}

/// The facts of one namespace.
#[derive(Default)]
pub struct Holdings {
    /// How many would move.
    pub counts: BTreeMap<Kind, u64>,
    pub workloads: u64,
    pub bytes: u64,
    kept: BTreeMap<Kind, Vec<Packed>>,
    pub releases: BTreeSet<String>,
    pub managers: BTreeMap<Manager, Managed>,
    pub links: Vec<Link>,
    pub resources: BTreeMap<String, Resource>,
    pub with_pods: BTreeMap<String, Pods>,
    /// Each with one of the objects that refer to it.
    pub references: BTreeMap<ObjectRef, ObjectRef>,
    pub findings: Vec<Finding>,
    pub duties: BTreeSet<String>,
    pub ended: Option<&'static str>,
}

#[derive(Default)]
pub struct Source {
    /// The labels of each namespace that is known, surveyed or not.
    pub labels: BTreeMap<String, Value>,
    pub surveyed: BTreeSet<String>,
    /// Those that were asked for by name.
    pub named: BTreeSet<String>,
    /// By namespace. Cluster-scoped objects are under the empty name.
    pub holdings: BTreeMap<String, Holdings>,
    pub gaps: Vec<Gap>,
}

impl Holdings {
    pub fn record(&mut self, kind: &Kind, fact: Fact) {
        match fact {
            Fact::Moves => *self.counts.entry(kind.clone()).or_default() += 1,
            Fact::IsAWorkload => self.workloads += 1,
            Fact::Bytes(bytes) => self.bytes = self.bytes.saturating_add(bytes),
            Fact::Kept(object) => self.kept.entry(kind.clone()).or_default().push(object),
            Fact::Release(name) => drop(self.releases.insert(name)),
            Fact::Managed(manager, managed) if managed.is_a_workload => {
                self.managers.insert(manager, managed);
            }
            Fact::Managed(manager, managed) => drop(self.managers.entry(manager).or_insert(managed)),
            Fact::Needs(link) => self.links.push(link),
            Fact::Resource(uid, resource) => drop(self.resources.insert(uid, resource)),
            Fact::Runs(uid, pods) => {
                self.with_pods.entry(uid).and_modify(|known| *known = pods.max(*known)).or_insert(pods);
            }
            Fact::Named(target, user) => drop(self.references.entry(target).or_insert(user)),
            Fact::Found(finding) => self.findings.push(finding),
            Fact::Duty(duty) => drop(self.duties.insert(duty)),
            Fact::Ended(reason) => self.ended = Some(reason),
        }
    }

    pub fn kept(&self, is_wanted: impl Fn(&Kind) -> bool) -> impl Iterator<Item = (&Kind, Object)> {
        let kinds = self.kept.iter().filter(move |(kind, _)| is_wanted(kind));
        kinds.flat_map(|(kind, all)| all.iter().map(move |one| (kind, one.unpack())))
    }

    pub fn all(&self, kind: &Kind) -> impl Iterator<Item = Object> {
        self.kept(|other| other.is(kind)).map(|(_, object)| object)
    }

    pub fn claims(&self) -> u64 {
        self.counts.get(&Kind::CLAIM).copied().unwrap_or_default()
    }
}

impl Source {
    pub fn surveyed(&self) -> impl Iterator<Item = (&str, &Holdings)> {
        let all = self.holdings.iter().filter(|(name, _)| self.surveyed.contains(*name));
        all.map(|(name, holdings)| (name.as_str(), holdings))
    }

    /// Of any namespace, or of none.
    pub fn kept(&self, is_wanted: impl Fn(&Kind) -> bool + Copy) -> impl Iterator<Item = (&Kind, Object)> {
        self.holdings.values().flat_map(move |holdings| holdings.kept(is_wanted))
    }

    pub fn all(&self, kind: &Kind) -> impl Iterator<Item = Object> {
        self.holdings.values().flat_map(|holdings| holdings.all(kind))
    }
}
