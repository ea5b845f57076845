//! The states of a change of class, as pure decisions and edits of a claim.

use jiff::Timestamp;
use serde_json::json;

use crate::api::{ATTRIBUTES_CLASS, CURRENT_CLASS, MODIFY_ERROR, Modification, Object};
use crate::csi::{CallError, Code};
use crate::resizer::conditions;
use crate::resizer::pace::Retry;

const STATUS: &str = "/status/modifyVolumeStatus";
const MODIFYING: &str = "ModifyingVolume";

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Have the driver apply `class`. That is not the `spec`'s while an earlier one is pinned.
    Apply { class: String, spec: String },
    /// The spec names no class any more, and nothing is in progress.
    Cancel,
}

pub fn is_in_progress(claim: &Object) -> bool {
    matches!(Modification::of(claim), Some(Modification::InProgress(target)) if !target.is_empty())
}

pub fn next(claim: &Object, is_uncertain: bool) -> Option<Step> {
    let spec = claim.text(ATTRIBUTES_CLASS);
    let class = match Modification::of(claim) {
        None if spec == claim.text(CURRENT_CLASS) => return None,
        Some(Modification::InProgress(target)) if is_pinned(claim, is_uncertain) => target,
        _ if spec.is_empty() => {
            return (conditions::has(claim, MODIFYING) || is_idly_pending(claim)).then_some(Step::Cancel);
        }
        _ => spec,
    };
    Some(Step::Apply { class: class.to_owned(), spec: spec.to_owned() })
}

/// Whether the target must be seen through, whatever the spec has become.
pub fn is_pinned(claim: &Object, is_uncertain: bool) -> bool {
    is_in_progress(claim) && (is_uncertain || claim.text(ATTRIBUTES_CLASS).is_empty())
}

/// Nothing was ever asked of the driver, so nothing needs remembering.
fn is_idly_pending(claim: &Object) -> bool {
    Modification::of(claim) == Some(Modification::Pending(""))
}

pub fn cancel(claim: &mut Object) {
    conditions::remove(claim, &[MODIFYING]);
    if is_idly_pending(claim) {
        claim.remove(STATUS);
    }
}

pub fn postpone(claim: &mut Object) {
    claim.set(&format!("{STATUS}/status"), "Pending");
}

pub fn begin(claim: &mut Object, class: &str, now: Timestamp) {
    claim.set(STATUS, json!({"status": "InProgress", "targetVolumeAttributesClassName": class}));
    conditions::set(claim, MODIFYING, None, &format!("The change to class {class} is under way"), now);
}

pub fn fail(claim: &mut Object, class: &str, error: &CallError, now: Timestamp) {
    if retry_after(error) == Retry::Slowly {
        claim.set(&format!("{STATUS}/status"), "Infeasible");
    }
    conditions::set(claim, MODIFYING, None, &format!("The change to class {class} awaits a retry"), now);
    conditions::set(claim, MODIFY_ERROR, Some(&error.reason()), error.text(), now);
}

pub fn retry_after(error: &CallError) -> Retry {
    if error.code == Code::InvalidArgument { Retry::Slowly } else { Retry::SOON }
}

pub fn finish(claim: &mut Object, class: &str) {
    claim.set(CURRENT_CLASS, class);
    claim.remove(STATUS);
    conditions::remove(claim, &[MODIFYING, MODIFY_ERROR]);
}
