//! The second stage: compares each offer with the destination, clears the way, and asks for the rest.
//!
//! It makes directories, renames and deletes; the writer makes everything else. The planner is always ahead
//! in the same walk, so the two never change the same entry at once.

use std::collections::{HashMap, HashSet};

use super::clearing::Clearing;
use super::context::Pass;
use super::renames::Hints;
use super::view::{Ours, View};
use crate::mover::error::Context;
use crate::mover::volume::{
    Chunk, Chunks, FileId, Filesystem, Kind, Listing, Shape, Stat, Sums, Suspicion, VolumePath,
};
use crate::mover::wire::{Entry, Inbox, Offer, Outbox, Request};
use crate::mover::{MoverError, Result};

pub fn plan<'a, 'l>(
    pass: Pass<'l>,
    opening: Offer,
    offers: &'a mut Inbox<'l, Offer>,
    requests: &'a mut Outbox<'l, Request>,
    view: View<'a>,
) -> Result<()> {
    match (opening, pass.volume.shape()) {
        (Offer::Tree { baseline, may_erase, waives_ownership }, Shape::Tree) => Planner {
            pass,
            offers,
            requests,
            view,
            may_erase,
            waives_ownership,
            suspicion: Suspicion::new(baseline),
            levels: Vec::new(),
            claimed: HashSet::new(),
            slots: HashMap::new(),
        }
        .run(),
        (Offer::Device { size: needed }, Shape::Device { size: available }) => {
            if needed > available {
                return Err(MoverError::DeviceTooSmall { needed, available });
            }
            requests.send(&Request::PatchDevice)?;
            let mut buffer = Vec::new();
            let mut chunks = Chunks::new(pass.volume.root(), needed, &mut buffer);
            while let Some(Chunk { offset, bytes }) = chunks.read().doing("read", VolumePath::ROOT)? {
                requests.send(&Request::Sums(Sums::of(offset, bytes)))?;
            }
            requests.send(&Request::EndOfSums)?;
            requests.send_now(&Request::End)
        }
        (Offer::Tree { .. } | Offer::Device { .. }, _) => Err(MoverError::ModeMismatch),
        _ => Err(MoverError::out_of_turn()),
    }
}

struct Planner<'a, 'l> {
    pass: Pass<'l>,
    offers: &'a mut Inbox<'l, Offer>,
    requests: &'a mut Outbox<'l, Request>,
    view: View<'a>,
    may_erase: bool,
    waives_ownership: bool,
    suspicion: Suspicion,
    levels: Vec<Level>,
    /// Inodes with several names that already stand for an inode of the source.
    claimed: HashSet<FileId>,
    /// What has been lifted, by its new path.
    slots: HashMap<VolumePath, VolumePath>,
}

/// An open directory.
struct Level {
    /// What it held when it was entered. For a revisit, only those of the names that are in scope.
    listing: Listing,
    /// It, or one above it, has just been renamed on a guess.
    is_guessed: bool,
}

impl Planner<'_, '_> {
    fn run(mut self) -> Result<()> {
        let mut offer = self.hear_hints()?;
        loop {
            match offer {
                Offer::Enter(path) => self.enter(&path)?,
                Offer::Revisit(path) => self.revisit(&path)?,
                Offer::Leaf(entry) => self.consider(entry, false)?,
                Offer::Summed(entry) => self.consider(entry, true)?,
                Offer::Link { path, first } => {
                    let clearing = if self.is_listed(&path)? {
                        Clearing::RemoveUnlessLinked { path: path.clone(), first: first.clone() }
                    } else {
                        Clearing::Expect(path.clone())
                    };
                    self.view.clear(clearing)?;
                    self.requests.send(&Request::Link { path, first })?;
                }
                Offer::Gone(path) => self.view.clear(Clearing::Remove(path))?,
                Offer::Leave(entry) => {
                    self.levels.pop();
                    self.suspicion.leave();
                    self.requests.send(&Request::Fetch(entry))?;
                }
                Offer::End if self.levels.is_empty() => return self.requests.send_now(&Request::End),
                _ => return Err(MoverError::out_of_turn()),
            }
            offer = self.offers.receive_flushing(self.requests)?;
        }
    }

    /// Gives the offer that follows them.
    fn hear_hints(&mut self) -> Result<Offer> {
        let mut hints = Hints::default();
        loop {
            match self.offers.receive_flushing(self.requests)? {
                Offer::Hint(hint) => hints.hear(hint, &mut self.view, self.offers, self.requests)?,
                // Behind FUSE there may be an object store, which cannot rename.
                offer if self.pass.volume.filesystem() == Filesystem::Fuse => return Ok(offer),
                offer => {
                    self.slots = hints.lift(&mut self.view, || self.pass.link.check())?;
                    return Ok(offer);
                }
            }
        }
    }

    /// Goes by the listing, since a lookup on storage that folds case could find another name's file.
    fn is_listed(&self, path: &VolumePath) -> Result<bool> {
        if path.names().count() != self.levels.len() {
            return Err(MoverError::out_of_turn());
        }
        Ok(self.levels.last().is_none_or(|level| level.listing.position(path.name()).is_some()))
    }

    fn is_guessed(&self, path: &VolumePath) -> bool {
        self.slots.contains_key(path) || self.levels.last().is_some_and(|level| level.is_guessed)
    }

    /// Once anything that was lifted for this path has been put there.
    fn existing(&mut self, path: &VolumePath) -> Result<Option<Ours>> {
        let is_listed = self.is_listed(path)?;
        if let Some(slot) = self.slots.remove(path) {
            if is_listed {
                self.view.clear(Clearing::Remove(path.clone()))?;
            }
            self.view.clear(Clearing::Place { slot, path: path.clone() })?;
        } else if !is_listed {
            return Ok(None);
        }
        self.view.find(path)
    }

    fn enter(&mut self, path: &VolumePath) -> Result<()> {
        let is_guessed = self.is_guessed(path);
        let listing = match self.existing(path)? {
            Some(ours @ (Ours::Directory | Ours::OnDisk(Stat { kind: Kind::Directory, .. }))) => {
                match &ours {
                    Ours::OnDisk(stat) => self.suspicion.enter(path, stat),
                    _ => self.suspicion.enter_new(),
                }
                self.view.clear(Clearing::Unlock(path.clone()))?;
                self.view.list(path, &ours)?
            }
            ours => {
                self.suspicion.enter_new();
                if ours.is_some() {
                    self.view.clear(Clearing::Remove(path.clone()))?;
                }
                self.view.clear(Clearing::MakeDirectory(path.clone()))?;
                Listing::default()
            }
        };
        self.prune(path, Level { listing, is_guessed }, path.is_root() && !self.may_erase)
    }

    /// The sender knows what is there, since the destination is as its last pass left it.
    fn revisit(&mut self, path: &VolumePath) -> Result<()> {
        let is_guessed = self.is_guessed(path);
        match self.existing(path)? {
            Some(Ours::Directory | Ours::OnDisk(Stat { kind: Kind::Directory, .. })) if !is_guessed => {}
            _ => return Err(MoverError::lost(format_args!("{path} is not where the last pass left it"))),
        }
        self.suspicion.enter_new();
        self.view.clear(Clearing::Unlock(path.clone()))?;
        let mut listing = Listing::default();
        self.offers.receive_names(self.requests, |name| {
            if !VolumePath::is_a_name(name) || listing.get(listing.len().wrapping_sub(1)) >= Some(name) {
                return Err(MoverError::out_of_turn());
            }
            match self.view.find(&path.join(name))? {
                Some(_) => listing.push(name).doing("list", path),
                None => Ok(()),
            }
        })?;
        self.prune(path, Level { listing, is_guessed }, false)
    }

    /// Hears the source's names for a directory, deletes all others, and opens it.
    fn prune(&mut self, directory: &VolumePath, level: Level, must_not_erase: bool) -> Result<()> {
        let (mut stale, source_has_any) = self.offers.receive_all_but(&level.listing, self.requests)?;
        if must_not_erase && !source_has_any && !level.listing.is_empty() {
            return Err(MoverError::EmptySource);
        }
        stale.try_for_each(|name| self.view.clear(Clearing::Remove(directory.join(name))))?;
        drop(stale);
        self.levels.push(level);
        Ok(())
    }

    fn consider(&mut self, mut entry: Entry, is_summed: bool) -> Result<()> {
        let (held, is_guessed) = (Request::Held { size: entry.stat.size }, self.is_guessed(&entry.path));
        let is_summed = is_summed && !is_guessed;
        entry.suspect |= is_guessed;
        match self.existing(&entry.path)? {
            None => {
                self.view.clear(Clearing::Expect(entry.path.clone()))?;
                return self.requests.send(&Request::Fetch(entry));
            }
            Some(Ours::OnDisk(ours)) if ours.kind == entry.stat.kind && self.claim(&ours, &entry.stat) => {
                if self.is_unchanged(&entry, &ours) {
                    return self.requests.send(&held);
                }
                if ours.kind == Kind::File {
                    return self.request_patch(entry, &Ours::OnDisk(ours), is_summed);
                }
            }
            Some(Ours::File) if entry.stat.kind == Kind::File => {
                return self.request_patch(entry, &Ours::File, is_summed);
            }
            Some(_) => {}
        }
        self.view.clear(Clearing::Remove(entry.path.clone()))?;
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

    fn request_patch(&mut self, entry: Entry, ours: &Ours, is_summed: bool) -> Result<()> {
        let path = entry.path.clone();
        self.view.clear(Clearing::Unlock(path.clone()))?;
        if is_summed {
            return self.requests.send(&Request::Amend(entry));
        }
        self.requests.send(&Request::Patch(entry))?;
        self.view.sums(&path, ours, |sums| self.requests.send(&Request::Sums(sums)))?;
        self.requests.send(&Request::EndOfSums)
    }
}
