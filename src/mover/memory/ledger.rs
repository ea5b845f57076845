//! What a journal's events come to: the names that were used, and whether they tell of every change.
//!
//! An event gives the name that was used, and a file may have others. So each new name must be seen to be its
//! file's only one, or else still be there when the page is turned. Otherwise it may have been a hard link
//! through which some other name's file was written.

use std::collections::HashMap;

use rustix::fs::inotify::ReadFlags;

use super::Doubt;
use crate::mover::volume::{Kind, VolumePath, is_reserved};

/// Beyond so many names, a sweep is as quick.
const MOST_NAMES: usize = 200_000;

#[derive(Default)]
pub struct Ledger {
    page: Page,
    /// New names that are yet to be seen alone.
    unseen: HashMap<VolumePath, Newcomer>,
    /// Renames of which only the first half has come, by cookie.
    moving: HashMap<u32, (VolumePath, Option<Newcomer>)>,
    to_examine: Vec<Sighting>,
    newcomers: u64,
}

struct Newcomer {
    number: u64,
    came_from: Option<VolumePath>,
}

/// A name, for as long as one file has it.
pub struct Sighting {
    pub path: VolumePath,
    number: u64,
}

/// The events between two turns.
#[derive(Default)]
pub struct Page {
    names: HashMap<VolumePath, Use>,
    /// Why they may not tell of every change.
    pub doubt: Option<Doubt>,
    /// Why later pages would not, either.
    pub lapse: Option<Doubt>,
}

struct Use {
    /// Its first event was not its making.
    is_old: bool,
    /// A directory has come to this name, with whatever it holds.
    is_whole: bool,
}

impl Page {
    /// Each with whether all that lies below it is meant too.
    pub fn names(&self) -> impl Iterator<Item = (&VolumePath, bool)> {
        self.names.iter().map(|(path, used)| (path, used.is_whole))
    }

    /// Those that must have been there when the page began.
    pub fn old_names(&self) -> impl Iterator<Item = &VolumePath> {
        self.names.iter().filter(|(_, used)| used.is_old).map(|(path, _)| path)
    }
}

impl Ledger {
    pub fn note(&mut self, path: VolumePath, event: ReadFlags, cookie: u32) {
        let is_directory = event.contains(ReadFlags::ISDIR);
        if self.has_lost_events() || (is_directory && is_reserved(&path, Kind::Directory)) {
            return;
        }
        let has_come = event.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
        let used = self.page.names.entry(path.clone()).or_insert(Use { is_old: !has_come, is_whole: false });
        used.is_whole |= is_directory && has_come;
        if self.page.names.len() + self.moving.len() > MOST_NAMES {
            self.lose_events();
        } else if is_directory {
            if has_come || event.contains(ReadFlags::MOVED_FROM) {
                self.doubt(Doubt::NewDirectory(path.clone()));
                self.page.lapse.get_or_insert(Doubt::NewDirectory(path));
            }
        } else if has_come {
            self.end(&path);
            self.arrive(path, cookie);
        } else if event.contains(ReadFlags::MOVED_FROM) {
            let newcomer = self.unseen.remove(&path);
            self.moving.insert(cookie, (path, newcomer));
        } else if event.contains(ReadFlags::DELETE) {
            self.end(&path);
        }
    }

    pub fn lose_events(&mut self) {
        let page = Page { doubt: Some(Doubt::Overflow), lapse: Some(Doubt::Overflow), ..Page::default() };
        *self = Self { page, newcomers: self.newcomers, ..Self::default() };
    }

    /// The names that have come since this was last asked. Nothing is gained by them once there is a doubt.
    pub fn take_sightings(&mut self) -> Vec<Sighting> {
        let sightings = std::mem::take(&mut self.to_examine);
        if self.page.doubt.is_some() { Vec::new() } else { sightings }
    }

    /// The name had one link, and every event from before that was found has been noted.
    pub fn confirm(&mut self, Sighting { path, number }: Sighting) {
        if self.unseen.get(&path).is_some_and(|newcomer| newcomer.number == number) {
            self.unseen.remove(&path);
        }
    }

    pub fn turn(&mut self) -> Page {
        let mut former = std::mem::replace(self, Self { newcomers: self.newcomers, ..Self::default() });
        let has_left = former.moving.into_values().find(|(_, newcomer)| newcomer.is_some());
        former.page.doubt = former.page.doubt.or(has_left.map(|(path, _)| Doubt::Unseen(path)));
        former.page
    }

    fn arrive(&mut self, path: VolumePath, cookie: u32) {
        let came_from = match self.moving.remove(&cookie) {
            Some((_, None)) => return,
            // An exchange of two names looks like this, and leaves the newcomer under the other.
            Some((_, Some(newcomer))) if newcomer.came_from.as_ref() == Some(&path) => {
                return self.doubt(Doubt::Unseen(path));
            }
            Some((from, Some(_))) => Some(from),
            None => None,
        };
        self.newcomers += 1;
        self.to_examine.push(Sighting { path: path.clone(), number: self.newcomers });
        self.unseen.insert(path, Newcomer { number: self.newcomers, came_from });
    }

    fn end(&mut self, path: &VolumePath) {
        if self.unseen.remove(path).is_some() {
            self.doubt(Doubt::Unseen(path.clone()));
        }
    }

    fn doubt(&mut self, doubt: Doubt) {
        self.page.doubt.get_or_insert(doubt);
    }

    fn has_lost_events(&self) -> bool {
        self.page.lapse == Some(Doubt::Overflow)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays events such as `+a` (made), `-a` (deleted), `a>b` (renamed) and `!` (all sightings confirmed).
    /// With `?`, sightings are taken, and confirmed only at the next `!`.
    fn doubts(script: &str) -> bool {
        let (mut ledger, mut taken) = (Ledger::default(), None);
        let path = |name: &str| VolumePath::ROOT.join(name.as_bytes());
        for (word, cookie) in script.split(' ').zip(1..) {
            match (word.split_at(1), word.split_once('>')) {
                (_, Some((from, to))) => {
                    ledger.note(path(from), ReadFlags::MOVED_FROM, cookie);
                    if !to.is_empty() {
                        ledger.note(path(to), ReadFlags::MOVED_TO, cookie);
                    }
                }
                (("+", name), _) => ledger.note(path(name), ReadFlags::CREATE, 0),
                (("-", name), _) => ledger.note(path(name), ReadFlags::DELETE, 0),
                (("?", _), _) => taken = Some(ledger.take_sightings()),
                _ => {
                    let sightings = taken.take().unwrap_or_else(|| ledger.take_sightings());
                    sightings.into_iter().for_each(|sighting| ledger.confirm(sighting));
                }
            }
        }
        ledger.turn().doubt.is_some()
    }

    #[test]
    fn a_new_name_may_end_only_once_it_has_been_seen_alone() {
        for script in ["+a", "+a ! -a", "+a a>b", "+a a>b ! -b", "+a ! a>b +a a>b", "-a a>b b>a"] {
            assert!(!doubts(script), "{script}");
        }
        for script in
            ["+a -a", "+a a>b -b", "+a b>a", "+a a>", "+a a>b b>a", "+a ? a>b +a ! -a", "+a ? a>b ! -b"]
        {
            assert!(doubts(script), "{script}");
        }
    }
}
