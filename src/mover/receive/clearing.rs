//! What the planner does to the volume, to clear the way for the writer.

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::mover::error::Context;
use crate::mover::volume::{Cursor, IfPresent, Kind, Step, Volume, VolumePath, Walk};
use crate::mover::{MoverError, Result};

#[derive(Debug, Serialize, Deserialize)]
pub enum Clearing {
    Remove(VolumePath),
    MakeDirectory(VolumePath),
    /// Let its owner change it.
    Unlock(VolumePath),
    RemoveUnlessLinked {
        path: VolumePath,
        first: VolumePath,
    },
    /// Nothing is there, unless an interrupted commit has put it there.
    Expect(VolumePath),
    /// The first half of a rename. These come before all else.
    Lift {
        path: VolumePath,
        slot: VolumePath,
    },
    Place {
        slot: VolumePath,
        path: VolumePath,
    },
}

impl Clearing {
    pub fn apply(
        &self,
        volume: &Volume,
        cursor: &mut Cursor<'_>,
        before_change: impl Fn(&VolumePath) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Remove(path) => remove(volume, path, before_change),
            Self::MakeDirectory(path) => {
                before_change(path)?;
                cursor.create(path, Kind::Directory, &[]).doing("create", path)
            }
            // It may have vanished at the source later in the pass, and so been deleted.
            Self::Unlock(path) => cursor
                .stat(path)
                .and_then(|stat| cursor.unlock(path, &stat))
                .if_present()
                .map(drop)
                .doing("write to", path),
            Self::RemoveUnlessLinked { path, first } => {
                let [ours, first] = [path, first].map(|name| cursor.stat(name).ok().map(|stat| stat.id));
                if ours == first { Ok(()) } else { remove(volume, path, before_change) }
            }
            Self::Expect(_) => Ok(()),
            Self::Lift { path, slot } => before_change(path).and_then(|()| lift(cursor, path, slot)),
            Self::Place { slot, path } => {
                before_change(path)?;
                match cursor.stat(path) {
                    Ok(_) => Err(Errno::EXIST).doing("create", path),
                    Err(_) => cursor.rename(slot, path).if_present().map(drop).doing("create", path),
                }
            }
        }
    }
}

/// Does nothing if the slot is taken, or the entry has gone.
pub fn lift(cursor: &mut Cursor<'_>, path: &VolumePath, slot: &VolumePath) -> Result<()> {
    if cursor.stat(slot).is_ok() {
        return Ok(());
    }
    let mut lift = || {
        for locked in [&path.parent(), path] {
            let stat = cursor.stat(locked)?;
            cursor.unlock(locked, &stat)?;
        }
        cursor.rename(path, slot)
    };
    lift().if_present().map(drop).doing("rename", path)
}

/// Deletes an entry, if it is there, and everything below it.
pub fn remove(
    volume: &Volume,
    path: &VolumePath,
    before_change: impl Fn(&VolumePath) -> Result<()>,
) -> Result<()> {
    if path.is_root() {
        return Err(MoverError::protocol("the volume's root cannot be removed"));
    }
    let mut cursor = volume.cursor();
    for step in Walk::new(volume, path.clone()) {
        let step = step?;
        before_change(step.path())?;
        match step {
            Step::Enter(path, stat, _) => cursor.unlock(&path, &stat).doing("delete", &path)?,
            Step::Leaf(path, _) => cursor.unlink(&path).doing("delete", &path)?,
            Step::Leave(path, _) => cursor.remove_directory(&path).doing("delete", &path)?,
            Step::Vanished(_) => {}
        }
    }
    Ok(())
}
