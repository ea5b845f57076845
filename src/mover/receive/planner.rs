//! The second stage: compares each offer with the destination, clears the way, and asks for the rest.
//!
//! It makes directories and deletes; the writer makes everything else. The planner is always ahead
//! in the same walk, so the two never change the same entry at once.

use std::{collections::HashSet, fs::File};

use super::Pass;
use crate::mover::{
    MoverError, Result,
    error::Context,
    volume::{Chunk, Chunks, Cursor, FileId, Kind, Listing, Shape, Stat, Sums, Suspicion, VolumePath},
    wire::{Entry, Inbox, Offer, Outbox, Request},
};

pub fn plan<'l>(
    pass: Pass<'l>,
    offers: &mut Inbox<'l, Offer>,
    requests: &mut Outbox<'l, Request>,
) -> Result<()> {
    match (offers.receive()?, pass.volume.shape()) {
        (Offer::Tree { baseline, may_erase }, Shape::Tree) => Planner {
            pass,
            cursor: pass.volume.cursor(),
            offers,
            requests,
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
                    self.clear_unless_linked(&path, &first)?;
                    self.requests.send(&Request::Link { path, first })?;
                }
                Offer::Gone(path) => self.pass.remove(&path)?,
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

    /// Goes by the listing, since a lookup on storage that folds case could find another name's file.
    fn existing(&mut self, path: &VolumePath) -> Result<Option<Stat>> {
        if path.names().count() != self.listings.len() {
            return Err(MoverError::out_of_turn());
        }
        let listed = self.listings.last().is_none_or(|listing| listing.position(path.name()).is_some());
        listed.then(|| self.cursor.stat(path).doing("examine", path)).transpose()
    }

    fn enter(&mut self, path: &VolumePath) -> Result<()> {
        let (stat, listing) = match self.existing(path)? {
            Some(stat) if stat.kind == Kind::Directory => {
                self.cursor.unlock(path, &stat).doing("write to", path)?;
                (stat, self.cursor.list(path).doing("list", path)?)
            }
            other => {
                if other.is_some() {
                    self.pass.remove(path)?;
                }
                self.cursor.create(path, Kind::Directory, &[]).doing("create", path)?;
                (self.cursor.stat(path).doing("examine", path)?, Listing::default())
            }
        };
        self.suspicion.enter(path, &stat);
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
        stale.try_for_each(|(name, _)| self.pass.remove(&directory.join(name)))
    }

    fn consider(&mut self, entry: Entry) -> Result<()> {
        let Some(ours) = self.existing(&entry.path)? else {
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
        self.pass.remove(&entry.path)?;
        self.requests.send(&Request::Fetch(entry))
    }

    /// Whether our inode may stand for theirs. Not if writing to it could change an unrelated name:
    /// one that the source has since split off, or one outside the volume.
    fn claim(&mut self, ours: &Stat, theirs: &Stat) -> bool {
        ours.links < 2 || (ours.links <= theirs.links && self.claimed.insert(ours.id))
    }

    fn request_patch(&mut self, entry: Entry, ours: &Stat) -> Result<()> {
        let path = entry.path.clone();
        self.cursor.unlock(&path, ours).doing("write to", &path)?;
        let file = self.cursor.open_to_read(&path).doing("read", &path)?;
        self.requests.send(&Request::Patch(entry))?;
        send_sums(&file, ours.size, &path, &mut self.buffer, self.requests)
    }

    fn clear_unless_linked(&mut self, path: &VolumePath, first: &VolumePath) -> Result<()> {
        match self.existing(path)? {
            Some(ours) if !self.cursor.stat(first).is_ok_and(|first| first.id == ours.id) => {
                self.pass.remove(path)
            }
            _ => Ok(()),
        }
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
