//! The filesystem, as both movers see it.
//!
//! Every access goes through a [`Cursor`], which descends from the volume's own handle one checked
//! name at a time and follows no link. That is what confines a mover to its volume.

mod attributes;
mod baseline;
mod blocks;
mod contents;
mod cursor;
mod digest;
mod directories;
mod evidence;
mod handle;
mod hard_links;
mod likeness;
mod listing;
mod path;
mod print;
mod record;
mod stat;
mod survey;
mod walk;

pub use self::{
    attributes::{Attributes, Inode},
    baseline::{Baseline, ENTRY_WEIGHT, Landmark, MAX_LANDMARKS, Suspicion, landmark},
    blocks::{
        CHUNK, Chunk, Chunks, ContentHasher, Span, Spans, Sums, content_digest, forget_cached, next_data,
        punch_hole, read_span, start_flush,
    },
    contents::FileDigests,
    cursor::{Cursor, IfPresent, MARKER, STAGE, is_reserved, open_directory_in},
    digest::{Digest, short_hash},
    evidence::Evidence,
    handle::{Filesystem, Shape, Volume, raise_limits},
    hard_links::HardLinks,
    likeness::Likeness,
    listing::Listing,
    path::VolumePath,
    print::{Digests, Print},
    record::{Depth, Record, Recorder},
    stat::{FileId, Kind, Stat, Timestamp},
    walk::{Step, Walk},
};
