//! The sums of large files as they were sent, which spare the destination reading them again.

use std::collections::{BTreeSet, HashMap};

use crate::mover::volume::{Kind, Stat, Sums, Timestamp, VolumePath};

/// A smaller file is read in a moment.
const SMALLEST: u64 = 4 << 20;
/// Bytes of data for each byte of sums, at best.
const RATIO: u64 = 450;

#[derive(Default)]
pub struct SentSums {
    budget: usize,
    used: usize,
    files: HashMap<VolumePath, SentFile>,
    /// The files that may make way for others. The one that changed longest ago goes first.
    spare: BTreeSet<(Timestamp, VolumePath)>,
}

struct SentFile {
    sums: Vec<Sums>,
    mtime: Timestamp,
    room: usize,
}

impl SentSums {
    pub fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.budget);
    }

    /// For each leaf that is offered. If it says yes, the sums stay until they are taken.
    pub fn promise(&mut self, path: &VolumePath, stat: &Stat) -> bool {
        let Some(file) = self.files.get(path) else { return false };
        self.spare.remove(&(file.mtime, path.clone()));
        // Another name would be a second way to change the destination's file.
        let is_good = stat.kind == Kind::File && stat.links == 1;
        if !is_good {
            self.take(path);
        }
        is_good
    }

    pub fn take(&mut self, path: &VolumePath) -> Option<Vec<Sums>> {
        let file = self.files.remove(path)?;
        self.spare.remove(&(file.mtime, path.clone()));
        self.used -= file.room;
        Some(file.sums)
    }

    /// Says how much room the sums of this file may have, if they are worth making.
    pub fn make_room(&mut self, stat: &Stat) -> Option<usize> {
        let needed =
            usize::try_from(stat.size / RATIO).ok().filter(|_| stat.size >= SMALLEST && stat.links == 1)?;
        while needed <= self.budget
            && self.used + needed > self.budget
            && let Some((_, oldest)) = self.spare.first().filter(|(mtime, _)| *mtime < stat.mtime).cloned()
        {
            self.take(&oldest);
        }
        Some(self.budget - self.used).filter(|room| *room >= needed)
    }

    /// They must fit in the room that was made.
    pub fn keep(&mut self, path: VolumePath, mtime: Timestamp, sums: Vec<Sums>) {
        let room = sums.iter().map(Sums::room).sum();
        self.used += room;
        self.spare.insert((mtime, path.clone()));
        self.files.insert(path, SentFile { sums, mtime, room });
    }
}
