//! What Drover records on a destination claim about its data.

use super::{Object, keys};

/// Where a PersistentVolume says what becomes of it once its claim has gone.
pub const RECLAIM_POLICY: &str = "/spec/persistentVolumeReclaimPolicy";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyState {
    /// Made for a copy that has not begun.
    Pending,
    /// A pass has begun and not ended, so its files may mix two moments.
    Incomplete,
    Complete,
    /// No copy at all, but the source's own disk.
    Reattached,
}

impl CopyState {
    /// `None` for a claim that Drover has not made for a bound one. A state that this version
    /// does not know is taken for the one that promises least.
    pub fn of(claim: &Object) -> Option<Self> {
        let text = claim.annotation(keys::COPY_STATE)?;
        let mut known = [Self::Incomplete, Self::Complete, Self::Reattached].into_iter();
        Some(known.find(|state| state.as_str() == text).unwrap_or(Self::Pending))
    }

    /// Whether the claim has a volume of its own, filled by movers.
    pub fn is_a_copy(claim: &Object) -> bool {
        Self::of(claim).is_some_and(|state| state != Self::Reattached)
    }

    pub fn record(self, claim: &mut Object) {
        claim.annotate(keys::COPY_STATE, self.as_str());
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Incomplete => "Incomplete",
            Self::Complete => "Complete",
            Self::Reattached => "Reattached",
        }
    }
}
