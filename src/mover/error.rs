//! Why a mover failed, in words for the person who has to put it right.

use std::fmt::Display;
use std::io;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub type Result<T, E = MoverError> = std::result::Result<T, E>;

/// Errors cross the control connection whole, so they hold text rather than their causes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum MoverError {
    #[error("no address of the other mover answered ({attempts}); open a route or use the tunnel")]
    Unreachable { attempts: String },

    #[error("lost the connection to a mover: {cause}")]
    Lost { cause: String },

    #[error("a newer pass took over from this one")]
    Replaced,

    #[error(
        "the mover speaks protocol version {theirs}, not {ours}; run both movers from the daemon's own image"
    )]
    Version { ours: u16, theirs: u16 },

    #[error("protocol error: {0}; run both movers from the daemon's own image")]
    Protocol(String),

    #[error("the source's journal told late of a change to {path}")]
    ToldLate { path: String },

    #[error("the transfer's keys are unusable: {0}")]
    Keys(String),

    #[error("cannot {action} {subject}: {cause}")]
    Io { action: String, subject: String, cause: String },

    #[error(
        "the destination stored {path} as {found} instead of {wanted}; \
         run the mover as root, on storage that keeps owners and modes, or waive ownership"
    )]
    NotKept { path: String, wanted: String, found: String },

    #[error(
        "{path} changed during the pass, though the source should be stopped; stop whatever writes to it"
    )]
    SourceChanged { path: String },

    #[error(
        "the source is empty and the destination is not, so the copy would erase it; \
         check that the right source is mounted"
    )]
    EmptySource,

    #[error("one volume is a block device and the other a filesystem; give both the same volume mode")]
    ModeMismatch,

    #[error(
        "the destination device holds {available} bytes and the source {needed}; enlarge the destination"
    )]
    DeviceTooSmall { needed: u64, available: u64 },

    #[error("{path} reads back differently on the two sides; check the storage, then copy again")]
    VerifyFailed { path: String },

    #[error("the changes cannot be staged: {cause}")]
    CannotStage { cause: String },

    #[error("{path} has been written to since the changes were staged, and they would overwrite that")]
    WrittenSinceStaged { path: String },

    #[error(
        "something else wrote to {path} on the destination during the copy; stop that, and save what it wrote"
    )]
    WrittenDuringPass { path: String },
}

impl MoverError {
    /// Whether the link or the peer was lost, so that trying again may succeed.
    pub fn is_transient(&self) -> bool {
        self.is_unreachable() || matches!(self, Self::Lost { .. } | Self::Replaced | Self::ToldLate { .. })
    }

    /// Whether no dialled address answered, so that another route may do better.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
    }

    /// Whether a pass that failed this way has left the destination as it was.
    pub fn precedes_any_write(&self) -> bool {
        use MoverError::*;
        matches!(
            self,
            Unreachable { .. } | Version { .. } | EmptySource | ModeMismatch | DeviceTooSmall { .. }
        )
    }

    /// Says which side a path is on, since both have the same ones.
    pub(super) fn on_destination(self) -> Self {
        match self {
            Self::Io { action, subject, cause } => {
                Self::Io { action, subject: format!("{subject} on the destination"), cause }
            }
            other => other,
        }
    }

    pub(super) fn lost(cause: impl Display) -> Self {
        Self::Lost { cause: cause.to_string() }
    }

    pub(super) fn protocol(fault: impl Display) -> Self {
        Self::Protocol(fault.to_string())
    }

    pub(super) fn out_of_turn() -> Self {
        Self::protocol("a message came out of turn")
    }
}

/// Gives a failed system call its subject and, where there is one, its remedy.
pub(super) trait Context<T> {
    fn doing(self, action: &str, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn doing(self, action: &str, subject: impl Display) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let cause = match Errno::from_io_error(&error).and_then(remedy) {
                Some(remedy) => format!("{error}; {remedy}"),
                None => error.to_string(),
            };
            MoverError::Io { action: action.to_owned(), subject: subject.to_string(), cause }
        })
    }
}

fn remedy(errno: Errno) -> Option<&'static str> {
    Some(match errno {
        Errno::NOSPC | Errno::DQUOT => "the volume is out of space or inodes, so enlarge it",
        Errno::PERM | Errno::ACCESS => "run the mover as root, on storage that does not squash root",
        Errno::ROFS => "mount the destination read-write",
        Errno::EXIST => "two names may differ only in case, so use a case-sensitive destination",
        Errno::BUSY => "stop whatever is using it",
        Errno::IO => "check the storage",
        _ => return None,
    })
}
