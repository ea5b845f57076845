//! What a file or directory keeps when it is renamed. A match is only a guess, so the data is still compared.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Listing, Stat, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Likeness {
    /// Any one of these suggests a match, though the entry has changed as well. The rest are zero.
    keys: [u64; 4],
    /// Its size and mtime, which tell the unchanged from the similar.
    stamp: Option<(u64, i64, u32)>,
}

impl Likeness {
    /// So much of a file's start stands for it. A smaller one is as quickly sent again.
    pub const HEAD: usize = 4096;

    /// A log keeps its start as it grows.
    pub fn of_file(head: &[u8], stat: Option<&Stat>) -> Self {
        Self { keys: [xxh3_64(head), 0, 0, 0], stamp: stat.map(stamp) }
    }

    /// The names with the lowest hashes are the same sample on both sides.
    pub fn of_directory(listing: &Listing, stat: Option<&Stat>) -> Self {
        let mut keys = [0; 4];
        for hash in listing.iter().map(|name| !xxh3_64(name)) {
            if hash > keys[0] {
                keys[0] = hash;
                keys.sort_unstable();
            }
        }
        Self { keys, stamp: stat.map(stamp) }
    }

    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.keys.into_iter().filter(|key| *key != 0)
    }

    pub fn resembles(&self, other: &Self) -> bool {
        self.keys().any(|key| other.keys.contains(&key))
    }
}

fn stamp(&Stat { size, mtime: Timestamp { seconds, nanoseconds }, .. }: &Stat) -> (u64, i64, u32) {
    (size, seconds, nanoseconds)
}
