//! Which destination objects a run may delete.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::park::Switches;
use super::select::{self, Verdict};
use super::{Planner, hold, overwrite_entry};
use crate::api::{Kind, Object, ObjectRef, keys};

/// Finalizers that only wait, as opposed to deleting something outside the cluster.
const HARMLESS_FINALIZERS: [&str; 2] =
    ["kubernetes.io/pvc-protection", "service.kubernetes.io/load-balancer-cleanup"];

/// The names in one source namespace, selected or not, of each kind that was listed in full.
#[derive(Default)]
pub struct Presence(HashMap<Kind, HashSet<String>>);

#[derive(Clone, Debug, PartialEq)]
pub enum Purge {
    Leave,
    Delete,
    /// Gone from the source, but not safe to delete.
    Spare(String),
    /// The same for a claim, which is to be marked as started: its workloads may be gone by the next run.
    SpareAndMark(String),
}

/// What the destination shows of a claim's use.
#[derive(Default)]
pub struct ClaimUsage {
    pub pod: Option<String>,
    pub has_started_workloads: bool,
}

impl Presence {
    pub fn record(&mut self, kind: &Kind, names: impl Iterator<Item = String>) {
        self.0.insert(kind.clone(), names.collect());
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.0.keys()
    }

    /// The kind, if the source is known to have no such object. An unlisted kind is unknown.
    fn lacks(&self, id: (&str, &str), name: &str) -> Option<&Kind> {
        self.0.iter().find(|(kind, names)| kind.id() == id && !names.contains(name)).map(|(kind, _)| kind)
    }
}

impl Planner {
    /// Where an earlier run would have left a Job or Pod waiting for activation.
    pub fn parked_place(&self, source: &ObjectRef) -> ObjectRef {
        let namespace = self.spec.destination_namespace(source.namespace());
        let place = source.kind.at(namespace, &source.name);
        if !source.kind.is(&Kind::POD) {
            return place;
        }
        hold::wrap(&Kind::POD, &Object::new(&place, json!({}))).reference(&Kind::CONFIG_MAP)
    }

    /// Whether activation would start this copy of `source`, which has never run.
    pub fn is_waiting_copy(&self, source: &ObjectRef, live: &Object) -> bool {
        let is_parked = live.annotation(keys::PARKED).is_some() && live.at("/status/startTime").is_null();
        self.is_stamped(live, source.namespace.as_deref())
            && live.annotation(keys::STARTED).is_none()
            && (is_parked || hold::is_holder(live))
    }

    /// For a claim that [`Self::purge`] would delete.
    pub fn purge_claim(&self, claim: &ObjectRef, usage: &ClaimUsage) -> Purge {
        match &usage.pod {
            Some(pod) if self.may_overwrite(claim) => {
                Purge::Spare(format!("pod {pod} uses it on the destination"))
            }
            None if self.may_overwrite(claim) || !usage.has_started_workloads => Purge::Delete,
            _ => Purge::SpareAndMark(has_run_on_destination(claim)),
        }
    }

    pub fn purge(&self, kind: &Kind, live: &Object, source_namespace: &str, presence: &Presence) -> Purge {
        if !self.is_stamped(live, Some(source_namespace)) || presence.lacks(kind.id(), live.name()).is_none()
        {
            return Purge::Leave;
        }
        let held = hold::peek(live);
        let original = held.as_ref().unwrap_or(live);
        let Some(original_kind) = presence.lacks(hold::kind_of(original), original.name()) else {
            return Purge::Leave;
        };
        // Controllers copy their own annotations, stamps and all, to what they make.
        let is_a_copy = !live.owners().is_empty() && select::is_rebuilt_by_owner(kind, live, &self.spec);
        if is_a_copy
            || kind.is(&Kind::SERVICE_ACCOUNT)
            || select::verdict(original_kind, original, &self.spec) != Verdict::Move
        {
            return Purge::Leave;
        }
        let reference = live.reference(kind);
        let is_running = Switches::of(kind, live, &self.registry).is_ok_and(|switches| switches.are_on(live));
        let has_run = is_running || live.annotation(keys::STARTED).is_some();
        let holds_data = kind.is(&Kind::CLAIM) || !live.items("/spec/volumeClaimTemplates").is_empty();
        if has_run && (holds_data || !self.spec.start_applications) && !self.may_overwrite(&reference) {
            return Purge::Spare(has_run_on_destination(&reference));
        }
        let mut finalizers = live.items("/metadata/finalizers").iter().filter_map(|name| name.as_str());
        match finalizers.find(|name| !HARMLESS_FINALIZERS.contains(name)) {
            Some(name) => Purge::Spare(format!(
                "its finalizer {name} might delete something that the source shares; delete it by hand"
            )),
            None => Purge::Delete,
        }
    }
}

fn has_run_on_destination(object: &ObjectRef) -> String {
    format!(
        "it has run on the destination; to delete it, add {} to spec.overwriteStarted",
        overwrite_entry(object)
    )
}
