//! The inputs of every decision that one run makes about an object.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{Registry, Skew, transform};
use crate::api::{MigrationSpec, ObjectRef, OnConflict};

/// What keeps a rehearsal to itself.
#[derive(Clone, Default)]
pub struct Confinement {
    /// The UID of the run.
    pub run: String,
    /// `None` if the copy is not cut off.
    pub gate: Option<Gate>,
}

/// Keeps each pod from starting until its own node has cut it off. Many network plugins take a moment for that.
#[derive(Clone)]
pub struct Gate {
    pub image: String,
    pub pull_secrets: Vec<String>,
    pub command: Vec<String>,
}

/// Everything that decides what one run does with an object.
#[derive(Clone, Default)]
pub struct Planner {
    pub spec: MigrationSpec,
    /// The source namespaces.
    pub namespaces: BTreeSet<String>,
    pub source_cluster: String,
    /// Cluster-scoped objects reach beyond a namespace, so they move only on an administrator's word.
    pub is_admin: bool,
    pub on_conflict: OnConflict,
    pub registry: Rc<Registry>,
    pub skew: Skew,
    pub rancher_projects: BTreeMap<String, String>,
    pub transformations: transform::Transformations,
    /// The UID of the run, if it is a cutover. It marks what that run is to start.
    pub cutover: Option<String>,
    /// Set for the throw-away copy of a rehearsal.
    pub confinement: Option<Confinement>,
    /// It is one of a schedule's runs.
    pub keeps_a_standby: bool,
    /// Annotations that say which run last wrote an object. They never cause a write.
    pub signature: Vec<(&'static str, String)>,
}

impl Planner {
    pub fn destination_namespaces(&self) -> impl Iterator<Item = &str> {
        self.namespaces.iter().map(|source| self.spec.destination_namespace(source))
    }

    /// Whether `spec.overwriteStarted` names this destination object.
    pub fn may_overwrite(&self, object: &ObjectRef) -> bool {
        let is_its_namespace = |namespace: &str| {
            [namespace, self.spec.destination_namespace(namespace)].contains(&object.namespace())
        };
        let is_it =
            |kind: &str, name: &str| kind.eq_ignore_ascii_case(&object.kind.name) && name == object.name;
        self.spec.overwrite_started.iter().any(|entry| match entry.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => is_it(kind, name),
            [namespace, kind, name] => is_its_namespace(namespace) && is_it(kind, name),
            _ => false,
        })
    }
}

/// How `spec.overwriteStarted` would name this object.
pub fn overwrite_entry(object: &ObjectRef) -> String {
    let scope = object.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
    format!("{scope}{}/{}", object.kind, object.name)
}
