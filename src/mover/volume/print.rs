//! An entry's metadata, hashed so that a tree's digests are the sums of its entries'.
//!
//! A digest can then be kept up to date by looking only at what has changed.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Kind, Stat, Timestamp, VolumePath};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digests {
    /// Notices writes, creations, deletions and renames, but not a new owner, mode or label.
    pub writes: u64,
    /// Notices whatever moves a ctime.
    pub changes: u64,
}

impl AddAssign for Digests {
    fn add_assign(&mut self, other: Self) {
        self.writes = self.writes.wrapping_add(other.writes);
        self.changes = self.changes.wrapping_add(other.changes);
    }
}

/// Two are equal unless the entry was changed or replaced in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Print {
    pub digests: Digests,
    pub inode: u64,
    /// This name's share of the file's size.
    pub size: u64,
    /// The ctime, to the second.
    pub changed: u32,
    /// How many names it has. A directory has one.
    pub links: u32,
}

impl Print {
    pub fn of(path: &VolumePath, stat: &Stat) -> Self {
        Self::within(path.directory(), path.name(), stat)
    }

    pub fn within(directory: &[u8], name: &[u8], stat: &Stat) -> Self {
        let mix = |seed, number: u64, time: Timestamp| {
            let words = [number, time.seconds.cast_unsigned(), time.nanoseconds.into()];
            xxh3_64_with_seed(words.map(u64::to_le_bytes).as_flattened(), seed)
        };
        let writes = mix(xxh3_64_with_seed(name, xxh3_64(directory)), stat.size, stat.mtime);
        Self {
            digests: Digests { writes, changes: mix(writes, 0, stat.ctime) },
            inode: stat.id.inode,
            size: stat.size / u64::from(stat.links.max(1)),
            changed: stat.ctime.seconds.clamp(0, u32::MAX.into()) as u32,
            links: if stat.kind == Kind::Directory { 1 } else { stat.links },
        }
    }
}
