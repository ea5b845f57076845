//! `drover copy` and `drover mover`, run as a user would run them. These need root and no cluster.

mod busy;
pub mod disk;
pub mod exact;
mod filesystems;
mod pod;
mod random;
mod refusals;
pub mod tree;

use std::{
    fs,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use tempfile::TempDir;

use crate::lab::{DROVER, assert_mentions, output};

/// A source directory, a place for its copy, and a state directory of their own.
struct Scene {
    root: TempDir,
    source: PathBuf,
    destination: PathBuf,
}

impl Scene {
    fn with(files: &[(&str, &str)]) -> Self {
        let root = TempDir::new().unwrap();
        let (source, destination) = (root.path().join("source"), root.path().join("destination"));
        fs::create_dir(&source).unwrap();
        files.iter().for_each(|(name, contents)| write(&source.join(name), contents));
        Self { root, source, destination }
    }

    /// Runs `COMMAND... SRC DST`, giving its output, or its errors if it failed.
    fn run(&self, command: &[&str]) -> Result<String, String> {
        output(&mut self.command(command))
    }

    fn command(&self, command: &[&str]) -> Command {
        let mut program = Command::new(command[0]);
        program.args(&command[1..]).args([&self.source, &self.destination]);
        program.env("XDG_STATE_HOME", self.root.path().join("state"));
        program
    }

    fn copy(&self, flags: &[&str]) -> Result<String, String> {
        self.run(&[&[DROVER, "copy"], flags].concat())
    }

    /// Copies, and checks that the destination is exact and the source unaltered.
    #[track_caller]
    fn mirror(&self, flags: &[&str]) -> String {
        let before = tree::describe(&self.source);
        let output = self.copy(flags).unwrap();
        tree::assert_same(&before, &tree::describe(&self.source));
        tree::assert_same(&before, &tree::describe(&self.destination));
        output
    }
}

fn write(path: &Path, contents: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

/// Overwrites part of a file and puts its mtime back.
pub fn write_unseen(path: &Path, offset: u64, bytes: &[u8]) {
    let file = fs::File::options().write(true).open(path).unwrap();
    let mtime = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(bytes, offset).unwrap();
    file.set_modified(mtime).unwrap();
}

/// A copy rereads anything changed in the two seconds before the last one, which would hide a
/// failure to notice changes.
fn let_changes_age() {
    thread::sleep(Duration::from_millis(2100));
}
