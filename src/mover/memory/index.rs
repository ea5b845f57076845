//! Every entry of a volume as the last walk saw it, in about 60 bytes each.

use std::collections::{BTreeMap, BinaryHeap, HashMap};

use super::Doubt;
use crate::mover::volume::{
    Baseline, Digests, ENTRY_WEIGHT, Evidence, Landmark, Listing, MAX_LANDMARKS, Print, Record, Stat,
    Timestamp, VolumePath,
};

/// Indexes and scopes are trees, which the stack must be able to follow.
pub const DEEPEST: usize = 100;

#[derive(Default)]
pub struct Index {
    pub root: Directory,
    pub root_stat: Option<Stat>,
    /// Of anything that has been below the root.
    pub newest_ctime: Timestamp,
}

#[derive(Default)]
pub struct Directory {
    pub landmark: Landmark,
    pub names: Listing,
    /// One for each name.
    pub prints: Vec<Print>,
    pub subdirectories: BTreeMap<Box<[u8]>, Directory>,
    pub totals: Totals,
}

/// Of everything below a directory.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub digests: Digests,
    pub bytes: u64,
    /// Entries that are no directories.
    pub files: u64,
    pub has_links: bool,
    /// The memory that its index takes.
    pub room: usize,
}

impl Directory {
    /// What one takes in its parent's map, and from the allocator.
    pub const ROOM: usize = 3 * size_of::<Self>();

    pub fn print(&self, name: &[u8]) -> Option<&Print> {
        self.prints.get(self.names.position(name)?)
    }

    /// Its subdirectories must have been summed up already.
    pub fn sum_up(&mut self) {
        self.prints.shrink_to_fit();
        let mut totals = Totals {
            files: self.prints.len().saturating_sub(self.subdirectories.len()) as u64,
            room: Self::ROOM + self.names.shrink() + size_of_val(&*self.prints),
            ..Totals::default()
        };
        let own = |print: &Print| Totals {
            digests: print.digests,
            bytes: print.size,
            has_links: print.links > 1,
            ..Totals::default()
        };
        for part in self.prints.iter().map(own).chain(self.subdirectories.values().map(|below| below.totals))
        {
            totals.digests += part.digests;
            totals.bytes = totals.bytes.saturating_add(part.bytes);
            totals.files += part.files;
            totals.has_links |= part.has_links;
            totals.room += part.room;
        }
        self.totals = totals;
    }

    fn each(&self, path: &VolumePath, visit: &mut impl FnMut(&VolumePath, &Self)) {
        visit(path, self);
        self.subdirectories.iter().for_each(|(name, below)| below.each(&path.join(name), visit));
    }
}

impl Index {
    pub fn has(&self, path: &VolumePath) -> bool {
        let directory =
            path.parent().names().try_fold(&self.root, |above, name| above.subdirectories.get(name));
        directory.is_some_and(|directory| directory.print(path.name()).is_some())
    }

    /// Makes an entry match nothing, and the newest of all. The digests stay as they are.
    pub fn smudge(&mut self, path: &VolumePath) {
        let parent = path.parent();
        let directory =
            parent.names().try_fold(&mut self.root, |above, name| above.subdirectories.get_mut(name));
        let Some(Directory { names, prints, subdirectories, .. }) = directory else { return };
        if let Some(print) = names.position(path.name()).and_then(|at| prints.get_mut(at)) {
            (print.inode, print.changed) = (0, u32::MAX);
        }
        if let Some(directory) = subdirectories.get_mut(path.name()) {
            directory.landmark = Landmark::default();
        }
    }

    /// The `most` entries that changed last, which must include all that did after `settled`.
    pub fn newest(&self, most: usize, settled: Timestamp) -> Result<Vec<VolumePath>, Doubt> {
        let mut counts = BTreeMap::<u32, usize>::new();
        self.root.each(&VolumePath::ROOT, &mut |_, directory| {
            for run in directory.prints.chunk_by(|one, next| one.changed == next.changed) {
                *counts.entry(run[0].changed).or_default() += run.len();
            }
        });
        let mut taken = 0;
        let is_too_many = |(_, count): &(u32, usize)| {
            taken += count;
            taken > most
        };
        match counts.into_iter().rev().find(is_too_many).map(|(second, _)| second) {
            Some(left_out) if i64::from(left_out) > settled.seconds => Err(Doubt::Crowded(most)),
            left_out => Ok(self.find(most, |print| Some(print.changed) > left_out)),
        }
    }

    /// Up to `most` files that have a name which the index lacks: one outside the volume, or one that went in mid-walk.
    pub fn partly_named(&self, most: usize) -> Result<Vec<VolumePath>, Doubt> {
        if !self.root.totals.has_links {
            return Ok(Vec::new());
        }
        let mut names = HashMap::<u64, u32>::new();
        self.root.each(&VolumePath::ROOT, &mut |_, directory| {
            let linked = directory.prints.iter().filter(|print| print.links > 1);
            linked.for_each(|print| *names.entry(print.inode).or_default() += 1);
        });
        let mut found = self.find(most + 1, |print| print.links > 1 && names[&print.inode] != print.links);
        if found.len() > most { Err(Doubt::LinkedFromOutside(found.swap_remove(0))) } else { Ok(found) }
    }

    fn find(&self, most: usize, is_one: impl Fn(&Print) -> bool) -> Vec<VolumePath> {
        let mut found = Vec::new();
        self.root.each(&VolumePath::ROOT, &mut |path, directory| {
            let entries = directory.names.iter().zip(&directory.prints).filter(|(_, print)| is_one(print));
            found.extend(entries.take(most - found.len()).map(|(name, _)| path.join(name)));
        });
        found
    }

    pub fn record(&self, evidence: Evidence) -> Record {
        let Some(root) = &self.root_stat else { return Record::default() };
        let baseline = Baseline::new(self.newest_ctime.max(root.ctime), self.landmarks());
        let entries = self.root.totals.digests;
        Record { evidence, baseline, newest_ctime: self.newest_ctime, entries, ..Record::default() }
            .with_root(root)
    }

    /// No directory is heavier than its parent, so the heaviest are found from the root down.
    fn landmarks(&self) -> Vec<Landmark> {
        let weight = |Totals { bytes, files, .. }| bytes.saturating_add(files.saturating_mul(ENTRY_WEIGHT));
        let (mut met, mut heaviest, mut landmarks) =
            (vec![&self.root], BinaryHeap::from([(0, 0)]), Vec::new());
        while landmarks.len() < MAX_LANDMARKS
            && let Some((_, at)) = heaviest.pop()
        {
            landmarks.push(met[at].landmark);
            for below in met[at].subdirectories.values() {
                heaviest.push((weight(below.totals), met.len()));
                met.push(below);
            }
        }
        landmarks
    }
}
