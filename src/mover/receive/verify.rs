//! Reads the destination back from its disk, and compares it with the sender's hashes.

use std::fs::File;

use super::Pass;
use crate::mover::{
    MoverError, Result,
    error::Context,
    volume::{Chunks, IfPresent, Kind, Shape, content_digest, forget_cached},
    wire::{Inbox, Offer},
};

/// Returns how many files were allowed to differ and did. Any other difference is an error.
pub fn answer_checks(pass: Pass<'_>, offers: &mut Inbox<'_, Offer>) -> Result<u64> {
    let (mut cursor, mut buffer, mut differing) = (pass.volume.cursor(), Vec::new(), 0);
    loop {
        let (path, size, digest, may_differ) = match offers.receive()? {
            Offer::Check { path, size, digest, may_differ } => (path, size, digest, may_differ),
            Offer::End => return Ok(differing),
            _ => return Err(MoverError::out_of_turn()),
        };
        let mut agrees = |file: &File| {
            forget_cached(file);
            content_digest(Chunks::new(file, size, &mut buffer), &path, || pass.link.check())
                .map(|ours| ours == digest)
        };
        let same = match pass.volume.shape() {
            Shape::Device { .. } => agrees(pass.volume.root())?,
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
}
