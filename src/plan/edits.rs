//! Keeping what has been changed in an object on a side that has run.

use super::digest::{self, Digest};
use super::draft::Item;
use super::planner::{Planner, overwrite_entry};
use super::{diversion, hold, managers};
use crate::api::{Object, keys};
use crate::handover::{Edits, Ruling};

/// What is to be done in place of an update that would undo an edit.
#[derive(Debug)]
pub struct Objection {
    /// The destination's own, marked for the cutover that is to start it. `None` if the source's has changed too.
    pub kept: Option<Object>,
    pub reason: String,
}

impl Planner {
    /// `live` is this source's copy or original, and `update` is to replace it.
    pub(super) fn objection(&self, item: &Item, update: &Object, live: &Object) -> Option<Objection> {
        if !digest::is_kept_for(&item.target.kind)
            || hold::is_holder(live)
            || diversion::is_a_placeholder(live)
            || self.may_overwrite(&item.target)
        {
            return None;
        }
        let (lineage, found) = (item.lineage, self.digest(item, live));
        let is_the_original = item.was_copied_from(live);
        let edits = Edits {
            on_destination: !(is_as_written(live, found)
                || is_the_original && lineage.original == Some(found)
                || item.arrivals.as_ref().is_some_and(|all| all.has_as_it_is(live.uid(), found))),
            at_source: !(Digest::noted(live, keys::SOURCE_DIGEST) == Some(lineage.own)
                || is_the_original && lineage.is_as_copied),
            destination_has_run: !item.corrects_drift,
        };
        let remedy =
            || format!("to overwrite it, add {} to spec.overwriteStarted", overwrite_entry(&item.target));
        match edits.ruling() {
            Ruling::Overwrite => None,
            _ if self.digest(item, update) == found => None,
            Ruling::Keep => {
                let reason = format!(
                    "it has been changed on the destination, which has run, and is kept; {}",
                    remedy()
                );
                Some(Objection { kept: Some(ready_to_start(live.clone(), update)), reason })
            }
            Ruling::Conflict => {
                let reason = format!(
                    "it has been changed at the source, and on the destination, which has run; make them agree, or {}",
                    remedy()
                );
                Some(Objection { kept: None, reason })
            }
        }
    }

    pub fn digest(&self, item: &Item, object: &Object) -> Digest {
        Digest::of(&item.target.kind, object, &self.registry)
    }

    /// The digest that a stored object should bear, if admission has made it differ from what was sent.
    pub fn corrected_digest(&self, item: &Item, stored: &Object) -> Option<String> {
        let noted = Digest::noted(stored, keys::DIGEST)?;
        Some(self.digest(item, stored)).filter(|found| *found != noted).map(|found| found.to_string())
    }
}

/// `found` is its digest now. A copy that bears none is judged by who has written to it.
pub(super) fn is_as_written(live: &Object, found: Digest) -> bool {
    match Digest::noted(live, keys::DIGEST) {
        Some(noted) => noted == found,
        None => live.annotation(keys::MIGRATED).is_some() && managers::has_only_migrators(live),
    }
}

/// Gives what is kept all that a start needs. A count is no edit, so that is the source's.
fn ready_to_start(mut kept: Object, update: &Object) -> Object {
    let is_unsaved = kept.annotation(keys::PARKED).is_none();
    let saved = is_unsaved.then_some(keys::PARKED).into_iter().chain([keys::REPLICAS]);
    let saved = saved.filter(|_| update.annotation(keys::PARKED).is_some());
    for key in saved.chain([keys::CUTOVER, keys::LAST_SCHEDULED]) {
        update.annotation(key).into_iter().for_each(|value| kept.annotate(key, value));
    }
    kept.remove_annotation(keys::STOPPED_FOR);
    kept
}
