//! Compares entries with the index, on every core, and keeps those that differ.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::Doubt;
use super::index::{DEEPEST, Directory, Index};
use super::look::{Check, Look};
use super::scope::{Finding, Name, Scope};
use crate::mover::error::Context;
use crate::mover::volume::{
    IfPresent, Kind, Listing, Print, Stat, Step, Volume, VolumePath, Walk, is_reserved, landmark,
    open_directory_in,
};
use crate::mover::{MoverError, Result};

/// What a finding may take in the scope, and then in the index, beside its name.
const FINDING_ROOM: usize = 160;

/// Which of a directory's entries to compare.
pub enum Focus {
    All,
    Only(BTreeMap<Name, Focus>),
}

impl Focus {
    /// Each path comes with whether all that lies below it is meant too.
    pub fn on<'a>(paths: impl Iterator<Item = (&'a VolumePath, bool)>) -> Self {
        let mut root = Self::Only(BTreeMap::new());
        for (path, is_whole) in paths {
            let focus = path.names().try_fold(&mut root, |focus, name| match focus {
                Self::All => None,
                Self::Only(names) => Some(names.entry(name.into()).or_insert(Self::Only(BTreeMap::new()))),
            });
            if let Some(focus) = focus.filter(|_| is_whole) {
                *focus = Self::All;
            }
        }
        root
    }
}

pub struct Sifted {
    pub scope: Scope,
    /// An entry in scope that has, or had, other names.
    pub linked: Option<VolumePath>,
    /// The inodes that are in scope under only some of their names.
    pub partly_named: HashSet<u64>,
}

pub struct Sieve<'a> {
    volume: &'a Volume,
    look: Look,
    /// These are in scope, changed or not.
    inodes: &'a HashSet<u64>,
    check: Check<'a>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    room_left: usize,
    linked: Option<VolumePath>,
    /// How many names of each inode are yet to be met.
    unmet: HashMap<u64, i64>,
}

/// Why the sifting ended early.
enum Halt {
    Failed(MoverError),
    /// The index is of no more use.
    Doubt(Doubt),
}

impl From<MoverError> for Halt {
    fn from(error: MoverError) -> Self {
        Self::Failed(error)
    }
}

/// A directory that is still in its place.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a VolumePath,
    handle: &'a File,
    known: &'a Directory,
}

impl<'a> Sieve<'a> {
    pub fn new(
        volume: &'a Volume,
        look: Look,
        inodes: &'a HashSet<u64>,
        room: usize,
        check: Check<'a>,
    ) -> Self {
        Self { volume, look, inodes, check, notes: Notes { room_left: room, ..Notes::default() }.into() }
    }

    pub fn sift(self, index: &Index, focus: &Focus) -> Result<Result<Sifted, Doubt>> {
        let scope = match self.root(index, focus) {
            Ok(scope) => scope,
            Err(Halt::Doubt(doubt)) => return Ok(Err(doubt)),
            Err(Halt::Failed(error)) => return Err(error),
        };
        let Notes { linked, unmet, .. } = self.notes.into_inner();
        let partly_named =
            unmet.into_iter().filter(|(_, names)| *names > 0).map(|(inode, _)| inode).collect();
        Ok(Ok(Sifted { scope, linked, partly_named }))
    }

    fn root(&self, index: &Index, focus: &Focus) -> Result<Scope, Halt> {
        let place = Place { path: &VolumePath::ROOT, handle: self.volume.root(), known: &index.root };
        let stat = Stat::of(place.handle).doing("examine", place.path)?;
        if landmark(place.path, &stat) != index.root.landmark {
            return Err(Halt::Doubt(Doubt::Upheaval));
        }
        let scope = self.directory(place, &stat, index.root_stat != Some(stat), focus)?;
        // Only a whole walk tells the receiver that the source is empty.
        let gone = scope.entries().filter(|(_, finding)| matches!(finding, Finding::Gone)).count();
        if gone > 0 && gone == index.root.names.len() && gone == scope.findings.len() {
            return Err(Halt::Doubt(Doubt::Upheaval));
        }
        Ok(scope)
    }

    fn directory(
        &self,
        place: Place<'_>,
        stat: &Stat,
        has_changed: bool,
        focus: &Focus,
    ) -> Result<Scope, Halt> {
        let Place { path, known, .. } = place;
        let mut findings = match focus {
            Focus::Only(names) => collect(
                names.par_iter().map(|(name, focus)| self.entry(place, name, known.print(name), focus)),
            )?,
            Focus::All => {
                let entry = |(at, print)| {
                    self.entry(place, known.names.get(at).unwrap_or_default(), Some(print), focus)
                };
                collect(known.prints.par_iter().enumerate().map(entry))?
            }
        };
        if matches!(focus, Focus::All) && (has_changed || stat.ctime > self.look.settled) {
            let listing = open_directory_in(place.handle, b".").and_then(Listing::read);
            let listing = listing.if_present().doing("list", path)?.unwrap_or_default();
            // A lookup on storage that folds case could have found another name's file.
            let unlisted = known.names.iter().filter(|name| listing.position(name).is_none());
            let mut all: BTreeMap<_, _> = findings.into_iter().collect();
            all.extend(unlisted.map(|name| (name.into(), Finding::Gone)));
            let new: Vec<_> = listing.iter().filter(|name| known.names.position(name).is_none()).collect();
            all.extend(collect(new.par_iter().map(|name| self.entry(place, name, None, focus)))?);
            findings = all.into_iter().collect();
        }
        Ok(Scope { landmark: known.landmark, findings, has_changed })
    }

    fn entry(
        &self,
        place: Place<'_>,
        name: &[u8],
        was: Option<&Print>,
        focus: &Focus,
    ) -> Result<Option<(Name, Finding)>, Halt> {
        let path = || place.path.join(name);
        let stat = match Stat::at(place.handle, name).if_present() {
            Ok(stat) => stat.filter(|stat| !(place.path.is_root() && is_reserved(&path(), stat.kind))),
            Err(error) => Err(error).doing("examine", path())?,
        };
        let is_same = |stat: &Stat| was == Some(&Print::within(place.path.as_bytes(), name, stat));
        let is_unsettled = |stat: &Stat| self.look.takes_unsettled && stat.ctime > self.look.settled;
        if let Some(stat) =
            stat.filter(|stat| stat.kind != Kind::Directory && is_same(stat) && !is_unsettled(stat))
            && !(stat.links > 1 && self.inodes.contains(&stat.id.inode))
        {
            return Ok(None);
        }

        (self.check)()?;
        let (path, below) = (path(), place.known.subdirectories.get(name));
        if let Some((stat, known)) = stat.zip(below)
            && stat.kind == Kind::Directory
            && landmark(&path, &stat) == known.landmark
            && let Some(handle) = open_directory_in(place.handle, name).if_present().doing("list", &path)?
        {
            let scope =
                self.directory(Place { path: &path, handle: &handle, known }, &stat, !is_same(&stat), focus)?;
            return Ok(
                (!scope.is_empty() || is_unsettled(&stat)).then(|| (name.into(), Finding::Within(scope)))
            );
        }
        if was.is_some_and(|was| was.links > 1) || below.is_some_and(|below| below.totals.has_links) {
            self.notes.lock().linked.get_or_insert_with(|| path.clone());
        }
        let finding = match (stat, was) {
            (None, None) => return Ok(None),
            (None, Some(_)) => Finding::Gone,
            (Some(_), None) => Finding::New,
            (Some(stat), Some(was)) if stat.id.inode == was.inode && stat.kind != Kind::Directory => {
                Finding::Changed
            }
            (Some(_), Some(_)) => Finding::Replaced,
        };
        match stat {
            Some(stat) if stat.kind == Kind::Directory => self.note_all_of(path)?,
            stat => self.note(&path, stat.as_ref())?,
        }
        Ok(Some((name.into(), finding)))
    }

    fn note_all_of(&self, directory: VolumePath) -> Result<(), Halt> {
        for step in Walk::new(self.volume, directory) {
            (self.check)()?;
            match step? {
                Step::Enter(path, ..) if path.names().count() >= DEEPEST => {
                    return Err(Halt::Doubt(Doubt::TooDeep(DEEPEST)));
                }
                Step::Leaf(path, stat) => self.note(&path, Some(&stat))?,
                step => self.note(step.path(), None)?,
            }
        }
        Ok(())
    }

    fn note(&self, path: &VolumePath, leaf: Option<&Stat>) -> Result<(), Halt> {
        let mut notes = self.notes.lock();
        let room_left = notes.room_left.checked_sub(FINDING_ROOM + 2 * path.name().len());
        notes.room_left = room_left.ok_or(Halt::Doubt(Doubt::Upheaval))?;
        if let Some(stat) = leaf.filter(|stat| stat.links > 1) {
            notes.linked.get_or_insert_with(|| path.clone());
            *notes.unmet.entry(stat.id.inode).or_insert(stat.links.into()) -= 1;
        }
        Ok(())
    }
}

fn collect<T: Send>(outcomes: impl ParallelIterator<Item = Result<Option<T>, Halt>>) -> Result<Vec<T>, Halt> {
    outcomes.filter_map(Result::transpose).collect()
}
