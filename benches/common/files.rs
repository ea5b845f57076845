//! Small files. They are random, so they do not compress.

use std::fs;
use std::path::Path;

use anyhow::Result;

pub const SMALL_SIZE: usize = 4096;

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
