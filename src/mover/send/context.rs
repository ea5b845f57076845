//! What the sender's stages share.

use parking_lot::Mutex;

use super::Tally;
use super::sent_sums::SentSums;
use crate::mover::volume::{Evidence, Stat, Timestamp, Volume};
use crate::mover::wire::Link;
use crate::mover::{MoverError, PassRequest, Result, SourceState};

#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub volume: &'a Volume,
    pub request: &'a PassRequest,
    pub tally: &'a Tally,
    pub link: &'a Link,
    pub sums: &'a Mutex<SentSums>,
    pub evidence: Evidence,
    pub began: Timestamp,
    /// Whatever changes during the pass gets a later ctime than this.
    pub surely_before: Timestamp,
}

impl Pass<'_> {
    pub fn is_live(self) -> bool {
        self.request.source == SourceState::Live
    }

    /// Whether this entry's times say anything.
    pub fn has_evidence_of(self, stat: &Stat) -> bool {
        self.evidence.covers(self.volume, stat)
    }

    /// Notes that an entry changed under the pass, which only a live source may do.
    pub fn saw_change(self, path: impl ToString) -> Result<()> {
        if !self.is_live() {
            return Err(MoverError::SourceChanged { path: path.to_string() });
        }
        self.tally.add_changed();
        Ok(())
    }
}
