//! Which entries may have changed since a pass, even behind the same size and mtime.
//!
//! No program can set a ctime, so an entry whose ctime is later than the pass is suspect. Each
//! volume is judged by its own times alone.
//!
//! Renaming a directory changes every path below it, but only its own ctime and its parent's. So
//! everything below such a pair is suspect too. Ordinary writes leave the same trace, and would have
//! whole volumes read again. A baseline therefore remembers the heaviest directories by path and
//! inode, as *landmarks*: one that is still in its place has not been swapped.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde::{Deserialize, Serialize};

use super::digest::truncate;
use super::{Stat, Step, Timestamp, VolumePath};

/// As many as let two baselines fit in a checkpoint.
pub const MAX_LANDMARKS: usize = 32;

/// Opening an entry costs about as much as reading this many bytes.
pub const ENTRY_WEIGHT: u64 = 16 * 1024;

/// Tells a directory from any other that has had its path.
pub type Landmark = [u8; 8];

pub fn landmark(path: &VolumePath, stat: &Stat) -> Landmark {
    // The birth time tells apart two filesystems' roots, which often share an inode number.
    let born = stat.born.unwrap_or_default();
    let mut hasher = blake3::Hasher::new();
    hasher.update(&stat.id.inode.to_le_bytes());
    hasher.update(&born.seconds.to_le_bytes()).update(&born.nanoseconds.to_le_bytes());
    truncate(hasher.update(path.as_bytes()).finalize())
}

/// A volume as one pass saw it. The default knows no root, and so trusts nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    /// Any change that the pass may have missed has a later ctime than this.
    pub settled: Timestamp,
    landmarks: Vec<Landmark>,
}

impl Baseline {
    /// `landmarks` has the root first.
    pub fn new(settled: Timestamp, landmarks: Vec<Landmark>) -> Self {
        Self { settled, landmarks }
    }

    /// For a pass that may have read through a directory which was swapped for a while. The first is the root.
    pub fn distrust_landmarks(&mut self) {
        self.landmarks.truncate(1);
    }
}

#[derive(Default)]
pub struct BaselineBuilder {
    newest_ctime: Timestamp,
    open_weights: Vec<u64>,
    heaviest: BinaryHeap<Reverse<(u64, Landmark)>>,
}

impl BaselineBuilder {
    pub fn observe(&mut self, step: &Step) {
        match step {
            Step::Enter(..) => self.open_weights.push(0),
            Step::Leaf(_, stat) => self.weigh(stat, stat.size),
            Step::Leave(path, stat) => {
                let weight = self.open_weights.pop().unwrap_or_default();
                self.weigh(stat, weight);
                self.heaviest.push(Reverse((weight, landmark(path, stat))));
                if self.heaviest.len() > MAX_LANDMARKS {
                    self.heaviest.pop();
                }
            }
            Step::Vanished(_) => {}
        }
    }

    fn weigh(&mut self, stat: &Stat, weight: u64) {
        self.newest_ctime = self.newest_ctime.max(stat.ctime);
        if let Some(parent) = self.open_weights.last_mut() {
            *parent = parent.saturating_add(weight).saturating_add(ENTRY_WEIGHT);
        }
    }

    /// Settles at the newest ctime seen, which is right for a volume that nothing was writing to.
    pub fn finish(self) -> Baseline {
        let landmarks =
            self.heaviest.into_sorted_vec().into_iter().map(|Reverse((_, landmark))| landmark).collect();
        Baseline { settled: self.newest_ctime, landmarks }
    }
}

/// Judges the entries of a walk against a baseline.
pub struct Suspicion {
    baseline: Baseline,
    levels: Vec<Level>,
}

struct Level {
    filesystem: u64,
    changed: bool,
    maybe_moved: bool,
}

impl Suspicion {
    pub fn new(baseline: Baseline) -> Self {
        Self { baseline, levels: Vec::new() }
    }

    pub fn enter(&mut self, path: &VolumePath, stat: &Stat) {
        let changed = stat.ctime > self.baseline.settled;
        let is_landmark = || self.baseline.landmarks.contains(&landmark(path, stat));
        let maybe_moved = match self.levels.last() {
            Some(parent) if parent.maybe_moved => true,
            Some(parent) if parent.filesystem == stat.id.filesystem => {
                changed && parent.changed && !is_landmark()
            }
            // Mounting something else here leaves no trace in any ctime.
            _ => !is_landmark(),
        };
        self.levels.push(Level { filesystem: stat.id.filesystem, changed, maybe_moved });
    }

    /// A directory that is yet to be made, and so holds nothing to trust.
    pub fn enter_new(&mut self) {
        self.levels.push(Level { filesystem: 0, changed: true, maybe_moved: true });
    }

    pub fn leave(&mut self) {
        self.levels.pop();
    }

    /// Whether this entry of the current directory may have changed.
    pub fn suspects(&self, stat: &Stat) -> bool {
        stat.ctime > self.baseline.settled || self.levels.last().is_none_or(|level| level.maybe_moved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mover::volume::{FileId, Kind};

    fn stat(inode: u64, ctime: i64) -> Stat {
        Stat {
            id: FileId { filesystem: 1, inode },
            kind: Kind::Directory,
            mode: 0o755,
            uid: 0,
            gid: 0,
            links: 1,
            size: 0,
            mtime: Timestamp::default(),
            ctime: Timestamp { seconds: ctime, nanoseconds: 0 },
            born: None,
        }
    }

    fn directory(inode: u64) -> VolumePath {
        VolumePath::ROOT.join(inode.to_string().as_bytes())
    }

    /// A root, inode 1, over directories 2 to 99, each heavier than the last. All date from time 10.
    fn baseline() -> Baseline {
        let mut builder = BaselineBuilder::default();
        builder.observe(&Step::Enter(VolumePath::ROOT, stat(1, 10), Default::default()));
        for inode in 2..100 {
            builder.observe(&Step::Enter(directory(inode), stat(inode, 10), Default::default()));
            builder.observe(&Step::Leaf(directory(inode).join(b"file"), Stat { size: inode, ..stat(0, 10) }));
            builder.observe(&Step::Leave(directory(inode), stat(inode, 10)));
        }
        builder.observe(&Step::Leave(VolumePath::ROOT, stat(1, 10)));
        builder.finish()
    }

    fn suspects_old_file(root: Stat, path: &VolumePath, directory: Stat) -> bool {
        let mut suspicion = Suspicion::new(baseline());
        suspicion.enter(&VolumePath::ROOT, &root);
        suspicion.enter(path, &directory);
        assert!(suspicion.suspects(&stat(0, 11)), "a new ctime is always suspect");
        suspicion.suspects(&stat(0, 10))
    }

    #[test]
    fn a_changed_directory_in_an_unchanged_one_has_not_moved() {
        assert!(!suspects_old_file(stat(1, 10), &directory(2), stat(2, 11)));
    }

    #[test]
    fn only_a_landmark_is_trusted_when_its_parent_has_changed_too() {
        assert!(!suspects_old_file(stat(1, 11), &directory(99), stat(99, 11)));
        assert!(suspects_old_file(stat(1, 11), &directory(2), stat(2, 11)));
    }

    #[test]
    fn a_landmark_in_the_place_of_another_is_suspect() {
        assert!(suspects_old_file(stat(1, 11), &directory(99), stat(98, 11)));
    }

    #[test]
    fn another_root_makes_everything_suspect() {
        assert!(suspects_old_file(stat(500, 10), &directory(99), stat(99, 10)));
    }
}
