//! What a volume actor is told, and what it answers. Each command interrupts the one before.

use actix::Message;

use super::forecast::Forecast;
use super::snapshot::Snapshot;
use crate::api::{Evidence, ObjectRef, Staged, WholeCopy};
use crate::supervision::{Result, Share};

#[derive(Clone, Message)]
#[rtype("Result<PassResult>")]
pub enum Pass {
    /// A head start for a later pass.
    Warm,
    /// Over a claim that may be in use. With `confirms`, it also proves whether the source kept still.
    Copy { priority: Priority, confirms: bool, snapshot: Option<Snapshot> },
    /// Finds out whether the source has changed since the last. It sends nothing.
    Confirm { priority: Priority },
    /// Over a source that has been stopped.
    Final { reserved: Share },
}

#[derive(Message)]
#[rtype("Result<()>")]
pub enum Finish {
    /// Makes the last pass's data the copy. A staged one must have been marked `Committing`.
    Commit(WholeCopy),
    /// Keeps it as a head start only, for this reason.
    KeepTorn(WholeCopy, String),
    /// Goes back to the last whole state, if there is one.
    Discard(String),
}

/// For a claim that is being copied back to. Both answer with any writes that it never sent across.
#[derive(Message)]
#[rtype("Result<Option<String>>")]
pub enum ReverseSync {
    /// Changes nothing.
    Inspect,
    /// Makes it an ordinary copy. The note says what became of those writes.
    Adopt { note: Option<String> },
}

/// Removes the movers that were waiting for a further pass.
#[derive(Message)]
#[rtype("Result<()>")]
pub struct DismissMovers;

/// Leaves the movers for the schedule's next run, if they are to be kept, and answers with their names.
#[derive(Message)]
#[rtype("Result<Vec<ObjectRef>>")]
pub struct KeepMovers;

/// Has the sender of a final pass look at every file. It answers with one that the pass has missed.
#[derive(Message)]
#[rtype("Result<Option<String>>")]
pub struct Recheck;

/// Only interrupts.
#[derive(Message)]
#[rtype("()")]
pub struct Cancel;

/// How a pass comes by its permit.
#[derive(Clone)]
pub enum Priority {
    Ordinary,
    /// Ahead of those, since it is worth less the longer it waits.
    Urgent,
    /// While the application is held or stopped. It can always use the permit in this share.
    Reserved(Share),
}

pub enum PassResult {
    Read(Box<Reading>),
    /// There is nothing to read yet.
    Deferred,
    /// The destination has somebody else's claim, which is to be left alone.
    Skipped(String),
}

/// What a claim's last pass read.
#[derive(Clone)]
pub struct Reading {
    /// It is `Live` until something proves better.
    pub outcome: WholeCopy,
    /// `None` if it was written in place.
    pub staged: Option<Staged>,
    /// How many passes its stage is made of.
    pub layers: u32,
    /// In all of them.
    pub bytes_staged: u64,
    /// A path that has changed since the pass began.
    pub changed: Option<String>,
    /// The UIDs of the pods that used the claim meanwhile.
    pub users: Vec<String>,
    /// By all its passes so far.
    pub bytes_sent: u64,
    pub forecast: Forecast,
    /// A further warm pass would begin a journal, or give a better forecast.
    pub wants_another: bool,
    /// It looked only at what a journal named.
    pub is_by_journal: bool,
    /// Of `spec.verify`.
    pub evidence: Option<Evidence>,
}

impl Pass {
    pub fn priority(&self) -> Priority {
        match self {
            Self::Warm => Priority::Ordinary,
            Self::Copy { priority, .. } | Self::Confirm { priority } => priority.clone(),
            Self::Final { reserved } => Priority::Reserved(reserved.clone()),
        }
    }

    pub fn confirms(&self) -> bool {
        matches!(self, Self::Copy { confirms: true, .. })
    }
}
