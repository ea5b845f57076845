//! The states of an expansion, as pure decisions and edits of a claim.

use jiff::Timestamp;

use crate::api::{CLAIM_CAPACITY, CLAIM_SIZE, Object, RESIZE_ERROR, RESIZE_PENDING, RESIZE_STATE, keys};
use crate::capacity::quantity;
use crate::csi::{CallError, Code, Expansion};
use crate::resizer::conditions;

const ALLOCATED: &str = "/status/allocatedResources/storage";
const RESIZING: &str = "Resizing";
const IN_PROGRESS: &str = "ControllerResizeInProgress";
const CONDITIONS: [&str; 4] = [RESIZING, RESIZE_PENDING, RESIZE_ERROR, "NodeResizeError"];

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Have the volume grown to `size`. That is not the `request` while an earlier one is pinned.
    Grow { size: u64, request: u64 },
    /// The kubelet has finished, and needs the volume's former size no more.
    Tidy,
}

/// What the resizer knows that the claim does not show.
#[derive(Clone, Copy)]
pub struct Knowledge {
    pub expansion: Expansion,
    pub is_uncertain: bool,
    pub was_handed_over: bool,
}

pub fn is_wanted(claim: &Object) -> bool {
    claim.bytes(CLAIM_SIZE) > claim.bytes(CLAIM_CAPACITY)
}

pub fn is_in_progress(claim: &Object) -> bool {
    claim.text(RESIZE_STATE) == IN_PROGRESS
}

pub fn next(claim: &Object, knowledge: Knowledge) -> Option<Step> {
    if !is_wanted(claim) {
        return knowledge.was_handed_over.then_some(Step::Tidy);
    }
    let request = claim.bytes(CLAIM_SIZE);
    let allocated = Some(claim.bytes(ALLOCATED)).filter(|size| *size > 0).unwrap_or(request);
    let size = match claim.text(RESIZE_STATE) {
        "NodeResizePending" | "NodeResizeInProgress" => return None,
        // Before Kubernetes 1.32 the state is not kept, and only the condition tells.
        "" if conditions::has(claim, RESIZE_PENDING) => return None,
        IN_PROGRESS if knowledge.is_uncertain => allocated,
        // The disk has that size already. The kubelet tries again only once it is handed over again.
        "NodeResizeInfeasible" if knowledge.expansion == Expansion::Controller => allocated,
        _ => request,
    };
    Some(Step::Grow { size, request })
}

pub fn begin(claim: &mut Object, size: u64, now: Timestamp) {
    // What went wrong with another size no longer applies.
    if claim.bytes(ALLOCATED) != size {
        conditions::remove(claim, &CONDITIONS);
    }
    let message = format!("The volume is growing to {}", quantity::show(size));
    conditions::set(claim, RESIZING, None, &message, now);
    claim.set(ALLOCATED, quantity::show(size));
    claim.set(RESIZE_STATE, IN_PROGRESS);
    claim.remove(&Object::annotation_pointer(keys::NODE_EXPANSION_NOT_REQUIRED));
}

pub fn is_infeasible(error: &CallError) -> bool {
    matches!(error.code, Code::InvalidArgument | Code::OutOfRange | Code::NotFound)
}

pub fn fail(claim: &mut Object, error: &CallError, now: Timestamp) {
    if is_infeasible(error) {
        claim.set(RESIZE_STATE, "ControllerResizeInfeasible");
    }
    conditions::set(claim, RESIZE_ERROR, Some(&error.reason()), error.text(), now);
}

pub fn hand_over(claim: &mut Object, now: Timestamp) {
    conditions::remove(claim, &[RESIZE_ERROR]);
    conditions::set(claim, RESIZE_PENDING, None, "The file system will grow when a pod has it mounted", now);
    claim.set(RESIZE_STATE, "NodeResizePending");
}

pub fn finish(claim: &mut Object, capacity: u64) {
    claim.set(CLAIM_CAPACITY, quantity::show(capacity));
    claim.remove(RESIZE_STATE);
    conditions::remove(claim, &CONDITIONS);
    // Without it, the kubelet would try to grow a ReadWriteMany volume on every node.
    claim.annotate(keys::NODE_EXPANSION_NOT_REQUIRED, "true");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lowered_request_is_adopted_only_when_nothing_is_under_way() {
        let size = |state: &str, expansion, is_uncertain| {
            let mut claim = Object::from(json!({"status": {"capacity": {"storage": "1"}}}));
            [(CLAIM_SIZE, "2"), (ALLOCATED, "9"), (RESIZE_STATE, state)]
                .into_iter()
                .for_each(|(field, value)| claim.set(field, value));
            match next(&claim, Knowledge { expansion, is_uncertain, was_handed_over: true }) {
                Some(Step::Grow { size, .. }) => size,
                _ => 0,
            }
        };
        assert_eq!(size(IN_PROGRESS, Expansion::Controller, true), 9);
        assert_eq!(size(IN_PROGRESS, Expansion::Controller, false), 2);
        assert_eq!(size("ControllerResizeInfeasible", Expansion::Controller, false), 2);
        assert_eq!(size("NodeResizeInfeasible", Expansion::Controller, false), 9);
        assert_eq!(size("NodeResizeInfeasible", Expansion::NodeOnly, false), 2);
        assert_eq!(size("NodeResizeInProgress", Expansion::Controller, false), 0);
    }
}
