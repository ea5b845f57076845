//! Which destination objects a run may delete.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::arrivals::Arrivals;
use super::digest::{self, Digest};
use super::edits::is_as_written;
use super::park::Switches;
use super::remarks::Remark;
use super::select::{self, Verdict};
use super::translate::subject_namespace;
use super::{Item, Planner, hold, overwrite_entry};
use crate::api::{Kind, Object, ObjectRef, keys};
use crate::handover::{Edits, Ruling, Usage};

/// Finalizers that only wait, as opposed to deleting something outside the cluster.
const HARMLESS_FINALIZERS: [&str; 2] =
    ["kubernetes.io/pvc-protection", "service.kubernetes.io/load-balancer-cleanup"];

/// What one source namespace has.
#[derive(Default)]
pub struct Presence {
    /// Selected or not, of each kind that was listed in full.
    names: HashMap<Kind, HashSet<String>>,
    /// Kinds that are known to have no orphans.
    settled: HashSet<Kind>,
    /// What it once received from the destination, if this is the way back.
    pub arrivals: Arc<Arrivals>,
    /// See [`Item`](super::Item).
    pub corrects_drift: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Purge {
    Leave,
    Delete,
    /// A standby's copy that is not to be purged, but to be marked so that no failover starts it, and no failback
    /// takes it along.
    Retire,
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
    /// A file that no pass has put there.
    pub written: Option<String>,
}

impl Presence {
    pub fn record(&mut self, kind: &Kind, names: impl Iterator<Item = String>) {
        self.names.insert(kind.clone(), names.collect());
    }

    /// Those to look through for orphans.
    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.names.keys().filter(|kind| !self.settled.contains(kind))
    }

    pub(super) fn confine_to(&mut self, kinds: &HashSet<(&str, &str)>) {
        self.settled = self.names.keys().filter(|kind| !kinds.contains(&kind.id())).cloned().collect();
    }

    /// The kind, if the source is known to have no such object. An unlisted kind is unknown.
    fn lacks(&self, id: (&str, &str), name: &str) -> Option<&Kind> {
        self.names.iter().find(|(kind, names)| kind.id() == id && !names.contains(name)).map(|(kind, _)| kind)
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
        let ClaimUsage { pod, has_started_workloads, written } = usage;
        let (runs, has_changed) = (pod.is_some(), written.is_some());
        let is_unused = Usage { runs, has_run: *has_started_workloads, has_changed, has_handed_over: false }
            .may_overwrite();
        match (pod, written) {
            (Some(pod), _) if self.may_overwrite(claim) => {
                Purge::Spare(format!("pod {pod} uses it on the destination"))
            }
            _ if self.may_overwrite(claim) || is_unused => Purge::Delete,
            (_, Some(file)) => {
                Purge::SpareAndMark(unless_named(&format!("it has taken writes, such as to {file},"), claim))
            }
            _ => Purge::SpareAndMark(unless_named("it has run", claim)),
        }
    }

    pub fn purge(&self, kind: &Kind, live: &Object, source_namespace: &str, presence: &Presence) -> Purge {
        let is_a_copy = self.is_stamped(live, Some(source_namespace));
        if presence.lacks(kind.id(), live.name()).is_none()
            || !(is_a_copy || presence.arrivals.has(live.uid()))
        {
            return Purge::Leave;
        }
        let held = hold::peek(live);
        let original = held.as_ref().unwrap_or(live);
        let Some(original_kind) = presence.lacks(hold::kind_of(original), original.name()) else {
            return Purge::Leave;
        };
        // Controllers copy their own annotations, stamps and all, to what they make.
        if select::rebuilder(kind, live, &self.spec).is_some()
            || select::verdict(original_kind, original, &self.spec) != Verdict::Move
        {
            return Purge::Leave;
        }
        let reference = live.reference(kind);
        // A failover may come at any time, and could not take rights away itself.
        if !self.spec.purges() && !kind.is(&Kind::ROLE_BINDING) {
            return if self.runs(kind, live) || kind.is(&Kind::CLAIM) { Purge::Leave } else { Purge::Retire };
        }
        if kind.is(&Kind::SERVICE_ACCOUNT) {
            return Purge::Spare(
                "it is an account, which the destination may have added to; delete it there".to_owned(),
            );
        }
        if kind.is(&Kind::CLAIM) && !(self.spec.purge_deleted_resources && is_a_copy) {
            return Purge::Spare("it is a claim; delete it there, once nobody needs its data".to_owned());
        }
        if let Some(doubt) = self.doubt(kind, live, presence).filter(|_| !self.may_overwrite(&reference)) {
            return Purge::Spare(unless_named(doubt, &reference));
        }
        let mut finalizers = live.items("/metadata/finalizers").iter().filter_map(|name| name.as_str());
        match finalizers.find(|name| !HARMLESS_FINALIZERS.contains(name)) {
            Some(name) => Purge::Spare(format!(
                "its finalizer {name} might delete something that the source shares; delete it by hand"
            )),
            None => Purge::Delete,
        }
    }

    pub fn runs(&self, kind: &Kind, live: &Object) -> bool {
        kind.is(&Kind::POD)
            || Switches::of(kind, live, &self.registry).is_ok_and(|switches| switches.are_on(live))
    }

    /// Whether this run looks for what the source has lost.
    pub fn seeks_orphans(&self) -> bool {
        self.spec.purges() || self.keeps_a_standby
    }

    /// Whether it is a copy that a schedule has retired, and nobody has started or changed it since.
    pub(super) fn is_retired(&self, kind: &Kind, object: &Object) -> bool {
        let is_untouched = || {
            Digest::noted(object, keys::DIGEST)
                .is_none_or(|noted| noted == Digest::of(kind, object, &self.registry))
        };
        object.annotation(keys::RETIRED).is_some() && !self.runs(kind, object) && is_untouched()
    }

    /// For a ClusterRoleBinding of the destination that the source has lost: takes out the subjects that this run's
    /// namespaces have added. `None` if there are none.
    pub fn revocation(&self, mut live: Object) -> Option<Item> {
        let added: Object = serde_json::from_str(live.annotation(keys::MERGED)?).ok()?;
        let is_this_runs = |subject: &Value| {
            subject_namespace(subject)
                .is_some_and(|name| self.destination_namespaces().any(|own| own == name))
        };
        added.items("/subjects").iter().any(is_this_runs).then(|| {
            live.retain_keys("/metadata", |key| matches!(key, "name" | "labels" | "annotations"));
            live.remove("/subjects");
            let remarks = vec![Remark::plain("the source has lost it, so its subjects are taken out")];
            Item { remarks, ..Item::plain(live.reference(&Kind::CLUSTER_ROLE_BINDING), &live) }
        })
    }

    /// What an orphan may have that the source never had.
    fn doubt(&self, kind: &Kind, live: &Object, presence: &Presence) -> Option<&'static str> {
        let runs = self.runs(kind, live);
        let holds_data = kind.is(&Kind::CLAIM) || !live.items("/spec/volumeClaimTemplates").is_empty();
        // A cutover retires a parked workload, and leaves its claims.
        let has_handed_over = self.spec.cutover && !kind.is(&Kind::CLAIM);
        let usage = Usage {
            runs,
            has_run: live.annotation(keys::STARTED).is_some(),
            has_changed: false,
            has_handed_over,
        };
        if !usage.may_overwrite() && (holds_data || !self.spec.start_applications) {
            return Some("it has run");
        }
        let is_edited =
            |found| !is_as_written(live, found) && !presence.arrivals.has_as_it_is(live.uid(), found);
        let on_destination = digest::is_kept_for(kind)
            && !hold::is_holder(live)
            && is_edited(Digest::of(kind, live, &self.registry));
        let edits = Edits { on_destination, at_source: true, destination_has_run: !presence.corrects_drift };
        (edits.ruling() != Ruling::Overwrite).then_some("it has been changed")
    }
}

fn unless_named(doubt: &str, object: &ObjectRef) -> String {
    format!(
        "{doubt} on the destination; to delete it, add {} to spec.overwriteStarted",
        overwrite_entry(object)
    )
}
