//! Trees that are changed at random, and compared.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::time::SystemTime;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::*;

/// Each path's kind and contents, time, mode, and count of links.
pub fn describe(root: &Path) -> BTreeMap<PathBuf, (blake3::Hash, SystemTime, u32, u64)> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let metadata = fs::symlink_metadata(&path).unwrap();
        let (contents, links) =
            if metadata.is_dir() {
                let entries = fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path());
                pending.extend(entries.filter(|entry| {
                    ![".drover-stage", ".drover-pass"].iter().any(|own| entry.ends_with(own))
                }));
                (Vec::new(), 0)
            } else if metadata.is_symlink() {
                (fs::read_link(&path).unwrap().into_os_string().into_encoded_bytes(), 0)
            } else {
                (fs::read(&path).unwrap(), metadata.nlink())
            };
        let description = (blake3::hash(&contents), metadata.modified().unwrap(), metadata.mode(), links);
        found.insert(path.strip_prefix(root).unwrap().to_owned(), description);
    }
    found
}

/// Few names, so that entries keep changing their kind and their links.
pub fn mutate(root: &Path, random: &mut fastrand::Rng, times: usize) {
    let name = |random: &mut fastrand::Rng| {
        (0..random.usize(1..4)).fold(root.to_owned(), |path, _| path.join(random.char('a'..='c').to_string()))
    };
    let write = |path: &Path, random: &mut fastrand::Rng| {
        let file = fs::File::options().write(true).open(path)?;
        file.write_all_at(&noise(random.usize(..9000)), random.u64(..600_000))
    };
    for _ in 0..times {
        let (path, other) = (name(random), name(random));
        let _ = match random.u8(..17) {
            0 | 1 => fs::create_dir_all(&path),
            2 | 3 => fs::write(&path, noise(random.usize(..40_000))),
            4 => fs::hard_link(&other, &path),
            5 => symlink("/nowhere/at/all", &path),
            6..9 => fs::rename(&other, &path),
            9..12 => write(&path, random),
            12 => fs::File::options()
                .write(true)
                .open(&path)
                .and_then(|file| file.set_len(random.u64(..600_000))),
            13 => renameat_with(CWD, &path, CWD, &other, RenameFlags::EXCHANGE).map_err(Into::into),
            14 => fs::set_permissions(&path, fs::Permissions::from_mode(0o700 + random.u32(..0o100))),
            15 => fs::hard_link(&other, &path)
                .and_then(|()| write(&path, random))
                .and_then(|()| fs::remove_file(&path)),
            _ => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
        };
    }
}

impl Volumes {
    #[track_caller]
    pub fn assert_equal(&self, occasion: impl std::fmt::Display) {
        let (source, destination) = (describe(&self.source("")), describe(&self.destination("")));
        let differing =
            source.keys().chain(destination.keys()).find(|path| source.get(*path) != destination.get(*path));
        assert_eq!(differing, None, "{occasion}");
    }
}
