//! A depth-first walk in name order, holding one listing for each level.

use std::rc::Rc;

use rustix::io::Errno;

use super::{Cursor, IfPresent, Kind, Listing, Stat, Volume, VolumePath};
use crate::mover::Result;
use crate::mover::error::Context;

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
}

impl<'v> Walk<'v> {
    pub fn new(volume: &'v Volume, start: VolumePath) -> Self {
        Self { cursor: volume.cursor(), start: Some(start), levels: Vec::new() }
    }

    fn visit(&mut self, path: VolumePath) -> Result<Step> {
        if path.as_bytes().len() > VolumePath::MAX_LEN {
            return Err(Errno::NAMETOOLONG).doing("copy", &path);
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
        self.levels.push(Level { path: path.clone(), stat, listing: Rc::clone(&listing), visited: 0 });
        Ok(Step::Enter(path, stat, listing))
    }
}

impl Iterator for Walk<'_> {
    type Item = Result<Step>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(start) = self.start.take() {
            return Some(self.visit(start));
        }
        let level = self.levels.last_mut()?;
        let Some(name) = level.listing.get(level.visited) else {
            return self.levels.pop().map(|level| Ok(Step::Leave(level.path, level.stat)));
        };
        level.visited += 1;
        let path = level.path.join(name);
        Some(self.visit(path))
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
