//! The sets of files that are copied. They are random, so they do not compress.

#[path = "files.rs"]
mod files;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;

pub use self::files::{SMALL_SIZE, many_files};

pub const SMALL_FILES: usize = 200_000;
pub const LARGE_FILES: [&str; 2] = ["one", "two"];
pub const LARGE_SIZE: usize = 1 << 30;

pub fn large_files(root: &Path) -> Result<()> {
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(2), vec![0; 1 << 20]);
    fs::create_dir_all(root)?;
    for name in LARGE_FILES {
        let mut file = File::create(root.join(name))?;
        for _ in 0..LARGE_SIZE / bytes.len() {
            random.fill(&mut bytes);
            file.write_all(&bytes)?;
        }
    }
    Ok(())
}
