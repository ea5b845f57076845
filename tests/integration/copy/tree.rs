//! Describes a tree for comparison, sharing no code with the mover.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// Everything that a copy must keep, in words, for each path from the root.
pub type Description = BTreeMap<PathBuf, String>;

/// The root and everything below it, in a fixed order.
pub fn paths(root: &Path) -> Vec<PathBuf> {
    let mut found = vec![root.to_owned()];
    if root.symlink_metadata().unwrap().is_dir() {
        found.extend(fs::read_dir(root).unwrap().flat_map(|entry| paths(&entry.unwrap().path())));
    }
    found.sort();
    found
}

pub fn describe(root: &Path) -> Description {
    let mut first_names = HashMap::new();
    let describe_entry = |path: PathBuf| {
        let (metadata, name) =
            (path.symlink_metadata().unwrap(), path.strip_prefix(root).unwrap().to_owned());
        let mut contents = DefaultHasher::new();
        metadata.is_file().then(|| fs::read(&path).unwrap()).hash(&mut contents);
        let words = format!(
            "mode {:o}, owner {}:{}, mtime {:?}, device {}, contents {:x}, target {:?}, inode of {:?}, xattrs {:?}",
            metadata.mode(),
            metadata.uid(),
            metadata.gid(),
            metadata.modified().unwrap(),
            metadata.rdev(),
            contents.finish(),
            path.read_link().ok(),
            first_names.entry(metadata.ino()).or_insert_with(|| name.clone()),
            xattrs(&path),
        );
        (name, words)
    };
    paths(root).into_iter().map(describe_entry).collect()
}

fn xattrs(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut buffer = [0; 4096];
    let len = rustix::fs::llistxattr(path, &mut buffer).unwrap();
    let names = String::from_utf8(buffer[..len].to_vec()).unwrap();
    let read = |name: &str| {
        let len = rustix::fs::lgetxattr(path, name, &mut buffer).unwrap();
        (name.to_owned(), buffer[..len].to_vec())
    };
    names.split_terminator('\0').filter(|name| *name != "security.selinux").map(read).collect()
}

#[track_caller]
pub fn assert_same(expected: &Description, actual: &Description) {
    for path in expected.keys().chain(actual.keys()) {
        assert_eq!(expected.get(path), actual.get(path), "at {path:?}");
    }
}
