//! What the four stages say to each other. Any change here needs a new protocol version.

use std::ops::Range;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::frame::Lane;
use crate::mover::pass::{Journalling, Skipped};
use crate::mover::volume::{Attributes, Baseline, Digest, Kind, Likeness, Record, Stat, Sums, VolumePath};

pub trait Message: Serialize + DeserializeOwned {
    const LANE: Lane;
}

/// An entry of the source, as the scanner found it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub path: VolumePath,
    pub stat: Stat,
    /// It may have changed since the checkpoint, whatever its size and mtime say.
    pub suspect: bool,
}

/// From scanner to planner: what the source holds, depth first.
#[derive(Debug, Serialize, Deserialize)]
pub enum Offer {
    /// Opens a pass over a tree.
    Tree {
        baseline: Baseline,
        may_erase: bool,
        waives_ownership: bool,
    },
    /// Opens a pass over a block device, and is its only offer.
    Device {
        size: u64,
    },
    /// A directory. Its names come first, so that stale entries go before new ones need the space.
    Enter(VolumePath),
    Names(Vec<ByteBuf>),
    EndOfNames,
    Leaf(Entry),
    /// A further name for an inode already offered.
    Link {
        path: VolumePath,
        first: VolumePath,
    },
    /// It was among the names, but has gone since.
    Gone(VolumePath),
    Leave(Entry),
    /// After the receipt.
    Check(Check),
    /// Ends the offers, and later the checks.
    End,
    /// Comes first, if at all: change nothing yet, and keep the changes for a commit, as this layer.
    Stage {
        layer: u32,
    },
    /// Comes just before the opening, if at all, and is answered.
    Remember(Remembrance),
    /// Between the opening and the root.
    Hint(Hint),
    /// In place of `Enter`, for a directory of which only some entries follow. Two lists of names come first:
    /// which of those it had at the last pass, and which it has now.
    Revisit(VolumePath),
    /// A leaf, for which the sender has the sums of what it last sent to that path.
    Summed(Entry),
}

/// Asks the receiver to remember its volume as this pass leaves it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Remembrance {
    pub pass: u64,
    /// The pass that the sender remembers.
    pub after: Option<u64>,
    /// How many files that pass should have left. Somebody may have deleted one while it ran.
    pub files: Option<u64>,
    pub journalling: Journalling,
}

/// What may have been renamed.
#[derive(Debug, Serialize, Deserialize)]
pub enum Hint {
    /// It is not new, but may be new to this path.
    Arrived(VolumePath, Likeness),
    /// What had this path no longer does.
    Left(VolumePath),
    /// Anything in this directory may have left, but for the names that follow.
    Keeps(VolumePath),
}

/// A file to read back and compare. The root stands for a device. A stage stores these.
#[derive(Debug, Serialize, Deserialize)]
pub struct Check {
    pub path: VolumePath,
    pub size: u64,
    pub digest: Digest,
    pub may_differ: bool,
}

/// From planner to reader: what the destination needs. The reader remembers no offers.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// A leaf of this size is there already.
    Held {
        size: u64,
    },
    /// Send all of this entry. For a directory, whose children are done, that is its attributes.
    Fetch(Entry),
    /// Send what differs from the sums that follow.
    Patch(Entry),
    PatchDevice,
    /// In rising order. Whatever they leave out is a hole.
    Sums(Sums),
    EndOfSums,
    /// Echo this, so that it reaches the writer after the first name has.
    Link {
        path: VolumePath,
        first: VolumePath,
    },
    End,
    /// Everything is on disk.
    Receipt(Box<Receipt>),
    /// Answers the checks, with the number that were allowed to differ and did.
    Checked {
        differing: u64,
    },
    /// Whether the destination is just as the pass that the sender remembers left it.
    Recalled(bool),
    /// Send what differs from the sums that the sender has.
    Amend(Entry),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// `None` if the pass was staged.
    pub record: Option<Record>,
    pub skipped: Skipped,
    /// The time spent on sweeps that a journal, which is now kept, would spare the next pass.
    pub journal_spares: Duration,
}

/// From reader to writer: what to write. A stage stores these.
#[derive(Debug, Serialize, Deserialize)]
pub enum Change {
    /// Data follows, then `Close`.
    Create(VolumePath),
    /// Data and holes follow, then `Close`.
    Patch(VolumePath),
    /// Data follows, to the end of the pass.
    PatchDevice,
    /// Followed in the same frame by `len` raw bytes.
    Data {
        offset: u64,
        len: usize,
    },
    Hole(Range<u64>),
    Close {
        size: u64,
        attributes: Attributes,
    },
    /// A symbolic link, with its text, or a special file.
    Node {
        path: VolumePath,
        kind: Kind,
        target: ByteBuf,
        attributes: Attributes,
    },
    Directory {
        path: VolumePath,
        attributes: Attributes,
    },
    Link {
        path: VolumePath,
        first: VolumePath,
    },
    Gone(VolumePath),
    End,
    /// Comes first, if at all.
    WaiveOwnership,
}

impl Message for Offer {
    const LANE: Lane = Lane::Offers;
}

impl Message for Request {
    const LANE: Lane = Lane::Requests;
}

impl Message for Change {
    const LANE: Lane = Lane::Changes;
}
