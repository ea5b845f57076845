//! Reads the destination back from its disk, and compares it with the sender's hashes.

use std::fs::File;

use crate::mover::error::Context;
use crate::mover::volume::{Chunks, IfPresent, Kind, Shape, Volume, content_digest, forget_cached};
use crate::mover::wire::Check;
use crate::mover::{MoverError, Result};

/// Returns how many files were allowed to differ and did. Any other difference is an error.
pub fn compare(
    volume: &Volume,
    mut next: impl FnMut() -> Result<Option<Check>>,
    check: impl Fn() -> Result<()>,
) -> Result<u64> {
    let (mut cursor, mut buffer, mut differing) = (volume.cursor(), Vec::new(), 0);
    while let Some(Check { path, size, digest, may_differ }) = next()? {
        let mut agrees = |file: &File| {
            forget_cached(file);
            content_digest(Chunks::new(file, size, &mut buffer), &path, &check).map(|ours| ours == digest)
        };
        let same = match volume.shape() {
            Shape::Device { .. } => agrees(volume.root())?,
            Shape::Tree => {
                let stat = cursor.stat(&path).if_present().doing("examine", &path)?;
                stat.is_some_and(|stat| stat.kind == Kind::File && stat.size == size)
                    && agrees(&cursor.open_to_read(&path).doing("read", &path)?)?
            }
        };
        if !same && !may_differ {
            return Err(MoverError::VerifyFailed { path: path.to_string() });
        }
        differing += u64::from(!same);
    }
    Ok(differing)
}
