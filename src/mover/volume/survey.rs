//! The digest of a tree's names, sizes and mtimes that a checkpoint of version 1 holds.

use super::digest::truncate;
use super::{Digest, Step};

#[derive(Default)]
pub struct Survey(blake3::Hasher);

impl Survey {
    pub fn observe(&mut self, step: &Step) {
        if let Step::Leaf(path, stat) | Step::Leave(path, stat) = step
            && !path.is_root()
        {
            self.0.update(path.as_bytes()).update(&[0]).update(&stat.size.to_le_bytes());
            self.0.update(&stat.mtime.seconds.to_le_bytes()).update(&stat.mtime.nanoseconds.to_le_bytes());
            self.0.update(&[0; 12]);
        }
    }

    pub fn finish(self) -> Digest {
        truncate(self.0.finalize())
    }
}
