//! Tells the receiver what may have been renamed, before it deletes anything.
//!
//! A rename moves the ctime of the entry and of both directories, and leaves the entry's birth time.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::context::Pass;
use crate::mover::Result;
use crate::mover::error::Context;
use crate::mover::memory::{Finding, Scope};
use crate::mover::volume::{Cursor, IfPresent, Kind, Likeness, Record, Stat, Timestamp, VolumePath};
use crate::mover::wire::{Hint, Offer, Outbox};

struct Hinter<'a, 'l> {
    pass: Pass<'l>,
    cursor: Cursor<'l>,
    offers: &'a mut Outbox<'l, Offer>,
    /// The source as the last pass saw it.
    last: &'a Record,
}

pub fn send<'l>(
    pass: Pass<'l>,
    last: &Record,
    scope: Option<&Scope>,
    offers: &mut Outbox<'l, Offer>,
) -> Result<()> {
    let mut hinter = Hinter { pass, cursor: pass.volume.cursor(), offers, last };
    match scope {
        _ if last.baseline.settled == Timestamp::default() => Ok(()),
        Some(scope) => hinter.within(&VolumePath::ROOT, scope),
        None => hinter.below(VolumePath::ROOT),
    }
}

impl Hinter<'_, '_> {
    fn within(&mut self, directory: &VolumePath, scope: &Scope) -> Result<()> {
        for (name, finding) in scope.entries() {
            let path = directory.join(name);
            if let Finding::Gone | Finding::Replaced = finding {
                self.send(Hint::Left(path.clone()))?;
            }
            match finding {
                Finding::Within(below) => self.within(&path, below)?,
                Finding::New | Finding::Replaced => {
                    let Ok(stat) = self.cursor.stat(&path) else { continue };
                    self.consider(&path, &stat)?;
                    if stat.kind == Kind::Directory {
                        self.below(path)?;
                    }
                }
                Finding::Gone | Finding::Changed => {}
            }
        }
        Ok(())
    }

    fn below(&mut self, start: VolumePath) -> Result<()> {
        self.pass.volume.each_directory(start, |path, directory| self.directory(path, directory))
    }

    fn directory(&mut self, path: &VolumePath, directory: &File) -> Result<()> {
        self.pass.link.check()?;
        let settled = self.last.baseline.settled;
        if Stat::of(directory).doing("examine", path)?.ctime <= settled {
            return Ok(());
        }
        let Some(listing) = self.cursor.list(path).if_present().doing("list", path)? else { return Ok(()) };
        let mut kept = Vec::new();
        for name in listing.iter() {
            match Stat::at(directory, name) {
                Ok(stat) if stat.ctime > settled => self.consider(&path.join(name), &stat)?,
                _ => kept.push(name),
            }
        }
        self.send(Hint::Keeps(path.clone()))?;
        self.offers.send_names(kept.into_iter())
    }

    /// What cannot be read is the walk's to report.
    fn consider(&mut self, path: &VolumePath, stat: &Stat) -> Result<()> {
        if stat.born > Some(self.last.newest_ctime) || path.as_bytes().len() > VolumePath::MAX_LEN {
            return Ok(());
        }
        let mut head = [0; Likeness::HEAD];
        let likeness = match stat.kind {
            Kind::Directory => {
                self.cursor.list(path).map(|listing| Likeness::of_directory(&listing, Some(stat)))
            }
            Kind::File if stat.links == 1 && stat.size >= head.len() as u64 => {
                let read = self.cursor.open_to_read(path).and_then(|file| file.read_exact_at(&mut head, 0));
                read.map(|()| Likeness::of_file(&head, Some(stat)))
            }
            _ => return Ok(()),
        };
        likeness.map_or(Ok(()), |likeness| self.send(Hint::Arrived(path.clone(), likeness)))
    }

    fn send(&mut self, hint: Hint) -> Result<()> {
        self.offers.send(&Offer::Hint(hint))
    }
}
