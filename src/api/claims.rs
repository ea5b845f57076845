//! The fields of claims and volumes, and what Drover records on a destination claim about its data.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Consistency, Object, keys};

/// Where a PersistentVolume says what becomes of it once its claim has gone.
pub const RECLAIM_POLICY: &str = "/spec/persistentVolumeReclaimPolicy";

pub const CLAIM_SIZE: &str = "/spec/resources/requests/storage";
pub const CLAIM_CAPACITY: &str = "/status/capacity/storage";
pub const RESIZE_STATE: &str = "/status/allocatedResourceStatuses/storage";
/// Of a claim, or of a volume.
pub const ATTRIBUTES_CLASS: &str = "/spec/volumeAttributesClassName";
pub const CURRENT_CLASS: &str = "/status/currentVolumeAttributesClassName";

/// Conditions that any resizer sets.
pub const MODIFY_ERROR: &str = "ModifyVolumeError";
pub const RESIZE_ERROR: &str = "ControllerResizeError";
pub const RESIZE_PENDING: &str = "FileSystemResizePending";

/// An unsettled change of a claim's attributes class, with the class that was last asked of the driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Modification<'a> {
    Pending(&'a str),
    InProgress(&'a str),
    Infeasible(&'a str),
}

impl<'a> Modification<'a> {
    pub fn of(claim: &'a Object) -> Option<Self> {
        let state = claim.at("/status/modifyVolumeStatus");
        let target = state["targetVolumeAttributesClassName"].as_str().unwrap_or_default();
        Some(match state["status"].as_str()? {
            "Pending" => Self::Pending(target),
            "Infeasible" => Self::Infeasible(target),
            _ => Self::InProgress(target),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyState {
    /// Made for a copy that has not begun.
    Pending,
    /// Torn: a pass in place has begun, and it or one over a neighbour has not ended.
    Incomplete,
    /// Its [`Staged`] changes are being applied, which can be finished without the source.
    Committing,
    /// All has arrived. Its [`Consistency`] says whether that is of one instant.
    Complete,
    /// No copy at all, but the source's own disk.
    Reattached,
}

impl CopyState {
    /// `None` for a claim that Drover has not made for a bound one. A state that this version
    /// does not know is taken for the one that promises least.
    pub fn of(claim: &Object) -> Option<Self> {
        let text = claim.annotation(keys::COPY_STATE)?;
        let mut known = [Self::Incomplete, Self::Committing, Self::Complete, Self::Reattached].into_iter();
        Some(known.find(|state| state.as_str() == text).unwrap_or(Self::Pending))
    }

    /// Whether the claim has a volume of its own, filled by movers.
    pub fn is_a_copy(claim: &Object) -> bool {
        Self::of(claim).is_some_and(|state| state != Self::Reattached)
    }

    /// Whether it is a complete copy that may be started.
    pub fn is_whole(claim: &Object) -> bool {
        let consistency = serde_json::from_value(json!(claim.annotation(keys::COPY_CONSISTENCY)));
        Self::of(claim) == Some(Self::Complete)
            && consistency.is_ok_and(|known: Consistency| known != Consistency::Live)
    }

    pub fn record(self, claim: &mut Object) {
        claim.annotate(keys::COPY_STATE, self.as_str());
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Incomplete => "Incomplete",
            Self::Committing => "Committing",
            Self::Complete => "Complete",
            Self::Reattached => "Reattached",
        }
    }
}

/// The state that a pass left a copy in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WholeCopy {
    pub checkpoint: String,
    pub consistency: Consistency,
    /// When the source was like this.
    pub time: String,
    /// The same for claims that were read at one instant.
    #[serde(default)]
    pub instant: String,
    /// No selector left out any of the namespace's others.
    #[serde(default)]
    pub is_of_every_claim: bool,
}

impl WholeCopy {
    pub fn record(&self, claim: &mut Object) {
        CopyState::Complete.record(claim);
        claim.remove_annotation(keys::COPY_STAGE);
        claim.annotate(keys::COPY_CHECKPOINT, &self.checkpoint);
        claim.annotate(keys::COPY_CONSISTENCY, &self.consistency.to_string());
        claim.annotate(keys::COPY_TIME, &self.time);
        claim.annotate(keys::COPY_INSTANT, &self.instant);
        if self.is_of_every_claim {
            claim.annotate(keys::COPY_SET, &self.instant);
        }
    }
}

/// All that it takes to deal with staged changes once their source is lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    /// Claims with the same one are committed all or none.
    pub round: String,
    /// The spec of a pod that can write to the volume.
    pub receiver: Value,
    /// What committing would make of the copy. Absent until every change has arrived.
    pub outcome: Option<WholeCopy>,
}

impl Staged {
    pub fn of(claim: &Object) -> Option<Self> {
        serde_json::from_str(claim.annotation(keys::COPY_STAGE)?).ok()
    }

    pub fn record(&self, claim: &mut Object) {
        claim.annotate(keys::COPY_STAGE, &json!(self).to_string());
    }
}
