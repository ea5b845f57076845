//! The second stage: compares each offer with the destination, clears the way, and asks for the rest.
//!
//! It makes directories and deletes; the writer makes everything else. The planner is always ahead
//! in the same walk, so the two never change the same entry at once.

use std::{collections::HashSet, fs::File};

use super::{Pass, clearing::Clearing, journal::Journal};
use crate::mover::{
    MoverError, Result,
    error::Context,
    volume::{Chunk, Chunks, Cursor, FileId, Kind, Listing, Shape, Stat, Sums, Suspicion, VolumePath},
    wire::{Entry, Inbox, Offer, Outbox, Request},
};

/// With a `journal`, it changes nothing, and writes down what it would have done.
pub fn plan<'l>(
    pass: Pass<'l>,
    opening: Offer,
    offers: &mut Inbox<'l, Offer>,
    requests: &mut Outbox<'l, Request>,
    journal: Option<&mut Journal>,
) -> Result<()> {
    match (opening, pass.volume.shape()) {
        (Offer::Tree { baseline, may_erase }, Shape::Tree) => Planner {
            pass,
            cursor: pass.volume.cursor(),
            offers,
            requests,
            journal,
            may_erase,
            suspicion: Suspicion::new(baseline),
            listings: Vec::new(),
            claimed: HashSet::new(),
            buffer: Vec::new(),
        }
        .run()?,
        (Offer::Device { size: needed }, Shape::Device { size: available }) => {
            if needed > available {
                return Err(MoverError::DeviceTooSmall { needed, available });
            }
            requests.send(&Request::PatchDevice)?;
            send_sums(pass.volume.root(), needed, &VolumePath::ROOT, &mut Vec::new(), requests)?;
        }
        (Offer::Tree { .. } | Offer::Device { .. }, _) => return Err(MoverError::ModeMismatch),
        _ => return Err(MoverError::out_of_turn()),
    }
    requests.send_now(&Request::End)
}

struct Planner<'a, 'l> {
    pass: Pass<'l>,
    cursor: Cursor<'l>,
    offers: &'a mut Inbox<'l, Offer>,
    requests: &'a mut Outbox<'l, Request>,
    journal: Option<&'a mut Journal>,
    may_erase: bool,
    suspicion: Suspicion,
    /// What each open directory held when it was entered.
    listings: Vec<Listing>,
    /// Inodes with several names that already stand for an inode of the source.
    claimed: HashSet<FileId>,
    buffer: Vec<u8>,
}

impl Planner<'_, '_> {
    fn run(mut self) -> Result<()> {
        loop {
            match self.offers.receive_flushing(self.requests)? {
                Offer::Enter(path) => self.enter(&path)?,
                Offer::Leaf(entry) => self.consider(entry)?,
                Offer::Link { path, first } => {
                    let clearing = match self.existing(&path)? {
                        Some(_) => Clearing::RemoveUnlessLinked { path: path.clone(), first: first.clone() },
                        None => Clearing::Expect(path.clone()),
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
                Offer::End if self.listings.is_empty() => return Ok(()),
                _ => return Err(MoverError::out_of_turn()),
            }
        }
    }

    fn clear(&mut self, clearing: Clearing) -> Result<()> {
        match &mut self.journal {
            Some(journal) => journal.write(&clearing),
            None => clearing.apply(self.pass.volume, &mut self.cursor, || self.pass.link.check()),
        }
    }

    /// Goes by the listing, since a lookup on storage that folds case could find another name's file.
    fn existing(&mut self, path: &VolumePath) -> Result<Option<Stat>> {
        if path.names().count() != self.listings.len() {
            return Err(MoverError::out_of_turn());
        }
        let listed = self.listings.last().is_none_or(|listing| listing.position(path.name()).is_some());
        listed.then(|| self.cursor.stat(path).doing("examine", path)).transpose()
    }

    fn enter(&mut self, path: &VolumePath) -> Result<()> {
        let ours = self.existing(path)?;
        let listing = match ours.filter(|stat| stat.kind == Kind::Directory) {
            Some(stat) => {
                self.suspicion.enter(path, &stat);
                self.clear(Clearing::Unlock(path.clone()))?;
                self.cursor.list(path).doing("list", path)?
            }
            None => {
                self.suspicion.enter_new();
                if ours.is_some() {
                    self.clear(Clearing::Remove(path.clone()))?;
                }
                self.clear(Clearing::MakeDirectory(path.clone()))?;
                Listing::default()
            }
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
        let Some(ours) = self.existing(&entry.path)? else {
            self.clear(Clearing::Expect(entry.path.clone()))?;
            return self.requests.send(&Request::Fetch(entry));
        };
        if ours.kind == entry.stat.kind && self.claim(&ours, &entry.stat) {
            if !entry.suspect && !self.suspicion.suspects(&ours) && ours.looks_like(&entry.stat) {
                return self.requests.send(&Request::Held { size: ours.size });
            }
            if ours.kind == Kind::File {
                return self.request_patch(entry, &ours);
            }
        }
        self.clear(Clearing::Remove(entry.path.clone()))?;
        self.requests.send(&Request::Fetch(entry))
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
