//! From one object of the source to the item that a run applies.

use std::sync::Arc;

use super::arrivals::Arrivals;
use super::digest::{self, Lineage};
use super::gitops::Manager;
use super::helm::UnreadableRelease;
use super::managers::ENTRIES;
use super::order::{Wave, wave};
use super::ownership::Ownership;
use super::park::{ParkError, Switches, has_outlived_its_parking};
use super::remarks::Remark;
use super::skew::Support;
use super::switch::Switch;
use super::transform::{TransformError, Transformed};
use super::{Planner, clean, effects, finalizers, finished, hold, reclass, safeguard};
use crate::api::{CopyState, Kind, Object, ObjectRef, Owner, Packed, RegisteredKind, keys};

/// One object that is meant to move.
#[derive(Clone)]
pub struct Item {
    pub source: ObjectRef,
    pub source_uid: String,
    /// Of a claim that has been reclassed.
    pub former_uids: Vec<String>,
    /// Where it goes, which for a held object is a ConfigMap.
    pub target: ObjectRef,
    pub desired: Packed,
    /// The `managedFields` that it is to have, where they matter.
    pub managers: Option<Packed>,
    pub remarks: Vec<Remark>,
    pub wave: Wave,
    /// Its owners, by their UIDs at the source.
    pub owners: Vec<Owner>,
    pub owns_claims: bool,
    /// The UIDs of the custom resources that hang from it and stay behind. Their pods are its own.
    pub intermediates: Vec<String>,
    /// What GitOps keeps it by at the source, whatever a transformation makes of the marks.
    pub kept_by: Vec<Manager>,
    /// The PersistentVolume of a bound claim.
    pub volume: Option<String>,
    /// The UID of the object that the source's was itself migrated from.
    pub copied_from: Option<String>,
    pub lineage: Lineage,
    /// What its namespace once received from the destination, in case it has replaced one of those.
    pub arrivals: Option<Arc<Arrivals>>,
    /// Its destination is known never to have run, so an edit there is only drift.
    pub corrects_drift: bool,
    pub transformed: Option<Box<Transformed>>,
}

#[derive(Debug, thiserror::Error)]
pub enum DraftError {
    #[error(transparent)]
    Park(#[from] ParkError),
    #[error(transparent)]
    Transform(#[from] TransformError),
    #[error(transparent)]
    Release(#[from] UnreadableRelease),
}

/// An object that will not be applied, and has an entry that says why.
pub struct Omission {
    pub source: ObjectRef,
    pub cause: Omitted,
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Omitted {
    Skipped,
    /// It has run to its end, so a copy that is waiting to run must be withdrawn.
    Finished,
    Failed,
    TransformationFailed,
}

impl Planner {
    /// The object as the destination should have it, whether or not it would be selected.
    pub fn item(&self, kind: &Kind, mut object: Object) -> Result<Item, DraftError> {
        if kind.is(&Kind::CLAIM) {
            safeguard::unanchor(&mut object);
        }
        let (source, source_uid, owners) = (object.reference(kind), object.uid().to_owned(), object.owners());
        let copied_from = object.annotation(keys::SOURCE_UID).map(str::to_owned);
        let former_uids = object.former_uids().filter(|_| kind.is(&Kind::CLAIM)).map(str::to_owned).collect();
        let is_bound_claim = kind.is(&Kind::CLAIM) && object.text("/status/phase") == "Bound";
        let volume = is_bound_claim.then(|| object.text("/spec/volumeName").to_owned());
        let (lineage, mut notes) = (Lineage::of(kind, &object, &self.registry), digest::notes(&object));
        let last_slot = kind.is(&Kind::CRON_JOB).then(|| last_slot(&object).to_owned());
        let (ownership, (guards, left)) = (Ownership::of(&object), finalizers::sort(&object));
        let remarks = self.remarks_about(kind, &object, &left);
        let is_done = kind.is(&Kind::JOB) && finished::is_finished(kind, &object);
        let outcome = is_done.then(|| finished::last_status(&object, !self.skew.is_older_than(31)));
        let changes: Vec<_> = effects::of(kind.id(), &object).flat_map(|effect| &effect.set).collect();
        if has_outlived_its_parking(&object) {
            Switches::of(kind, &object, &self.registry)?.forget(&mut object);
        }

        clean::clean(kind, &mut object, &self.spec);
        object.set(finalizers::FINALIZERS, (!guards.is_empty()).then_some(guards));
        self.keep_registered_status(kind, &mut object)?;
        // What is held is created as it ran, however its source has been stopped.
        if self.is_held(kind) && object.annotation(keys::PARKED).is_some() {
            let switches = Switches::of(kind, &object, &self.registry)?;
            switches.unpark(&mut object);
            switches.forget(&mut object);
        }
        for change in changes {
            Switch::registered(change, &object)?
                .iter()
                .for_each(|switch| switch.write(&mut object, switch.off.clone()));
        }
        self.skew.forget_defaults(kind, &mut object);
        let kept_by = Manager::of(&object);
        self.translate(kind, &mut object)?;
        if let Some(asked) = self.spec.reclass.as_ref().filter(|_| kind.is(&Kind::CLAIM)) {
            reclass::make_temporary(asked, &mut object, &source_uid);
        }
        let transformed = self.transformations.apply(&source, &mut object)?.map(Box::new);
        self.confine(kind, &mut object);
        self.stamp(&mut object, &source, &source_uid);
        if digest::is_kept_for(kind) && !hold::is_holder(&object) {
            object.annotate(keys::SOURCE_DIGEST, &lineage.own.to_string());
            notes.retain(|key| object.annotation(key).is_some());
            object.set(
                &Object::annotation_pointer(keys::NOTES),
                (!notes.is_empty()).then(|| Vec::from_iter(notes).join(",")),
            );
        }
        if let Some(slot) = last_slot.filter(|slot| !slot.is_empty()) {
            object.annotate(keys::LAST_SCHEDULED, &slot);
        }
        if is_bound_claim {
            if self.spec.includes_volumes() { CopyState::Pending } else { CopyState::Reattached }
                .record(&mut object);
        }
        let is_served = |version: &str| self.skew.support(kind.id(), version) == Support::Served;
        object.set(ENTRIES, ownership.map(|all| all.for_copy(&object, is_served).render()));
        let (target, wave) =
            (object.reference(kind), if is_done { Wave::Policies } else { self.wave(kind, &object) });
        let (target, mut object) = match outcome {
            Some(status) => {
                object.set("/status", status);
                object.annotate(keys::ARRIVED_FINISHED, "true");
                (target, object)
            }
            None if self.spec.start_applications => (target, self.started(kind, object)),
            None => self.parked(&source, object)?,
        };
        let is_to_be_started =
            kind.is(&Kind::CLAIM) || self.is_held(kind) || object.annotation(keys::PARKED).is_some();
        if let Some(run) = self.cutover.as_ref().filter(|_| is_to_be_started) {
            object.annotate(keys::CUTOVER, run);
        }
        let managers = object.remove(ENTRIES).map(|entries| Object::from(entries).pack());
        let desired = object.pack();
        Ok(Item {
            source,
            source_uid,
            former_uids,
            target,
            desired,
            managers,
            remarks,
            wave,
            owners,
            owns_claims: false,
            intermediates: Vec::new(),
            kept_by,
            volume,
            copied_from,
            lineage,
            arrivals: None,
            corrects_drift: false,
            transformed,
        })
    }

    /// Parks an item of a run that otherwise starts applications. `None` if it is no workload.
    pub fn hold_back(&self, item: &Item) -> Result<Option<Item>, ParkError> {
        let mut object = item.desired.unpack();
        if object.annotation(keys::STARTED).is_none() {
            return Ok(None);
        }
        object.remove_annotation(keys::STARTED);
        object.set(ENTRIES, item.managers.as_ref().map(Packed::unpack));
        let (target, mut object) = self.parked(&item.source, object)?;
        let managers = object.remove(ENTRIES).and(item.managers.clone());
        Ok(Some(Item { target, desired: object.pack(), managers, ..item.clone() }))
    }

    /// The item as it would be once it was started.
    pub fn running_form(&self, item: &Item) -> Object {
        let desired = item.desired.unpack();
        self.started(&item.source.kind, hold::peek(&desired).unwrap_or(desired))
    }

    /// A form that runs nothing, for an object that is about to be created and must not run before it has its status.
    pub fn paused_for_its_status(&self, kind: &Kind, object: &Object) -> Option<Object> {
        let mut paused = object.clone();
        if finished::is_finished(kind, object) {
            // Not parked, or an activation could start it.
            paused.set("/spec/suspend", true);
            return (paused != *object).then_some(paused);
        }
        self.registry
            .readable(kind.id())
            .filter(|it| !it.kept_status.is_empty() && !object.at("/status").is_null())?;
        let switches = Switches::of(kind, object, &self.registry).ok()?;
        switches.park(&mut paused);
        switches.are_on(object).then_some(paused)
    }

    fn wave(&self, kind: &Kind, object: &Object) -> Wave {
        // Its status must be there before the resource that it belongs to starts.
        let is_a_part = |it: &RegisteredKind| !it.kept_status.is_empty() && it.suspends().next().is_none();
        if self.registry.readable(kind.id()).is_some_and(is_a_part) {
            Wave::Grants
        } else {
            wave(kind, object)
        }
    }

    fn keep_registered_status(&self, kind: &Kind, object: &mut Object) -> Result<(), ParkError> {
        match self.registry.find(kind).map_err(ParkError::Registration)? {
            Some(registered) if registered.keep_status => {}
            Some(RegisteredKind { kept_status, .. }) if object.at("/status").is_object() => {
                object.retain_keys("/status", |field| kept_status.iter().any(|kept| kept == field));
            }
            _ => drop(object.remove("/status")),
        }
        Ok(())
    }

    fn stamp(&self, object: &mut Object, source: &ObjectRef, uid: &str) {
        object.annotate(keys::MIGRATED, "true");
        object.annotate(keys::SOURCE_UID, uid);
        object.annotate(keys::SOURCE_CLUSTER, &self.source_cluster);
        if let Some(namespace) = &source.namespace {
            object.annotate(keys::SOURCE_NAMESPACE, namespace);
        }
    }

    fn is_held(&self, kind: &Kind) -> bool {
        kind.is(&Kind::POD) || self.registry.stashes(kind.id())
    }

    fn started(&self, kind: &Kind, mut object: Object) -> Object {
        let switches = Switches::of(kind, &object, &self.registry).ok();
        if let Some(switches) = switches.as_ref().filter(|_| object.annotation(keys::PARKED).is_some()) {
            switches.unpark(&mut object);
        }
        if self.is_held(kind) || switches.is_none_or(|switches| switches.are_on(&object)) {
            object.annotate(keys::STARTED, "true");
        }
        object
    }

    fn parked(&self, source: &ObjectRef, mut object: Object) -> Result<(ObjectRef, Object), ParkError> {
        if self.is_held(&source.kind) {
            let mut holder = hold::wrap(&source.kind, &object);
            self.stamp(&mut holder, source, object.annotation(keys::SOURCE_UID).unwrap_or_default());
            return Ok((holder.reference(&Kind::CONFIG_MAP), holder));
        }
        let switches = Switches::of(&source.kind, &object, &self.registry)?;
        if switches.exist() {
            switches.park(&mut object);
            object.set_label(keys::MIGRATED, "true");
        }
        Ok((object.reference(&source.kind), object))
    }
}

impl DraftError {
    pub fn cause(&self) -> Omitted {
        match self {
            Self::Park(_) | Self::Release(_) => Omitted::Failed,
            Self::Transform(_) => Omitted::TransformationFailed,
        }
    }
}

impl Omission {
    pub fn is_a_failure(&self) -> bool {
        matches!(self.cause, Omitted::Failed | Omitted::TransformationFailed)
    }
}

impl Item {
    /// At the source: its own, and those of its intermediates.
    pub fn uids(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.source_uid).chain(&self.intermediates)
    }

    /// Whether this object of the destination is what the source's was itself migrated from.
    pub fn was_copied_from(&self, live: &Object) -> bool {
        self.copied_from.as_deref().is_some_and(|uid| live.is_or_was(uid))
    }

    /// An object that is not a copy of any other.
    pub fn plain(target: ObjectRef, object: &Object) -> Self {
        Self {
            source: target.clone(),
            former_uids: Vec::new(),
            source_uid: String::new(),
            wave: wave(&target.kind, object),
            target,
            desired: object.pack(),
            managers: None,
            remarks: Vec::new(),
            owners: Vec::new(),
            owns_claims: false,
            intermediates: Vec::new(),
            kept_by: Vec::new(),
            volume: None,
            copied_from: None,
            lineage: Lineage::default(),
            arrivals: None,
            corrects_drift: false,
            transformed: None,
        }
    }

    pub fn is_held(&self) -> bool {
        self.source.kind != self.target.kind
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut Object)) {
        let mut desired = self.desired.unpack();
        edit(&mut desired);
        self.desired = desired.pack();
    }

    /// Its remarks, and any others, as one text.
    pub fn describe(&self, more: impl IntoIterator<Item = String>) -> String {
        let remarks = self.remarks.iter().map(|remark| remark.text.clone());
        more.into_iter().filter(|text| !text.is_empty()).chain(remarks).collect::<Vec<_>>().join("; ")
    }
}

/// A CronJob that is itself a parked copy has not yet learnt its source's.
fn last_slot(cron_job: &Object) -> &str {
    cron_job
        .text("/status/lastScheduleTime")
        .max(cron_job.annotation(keys::LAST_SCHEDULED).unwrap_or_default())
}
