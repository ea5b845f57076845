//! Makes an index, or brings one up to date, as a walk goes by.

use std::io;

use super::Doubt;
use super::index::{DEEPEST, Directory, Index};
use super::scope::{Finding, Visit};
use crate::mover::volume::{Listing, Print, Stat, Step, VolumePath, landmark};

pub struct Indexer {
    index: Index,
    /// A revision goes on whatever it meets, since the pass's record comes from it.
    is_a_revision: bool,
    open: Vec<Level>,
    device: u64,
    room_left: usize,
    /// Why the index is not to be kept.
    flaw: Option<Doubt>,
}

#[derive(Default)]
struct Level {
    directory: Directory,
    /// In name order, as a walk is.
    added: (Listing, Vec<Print>),
    removed: Vec<usize>,
}

impl Indexer {
    pub fn new(former: Option<Index>, flaw: Option<Doubt>, device: u64, budget: usize) -> Self {
        let (is_a_revision, index) = (former.is_some(), former.unwrap_or_default());
        let room_left = budget.saturating_sub(index.root.totals.room);
        Self { index, is_a_revision, open: Vec::new(), device, room_left, flaw }
    }

    pub fn observe(&mut self, visit: &Visit<'_>) {
        if self.flaw.is_some() && !self.is_a_revision {
            return;
        }
        if self.apply(visit).is_err() {
            self.flaw = Some(Doubt::TooLarge);
        }
        if self.flaw.is_some() && !self.is_a_revision {
            self.open.clear();
        }
    }

    pub fn finish(self) -> (Index, Option<Doubt>) {
        (self.index, self.flaw)
    }

    fn apply(&mut self, visit: &Visit<'_>) -> io::Result<()> {
        match visit {
            Visit::Revisit(path, _, scope) => {
                let mut level = Level { directory: self.detach(path), ..Level::default() };
                let gone = scope.entries().filter(|(_, finding)| matches!(finding, Finding::Gone));
                gone.for_each(|(name, _)| level.remove(name));
                self.open.push(level);
            }
            Visit::Step(Step::Enter(path, stat, _)) => {
                self.spend(Directory::ROOM);
                if self.open.len() >= DEEPEST {
                    self.flaw = Some(Doubt::TooDeep(DEEPEST));
                }
                let directory = Directory { landmark: landmark(path, stat), ..Directory::default() };
                self.open.push(Level { directory, ..Level::default() });
            }
            Visit::Step(Step::Leaf(path, stat)) => self.put(path, stat, None)?,
            Visit::Step(Step::Leave(path, stat)) => {
                let directory = self.open.pop().unwrap_or_default().close()?;
                if path.is_root() {
                    (self.index.root, self.index.root_stat) = (directory, Some(*stat));
                } else {
                    self.put(path, stat, Some(directory))?;
                }
            }
            Visit::Step(Step::Vanished(path)) => {
                self.open.last_mut().into_iter().for_each(|level| level.remove(path.name()))
            }
        }
        Ok(())
    }

    fn detach(&mut self, path: &VolumePath) -> Directory {
        match self.open.last_mut() {
            Some(parent) => parent.directory.subdirectories.remove(path.name()).unwrap_or_default(),
            None => std::mem::take(&mut self.index.root),
        }
    }

    fn put(&mut self, path: &VolumePath, stat: &Stat, below: Option<Directory>) -> io::Result<()> {
        if stat.id.filesystem != self.device {
            self.flaw = Some(Doubt::Filesystem);
        }
        self.index.newest_ctime = self.index.newest_ctime.max(stat.ctime);
        let (name, print) = (path.name(), Print::of(path, stat));
        let Some(Level { directory, added: (names, prints), .. }) = self.open.last_mut() else {
            return Ok(());
        };
        match below {
            Some(below) => directory.subdirectories.insert(name.into(), below),
            None => directory.subdirectories.remove(name),
        };
        if let Some(at) = directory.names.position(name) {
            directory.prints[at] = print;
            return Ok(());
        }
        names.push(name)?;
        prints.push(print);
        self.spend(size_of::<Print>() + size_of::<u64>() + name.len());
        Ok(())
    }

    fn spend(&mut self, room: usize) {
        match self.room_left.checked_sub(room) {
            Some(left) => self.room_left = left,
            None => self.flaw = Some(Doubt::TooLarge),
        }
    }
}

impl Level {
    fn remove(&mut self, name: &[u8]) {
        self.directory.subdirectories.remove(name);
        self.removed.extend(self.directory.names.position(name));
    }

    fn close(self) -> io::Result<Directory> {
        let Self { mut directory, added: (names, prints), mut removed } = self;
        if directory.names.is_empty() {
            (directory.names, directory.prints) = (names, prints);
        } else if !(names.is_empty() && removed.is_empty()) {
            removed.sort_unstable();
            let former = directory.names.iter().zip(directory.prints).enumerate();
            let mut kept =
                former.filter(|(at, _)| removed.binary_search(at).is_err()).map(|(_, one)| one).peekable();
            let (mut added, mut merged) =
                (names.iter().zip(prints).peekable(), (Listing::default(), Vec::new()));
            while let Some((name, print)) =
                added.next_if(|(new, _)| kept.peek().is_none_or(|(old, _)| new < old)).or_else(|| kept.next())
            {
                merged.0.push(name)?;
                merged.1.push(print);
            }
            drop(kept);
            (directory.names, directory.prints) = merged;
        }
        directory.sum_up();
        Ok(directory)
    }
}
