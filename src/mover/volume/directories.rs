//! A walk of directories alone, which looks at no file.

use std::fs::File;
use std::io;

use rustix::fs::{Dir, FileType};

use super::{IfPresent, Kind, Stat, Volume, VolumePath, is_reserved};
use crate::mover::MoverError;
use crate::mover::error::Context;

impl Volume {
    /// `visit` is given each directory from `start` down, before that is listed.
    pub fn each_directory<E: From<MoverError>>(
        &self,
        start: VolumePath,
        mut visit: impl FnMut(&VolumePath, &File) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut cursor, mut pending) = (self.cursor(), vec![start]);
        while let Some(path) = pending.pop() {
            if let Some(directory) = cursor.open_directory(&path).if_present().doing("list", &path)? {
                visit(&path, &directory)?;
                pending.extend(subdirectories(&path, directory).doing("list", &path)?);
            }
        }
        Ok(())
    }
}

/// Where the filesystem gives no types, it includes entries that may be anything.
fn subdirectories(path: &VolumePath, directory: File) -> io::Result<Vec<VolumePath>> {
    // Each subdirectory adds a link, on filesystems that count them at all.
    if Stat::of(&directory)?.links == 2 {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    for entry in Dir::new(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        if matches!(entry.file_type(), FileType::Directory | FileType::Unknown)
            && !matches!(name, b"." | b"..")
        {
            found.push(path.join(name));
        }
    }
    found.retain(|path| !is_reserved(path, Kind::Directory) && path.as_bytes().len() <= VolumePath::MAX_LEN);
    Ok(found)
}
