//! The terms of one look at a volume.

use crate::mover::Result;
use crate::mover::volume::Timestamp;

/// Is called as the work goes, and stops it by failing.
pub type Check<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// How far a look goes by the journal.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    Not,
    /// Where it is provably complete. Every writer must have exited.
    Proof,
    /// Unless it has lost events. For a destination, where it need only show that somebody else has been at work.
    Names,
}

#[derive(Clone, Copy)]
pub struct Look {
    pub trust: Trust,
    /// A later ctime may hide a further change, so such a directory is listed again.
    pub settled: Timestamp,
    /// Whether any such entry is in scope, though it seems unchanged.
    pub takes_unsettled: bool,
}
