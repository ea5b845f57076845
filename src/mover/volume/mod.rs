//! The filesystem, as both movers see it.
//!
//! Every access goes through a [`Cursor`], which descends from the volume's own handle one checked
//! name at a time and follows no link. That is what confines a mover to its volume.

mod attributes;
mod baseline;
mod blocks;
mod cursor;
mod digest;
mod evidence;
mod handle;
mod hard_links;
mod listing;
mod path;
mod record;
mod stat;
mod survey;
mod walk;

pub use self::{
    attributes::{Attributes, Inode},
    baseline::{Baseline, ENTRY_WEIGHT, Suspicion},
    blocks::{
        CHUNK, Chunk, Chunks, ContentHasher, Sums, content_digest, forget_cached, next_data, punch_hole,
        start_flush,
    },
    cursor::{Cursor, IfPresent, MARKER, STAGE},
    digest::{Digest, short_hash},
    evidence::Evidence,
    handle::{Filesystem, Shape, Volume, raise_open_file_limit},
    hard_links::HardLinks,
    listing::Listing,
    path::VolumePath,
    record::{Depth, FileDigests, Record, Recorder},
    stat::{FileId, Kind, Stat, Timestamp},
    walk::{Step, Walk},
};
