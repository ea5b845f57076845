//! Every decision about objects, as plain functions with no I/O.
//!
//! An object read at the source is sighted ([`Planner::sight`]): selected, cleaned, translated
//! and parked. A namespace's sightings are then settled together into [`Item`]s. For each item,
//! [`Planner::decide`] compares it with the destination and says what to write, if anything.

pub mod application;
pub mod classes;
mod clean;
mod converge;
pub mod diff;
mod draft;
pub mod fitness;
pub mod gitops;
pub mod hold;
mod merge;
pub mod needs;
pub mod node_ports;
mod order;
pub mod park;
pub mod placement;
pub mod pods;
mod purge;
pub mod quota;
mod registry;
pub mod safeguard;
pub mod scope;
pub mod select;
pub mod storage;
pub mod transform;
mod translate;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use converge::{Links, Refusal, Step};
pub use draft::{Item, Omission, settle};
pub use order::Wave;
pub use purge::{Presence, Purge};
pub use registry::Registry;

use crate::api::{MigrationSpec, ObjectRef, OnConflict};

/// Everything that decides what one run does with an object.
#[derive(Default)]
pub struct Planner {
    pub spec: MigrationSpec,
    /// The source namespaces.
    pub namespaces: BTreeSet<String>,
    pub source_cluster: String,
    pub on_conflict: OnConflict,
    pub registry: Rc<Registry>,
    pub rancher_projects: BTreeMap<String, String>,
    pub transformations: transform::Transformations,
    /// The UID of the run, if it is a cutover. It marks what that run is to start.
    pub cutover: Option<String>,
    /// Annotations that say which run last wrote an object. They never cause a write.
    pub signature: Vec<(&'static str, String)>,
}

impl Planner {
    /// Whether `spec.overwriteStarted` names this destination object.
    pub fn may_overwrite(&self, object: &ObjectRef) -> bool {
        let is_its_namespace = |namespace: &str| {
            [namespace, self.spec.destination_namespace(namespace)]
                .contains(&object.namespace.as_deref().unwrap_or(""))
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
