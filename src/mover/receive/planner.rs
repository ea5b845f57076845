//! The second stage: compares each offer with the destination, clears the way, and asks for the rest.
//!
//! It makes directories and deletes; the writer makes everything else. The planner is always ahead
//! in the same walk, so the two never change the same entry at once.

use std::collections::HashSet;
use std::fs::File;

use super::clearing::Clearing;
use super::context::Pass;
use super::journal::Journal;
use super::overlay::{Overlay, Staged, StagedFile};
use super::writer::BeforeChange;
use crate::mover::error::Context;
use crate::mover::volume::{
    CHUNK, Chunk, Chunks, Cursor, FileId, Kind, Listing, Shape, Stat, Sums, Suspicion, VolumePath,
};
use crate::mover::wire::{Entry, Inbox, Offer, Outbox, Request};
use crate::mover::{MoverError, Result};

pub enum Output<'a> {
    InPlace(BeforeChange<'a>),
    /// Change nothing, and write down what would have been done, after the layers `below`.
    Staged {
        journal: &'a mut Journal,
        below: Option<&'a Overlay>,
    },
}

/// What the destination has at some path.
enum Ours<'a> {
    OnDisk(Stat),
    Staged(&'a Staged),
}

pub fn plan<'a, 'l>(
    pass: Pass<'l>,
    opening: Offer,
    offers: &'a mut Inbox<'l, Offer>,
    requests: &'a mut Outbox<'l, Request>,
    output: Output<'a>,
) -> Result<()> {
    match (opening, pass.volume.shape()) {
        (Offer::Tree { baseline, may_erase, waives_ownership }, Shape::Tree) => Planner {
            pass,
            cursor: pass.volume.cursor(),
            offers,
            requests,
            output,
            may_erase,
            waives_ownership,
            suspicion: Suspicion::new(baseline),
            listings: Vec::new(),
            claimed: HashSet::new(),
            buffer: Vec::new(),
        }
        .run(),
        (Offer::Device { size: needed }, Shape::Device { size: available }) => {
            if needed > available {
                return Err(MoverError::DeviceTooSmall { needed, available });
            }
            requests.send(&Request::PatchDevice)?;
            send_sums(pass.volume.root(), needed, &VolumePath::ROOT, &mut Vec::new(), requests)?;
            requests.send_now(&Request::End)
        }
        (Offer::Tree { .. } | Offer::Device { .. }, _) => Err(MoverError::ModeMismatch),
        _ => Err(MoverError::out_of_turn()),
    }
}

struct Planner<'a, 'l> {
    pass: Pass<'l>,
    cursor: Cursor<'l>,
    offers: &'a mut Inbox<'l, Offer>,
    requests: &'a mut Outbox<'l, Request>,
    output: Output<'a>,
    may_erase: bool,
    waives_ownership: bool,
    suspicion: Suspicion,
    /// What each open directory held when it was entered.
    listings: Vec<Listing>,
    /// Inodes with several names that already stand for an inode of the source.
    claimed: HashSet<FileId>,
    buffer: Vec<u8>,
}

impl<'a> Planner<'a, '_> {
    fn run(mut self) -> Result<()> {
        loop {
            match self.offers.receive_flushing(self.requests)? {
                Offer::Enter(path) => self.enter(&path)?,
                Offer::Leaf(entry) => self.consider(entry)?,
                Offer::Link { path, first } => {
                    let clearing = if self.is_listed(&path)? {
                        Clearing::RemoveUnlessLinked { path: path.clone(), first: first.clone() }
                    } else {
                        Clearing::Expect(path.clone())
                    };
                    self.clear(clearing)?;
                    self.requests.send(&Request::Link { path, first })?;
                }
                Offer::Gone(path) => self.clear(Clearing::Remove(path))?,
                Offer::Leave(entry) => {
                    self.listings.pop();
                    self.suspicion.leave();
                    self.requests.send(&Request::Fetch(entry))?;
                }
                Offer::End if self.listings.is_empty() => return self.requests.send_now(&Request::End),
                _ => return Err(MoverError::out_of_turn()),
            }
        }
    }

    fn clear(&mut self, clearing: Clearing) -> Result<()> {
        match &mut self.output {
            Output::Staged { journal, .. } => journal.write(&clearing),
            Output::InPlace(before_change) => {
                clearing.apply(self.pass.volume, &mut self.cursor, *before_change)
            }
        }
    }

    fn overlay(&self) -> Option<&'a Overlay> {
        match self.output {
            Output::Staged { below, .. } => below,
            Output::InPlace(_) => None,
        }
    }

    /// Goes by the listing, since a lookup on storage that folds case could find another name's file.
    fn is_listed(&self, path: &VolumePath) -> Result<bool> {
        if path.names().count() != self.listings.len() {
            return Err(MoverError::out_of_turn());
        }
        Ok(self.listings.last().is_none_or(|listing| listing.position(path.name()).is_some()))
    }

    fn existing(&mut self, path: &VolumePath) -> Result<Option<Ours<'a>>> {
        if !self.is_listed(path)? {
            return Ok(None);
        }
        Ok(Some(match self.overlay().and_then(|overlay| overlay.get(path)) {
            Some(staged) => Ours::Staged(staged),
            None => Ours::OnDisk(self.cursor.stat(path).doing("examine", path)?),
        }))
    }

    fn enter(&mut self, path: &VolumePath) -> Result<()> {
        let on_disk = match self.existing(path)? {
            Some(Ours::OnDisk(stat)) if stat.kind == Kind::Directory => {
                self.suspicion.enter(path, &stat);
                self.clear(Clearing::Unlock(path.clone()))?;
                self.cursor.list(path).doing("list", path)?
            }
            Some(Ours::Staged(Staged::Directory)) => {
                self.suspicion.enter_new();
                self.clear(Clearing::Unlock(path.clone()))?;
                Listing::default()
            }
            ours => {
                self.suspicion.enter_new();
                if ours.is_some() {
                    self.clear(Clearing::Remove(path.clone()))?;
                }
                self.clear(Clearing::MakeDirectory(path.clone()))?;
                Listing::default()
            }
        };
        let listing = match self.overlay() {
            Some(overlay) => overlay.list(path, on_disk).doing("list", path)?,
            None => on_disk,
        };
        self.prune(path, &listing)?;
        self.listings.push(listing);
        Ok(())
    }

    /// Hears the source's names for a directory, and deletes all others.
    fn prune(&mut self, directory: &VolumePath, listing: &Listing) -> Result<()> {
        let mut wanted = vec![false; listing.len()];
        let mut source_is_empty = true;
        loop {
            match self.offers.receive_flushing(self.requests)? {
                Offer::Names(names) => {
                    source_is_empty &= names.is_empty();
                    names.iter().filter_map(|name| listing.position(name)).for_each(|at| wanted[at] = true);
                }
                Offer::EndOfNames => break,
                _ => return Err(MoverError::out_of_turn()),
            }
        }
        if directory.is_root() && source_is_empty && !listing.is_empty() && !self.may_erase {
            return Err(MoverError::EmptySource);
        }
        let mut stale = listing.iter().zip(wanted).filter(|(_, wanted)| !wanted);
        stale.try_for_each(|(name, _)| self.clear(Clearing::Remove(directory.join(name))))
    }

    fn consider(&mut self, entry: Entry) -> Result<()> {
        let held = Request::Held { size: entry.stat.size };
        // The layer below has dealt with it, and nothing has been applied since.
        if self.overlay().is_some() && !entry.suspect && self.is_listed(&entry.path)? {
            return self.requests.send(&held);
        }
        match self.existing(&entry.path)? {
            None => {
                self.clear(Clearing::Expect(entry.path.clone()))?;
                return self.requests.send(&Request::Fetch(entry));
            }
            Some(Ours::OnDisk(ours)) if ours.kind == entry.stat.kind && self.claim(&ours, &entry.stat) => {
                if self.is_unchanged(&entry, &ours) {
                    return self.requests.send(&held);
                }
                if ours.kind == Kind::File {
                    return self.request_patch(entry, &ours);
                }
            }
            Some(Ours::Staged(Staged::File(ours))) if entry.stat.kind == Kind::File => {
                return self.request_patch_of_staged(entry, ours);
            }
            Some(_) => {}
        }
        self.clear(Clearing::Remove(entry.path.clone()))?;
        self.requests.send(&Request::Fetch(entry))
    }

    fn is_unchanged(&self, entry: &Entry, ours: &Stat) -> bool {
        !entry.suspect
            && !self.suspicion.suspects(ours)
            && ours.has_the_size_and_time_of(&entry.stat)
            && (self.waives_ownership || ours.has_the_ownership_of(&entry.stat))
    }

    /// Whether our inode may stand for theirs. Not if writing to it could change an unrelated name:
    /// one that the source has since split off, or one outside the volume.
    fn claim(&mut self, ours: &Stat, theirs: &Stat) -> bool {
        ours.links < 2 || (ours.links <= theirs.links && self.claimed.insert(ours.id))
    }

    fn request_patch(&mut self, entry: Entry, ours: &Stat) -> Result<()> {
        let path = entry.path.clone();
        self.clear(Clearing::Unlock(path.clone()))?;
        let file = self.cursor.open_to_read(&path).doing("read", &path)?;
        self.requests.send(&Request::Patch(entry))?;
        send_sums(&file, ours.size, &path, &mut self.buffer, self.requests)
    }

    fn request_patch_of_staged(&mut self, entry: Entry, ours: &StagedFile) -> Result<()> {
        let path = entry.path.clone();
        self.clear(Clearing::Unlock(path.clone()))?;
        let base =
            ours.has_base().then(|| self.cursor.open_to_read(&path)).transpose().doing("read", &path)?;
        self.requests.send(&Request::Patch(entry))?;
        let mut offset = 0;
        while let Some(sums) = ours.sums_from(offset, base.as_ref(), &mut self.buffer).doing("read", &path)? {
            offset = sums.range.start + CHUNK;
            self.requests.send(&Request::Sums(sums))?;
        }
        self.requests.send(&Request::EndOfSums)
    }
}

fn send_sums(
    file: &File,
    size: u64,
    path: &VolumePath,
    buffer: &mut Vec<u8>,
    requests: &mut Outbox<'_, Request>,
) -> Result<()> {
    let mut chunks = Chunks::new(file, size, buffer);
    while let Some(chunk) = chunks.read().doing("read", path)? {
        if let Chunk::Data { offset, bytes } = chunk {
            requests.send(&Request::Sums(Sums::of(offset, bytes)))?;
        }
    }
    requests.send(&Request::EndOfSums)
}
