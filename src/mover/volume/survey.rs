//! A digest of a tree's metadata.

use super::digest::truncate;
use super::{Digest, Stat, Step, Timestamp, VolumePath};

pub struct Survey {
    notices_ctime: bool,
    hasher: blake3::Hasher,
    /// Hashing in bulk is several times faster than entry by entry.
    pending: Vec<u8>,
}

impl Survey {
    /// Notices writes, creations, deletions and renames, but not a new owner, mode or label.
    pub fn of_writes() -> Self {
        Self { notices_ctime: false, hasher: blake3::Hasher::new(), pending: Vec::new() }
    }

    pub fn of_all_changes() -> Self {
        Self { notices_ctime: true, ..Self::of_writes() }
    }

    pub fn observe(&mut self, step: &Step) {
        // A stage moves the root's time, and only the root's owner can set it back.
        if let Step::Leaf(path, stat) | Step::Leave(path, stat) = step
            && (self.notices_ctime || !path.is_root())
        {
            self.add(path, stat);
        }
    }

    fn add(&mut self, path: &VolumePath, stat: &Stat) {
        let ctime = if self.notices_ctime { stat.ctime } else { Timestamp::default() };
        self.pending.extend_from_slice(path.as_bytes());
        self.pending.push(0);
        self.pending.extend_from_slice(&stat.size.to_le_bytes());
        for time in [stat.mtime, ctime] {
            self.pending.extend_from_slice(&time.seconds.to_le_bytes());
            self.pending.extend_from_slice(&time.nanoseconds.to_le_bytes());
        }
        if self.pending.len() >= 64 * 1024 {
            self.hasher.update(&self.pending);
            self.pending.clear();
        }
    }

    pub fn finish(mut self) -> Digest {
        truncate(self.hasher.update(&self.pending).finalize())
    }
}
