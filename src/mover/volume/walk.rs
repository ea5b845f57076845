//! A depth-first walk in name order, holding one listing for each level.

use std::io;
use std::rc::Rc;

use rayon::prelude::*;
use rustix::io::Errno;

use super::{Cursor, IfPresent, Kind, Listing, Stat, Volume, VolumePath};
use crate::mover::Result;
use crate::mover::error::Context;

/// So many of a directory's entries are examined at once, on every core.
const READ_AHEAD: usize = 1024;
/// Fewer are not worth handing to another thread.
const SHARE: usize = 64;

pub enum Step {
    Enter(VolumePath, Stat, Rc<Listing>),
    /// Anything but a directory.
    Leaf(VolumePath, Stat),
    Leave(VolumePath, Stat),
    /// It was listed, but had gone by its turn.
    Vanished(VolumePath),
}

impl Step {
    pub fn path(&self) -> &VolumePath {
        let (Self::Enter(path, ..) | Self::Leaf(path, _) | Self::Leave(path, _) | Self::Vanished(path)) =
            self;
        path
    }
}

pub struct Walk<'v> {
    cursor: Cursor<'v>,
    start: Option<VolumePath>,
    levels: Vec<Level>,
}

struct Level {
    path: VolumePath,
    stat: Stat,
    listing: Rc<Listing>,
    visited: usize,
    /// Of the entries that come next.
    ahead: std::vec::IntoIter<io::Result<Stat>>,
}

impl Level {
    fn next(&mut self, cursor: &mut Cursor<'_>) -> Option<(VolumePath, Option<Stat>)> {
        let (listing, next) = (&*self.listing, self.visited);
        let path = self.path.join(listing.get(next)?);
        self.visited += 1;
        if self.ahead.len() == 0
            && listing.len() - next >= 2 * SHARE
            && let Ok(directory) = cursor.parent(&path)
        {
            let entries = (next..listing.len().min(next + READ_AHEAD)).into_par_iter().with_min_len(SHARE);
            let stats = entries.map(|at| Stat::at(directory, listing.get(at).unwrap_or_default()));
            self.ahead = stats.collect::<Vec<_>>().into_iter();
        }
        // A directory is examined again, just before it is listed.
        Some((path, self.ahead.next().and_then(io::Result::ok).filter(|stat| stat.kind != Kind::Directory)))
    }
}

impl<'v> Walk<'v> {
    pub fn new(volume: &'v Volume, start: VolumePath) -> Self {
        Self { cursor: volume.cursor(), start: Some(start), levels: Vec::new() }
    }

    /// Once it has ended. A start near the last costs no further opens.
    pub fn begin_again(&mut self, start: VolumePath) {
        self.start = Some(start);
    }

    fn visit(&mut self, path: VolumePath, leaf: Option<Stat>) -> Result<Step> {
        if path.as_bytes().len() > VolumePath::MAX_LEN {
            return Err(Errno::NAMETOOLONG).doing("copy", &path);
        }
        if let Some(stat) = leaf {
            return Ok(Step::Leaf(path, stat));
        }
        let Some(stat) = self.cursor.stat(&path).if_present().doing("examine", &path)? else {
            return Ok(Step::Vanished(path));
        };
        if stat.kind != Kind::Directory {
            return Ok(Step::Leaf(path, stat));
        }
        let Some(listing) = self.cursor.list(&path).if_present().doing("list", &path)? else {
            return Ok(Step::Vanished(path));
        };
        let listing = Rc::new(listing);
        let (visited, ahead) = Default::default();
        self.levels.push(Level { path: path.clone(), stat, listing: Rc::clone(&listing), visited, ahead });
        Ok(Step::Enter(path, stat, listing))
    }
}

impl Iterator for Walk<'_> {
    type Item = Result<Step>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(start) = self.start.take() {
            return Some(self.visit(start, None));
        }
        match self.levels.last_mut()?.next(&mut self.cursor) {
            Some((path, leaf)) => Some(self.visit(path, leaf)),
            None => self.levels.pop().map(|level| Ok(Step::Leave(level.path, level.stat))),
        }
    }
}

impl Volume {
    /// The room that a tree takes. It is walked only if its whole filesystem, which others may
    /// share, uses more than `enough`.
    pub fn usage(&self, enough: u64, check: impl Fn() -> Result<()>) -> Result<u64> {
        let filesystem = rustix::fs::fstatvfs(self.root()).doing("measure", "the volume")?;
        let used = filesystem.f_blocks.saturating_sub(filesystem.f_bfree).saturating_mul(filesystem.f_frsize);
        if used <= enough {
            return Ok(used);
        }
        let (mut cursor, mut total) = (self.cursor(), 0);
        for step in Walk::new(self, VolumePath::ROOT) {
            check()?;
            if let Step::Leaf(path, Stat { links, .. }) = step? {
                let allocated = cursor.allocated(&path).if_present().doing("examine", &path)?;
                total += allocated.unwrap_or(0) / u64::from(links.max(1));
            }
        }
        Ok(total)
    }
}
