//! What a caller asks of the movers, and what it is told.

use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassRequest {
    pub route: Route,
    /// From the last pass that succeeded between these volumes. Without it every file is compared.
    pub checkpoint: Option<String>,
    pub source: SourceState,
    /// Look at a live source again afterwards, so that a report of no change is proof of one instant.
    pub confirm: bool,
    /// Compare every file whatever the checkpoint says, then read both sides back.
    pub verify: bool,
    /// Bytes a second from sender to receiver, after compression.
    pub bandwidth_limit: Option<u64>,
    /// Let an empty source erase the destination.
    pub allow_empty_source: bool,
    /// Report owners and modes that the destination does not keep, instead of failing.
    pub waive_ownership: bool,
    /// Leave the destination as it is, and keep the changes there for a commit. They go on top of
    /// those that the checkpoint's pass staged, if it did.
    pub stage: bool,
    pub journalling: Journalling,
}

/// Whether the movers keep journals of their volumes, which take watches from their nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Journalling {
    #[default]
    Off,
    /// For a later pass.
    Keep,
    /// An application is waiting for this pass. If the source is stopped, go by its journal.
    Spend,
}

/// How the sender comes by its connection to the receiver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    /// Try these `host:port` addresses together. The first to prove itself the receiver wins.
    Dial(Vec<String>),
    /// Take a connection from the sender's own data port.
    #[default]
    Accept,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SourceState {
    /// Files may change during the pass; the report then names one.
    #[default]
    Live,
    /// Nothing should be writing, so a change fails the pass.
    Stopped,
    /// A snapshot or clone, which may hold new data under old times.
    Snapshot,
    /// One of a filesystem that was frozen for it, no longer ago than `age`.
    FrozenSnapshot { age: Duration, mount: [u8; 8] },
}

impl SourceState {
    /// `mount` must change whenever the original may have been mounted anew.
    pub fn frozen(age: Duration, mount: &str) -> Self {
        let digest = blake3::hash(mount.as_bytes());
        Self::FrozenSnapshot { age, mount: std::array::from_fn(|at| digest.as_bytes()[at]) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The size of the files found so far.
    pub bytes_total: u64,
    /// How much of the total was sent or found to be there already.
    pub bytes_done: u64,
    /// File data sent by this pass, before compression.
    pub bytes_sent: u64,
    /// Entries dealt with, directories aside.
    pub files_done: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassReport {
    pub progress: Progress,
    /// Opaque and under 1 KiB. It lets a later pass skip what has not changed since this one.
    pub checkpoint: String,
    /// A path that changed during the pass, or `.` if there is no telling which.
    pub changed: Option<String>,
    pub skipped: Skipped,
    /// What both sides were read back to hold, unless some file had changed by then.
    pub verified: Option<Summary>,
    /// Passes will read much unchanged data again, until one begins this long after this one's end.
    pub rereads_end_in: Duration,
    /// Why every entry of the source was looked at, unless a journal spared that.
    pub walked_because: Option<String>,
    /// How much of this pass's time the journals that are now kept would spare the next.
    pub journal_spares: Duration,
}

/// Of the regular files of a volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub files: u64,
    pub bytes: u64,
    pub digest: String,
}

/// What a receiver finds in its volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contents {
    /// Nothing, and no checkpoint says that there should be.
    Empty,
    /// Just what the checkpoint's pass left.
    Untouched,
    /// Just what a later pass left, whose checkpoint was never stored.
    Unfinished,
    /// Something else, such as this path. An interrupted pass leaves a device so.
    Written { path: String },
}

/// What a pass could not copy: all of it counted, the first few named.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    pub named: Vec<String>,
    pub count: u64,
}

impl Skipped {
    const MAX_NAMED: usize = 20;

    pub(super) fn add(&mut self, path: impl Display, reason: impl Display) {
        self.count = self.count.saturating_add(1);
        if self.named.len() < Self::MAX_NAMED {
            self.named.push(format!("{path}: {reason}"));
        }
    }

    /// Adds those of a later pass, which may have met the same things again, or passed them over.
    pub fn recur(&mut self, mut later: Self) {
        let met_again = later.named.extract_if(.., |name| self.named.contains(name)).count() as u64;
        let is_fully_named = self.count == self.named.len() as u64;
        let new =
            if is_fully_named { later.count } else { later.count.saturating_sub(self.count) + met_again };
        self.merge(Self { count: new.saturating_sub(met_again), ..later });
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.named.extend(other.named);
        self.named.truncate(Self::MAX_NAMED);
    }
}
