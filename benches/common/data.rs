//! The sets of files that are copied. They are random, so they do not compress.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;

pub const SMALL_FILES: usize = 200_000;
pub const SMALL_SIZE: usize = 4096;
pub const LARGE_FILES: [&str; 2] = ["one", "two"];
pub const LARGE_SIZE: usize = 1 << 30;

/// A thousand to a directory.
pub fn many_files(root: &Path, count: usize, size: usize) -> Result<()> {
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(1), vec![0; size]);
    for index in 0..count {
        let directory = root.join(format!("{:04}", index / 1000));
        if index % 1000 == 0 {
            fs::create_dir_all(&directory)?;
        }
        random.fill(&mut bytes);
        fs::write(directory.join(format!("file-{index:07}")), &bytes)?;
    }
    Ok(())
}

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
