//! What a sender keeps from one pass to the next.

use parking_lot::Mutex;

use super::sent_sums::SentSums;
use crate::mover::memory::{Budget, Memory};
use crate::mover::volume::Record;

pub struct Kept {
    pub(super) memory: Memory,
    pub(super) sums: Mutex<SentSums>,
    /// Taken as a pass begins, so that nothing is built on one that was cut short.
    pub(super) last: Option<LastPass>,
}

pub(super) struct LastPass {
    pub id: u64,
    pub source: Record,
    pub waived_ownership: bool,
    pub was_by_journal: bool,
    /// It or one before it has left something out.
    pub has_skipped: bool,
    /// How many it must have left at the destination, if that is certain.
    pub files: Option<u64>,
}

impl Kept {
    pub fn new(budget: Budget) -> Self {
        Self { memory: Memory::new(budget), sums: SentSums::new(budget.sums).into(), last: None }
    }
}
