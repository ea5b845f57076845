//! The part of a volume that differs from its index, and a walk of that part alone.

use crate::mover::Result;
use crate::mover::error::Context;
use crate::mover::volume::{
    Cursor, IfPresent, Kind, Landmark, Stat, Step, Volume, VolumePath, Walk, landmark,
};

pub type Name = Box<[u8]>;

/// What has become of the entries of a directory that is still in its place.
pub struct Scope {
    pub(super) landmark: Landmark,
    /// In name order. The rest are as they were.
    pub(super) findings: Vec<(Name, Finding)>,
    /// Whether the directory itself has changed.
    pub(super) has_changed: bool,
}

pub enum Finding {
    Gone,
    New,
    /// Another inode has its name.
    Replaced,
    /// It is no directory.
    Changed,
    Within(Scope),
}

pub enum Visit<'a> {
    /// In place of [`Step::Enter`]. Only the entries in scope follow, and not those that have gone.
    Revisit(&'a VolumePath, &'a Stat, &'a Scope),
    Step(Step),
}

impl Scope {
    pub fn entries(&self) -> impl Iterator<Item = (&[u8], &Finding)> {
        self.findings.iter().map(|(name, finding)| (&**name, finding))
    }

    pub fn is_empty(&self) -> bool {
        self.findings.is_empty() && !self.has_changed
    }

    /// One of the entries in the scope of `directory`, as deep as may be.
    pub fn example(&self, directory: VolumePath) -> Option<VolumePath> {
        match self.entries().next() {
            Some((name, Finding::Within(below))) => {
                below.example(directory.join(name)).or_else(|| Some(directory.join(name)))
            }
            Some((name, _)) => Some(directory.join(name)),
            None => self.has_changed.then_some(directory),
        }
    }
}

/// With no scope, it walks everything.
pub fn walk(
    volume: &Volume,
    scope: Option<&Scope>,
    visit: &mut dyn FnMut(Visit<'_>) -> Result<()>,
) -> Result<()> {
    Walker { cursor: volume.cursor(), whole: Walk::new(volume, VolumePath::ROOT), visit }
        .walk(VolumePath::ROOT, scope)
}

struct Walker<'a> {
    cursor: Cursor<'a>,
    whole: Walk<'a>,
    visit: &'a mut dyn FnMut(Visit<'_>) -> Result<()>,
}

impl Walker<'_> {
    fn walk(&mut self, path: VolumePath, scope: Option<&Scope>) -> Result<()> {
        if let Some(scope) = scope
            && let Some(stat) = self.cursor.stat(&path).if_present().doing("examine", &path)?
            && stat.kind == Kind::Directory
            && landmark(&path, &stat) == scope.landmark
        {
            (self.visit)(Visit::Revisit(&path, &stat, scope))?;
            for (name, finding) in scope.entries() {
                match finding {
                    Finding::Gone => {}
                    Finding::Within(below) => self.walk(path.join(name), Some(below))?,
                    Finding::New | Finding::Replaced | Finding::Changed => {
                        self.walk(path.join(name), None)?
                    }
                }
            }
            return (self.visit)(Visit::Step(Step::Leave(path, stat)));
        }
        self.whole.begin_again(path);
        self.whole.try_for_each(|step| (self.visit)(Visit::Step(step?)))
    }
}
