//! Applies a sealed stage. It needs no sender, and is safe to repeat from any point.

use std::path::Path;

use super::{
    clearing::{Clearing, remove},
    journal::{self, BEGUN, CLEARINGS, Replay, SEALED, UNSEALED},
    receipt,
    writer::{Writer, Written},
};
use crate::mover::{
    MoverError, PassReport, Result,
    checkpoint::Checkpoint,
    error::Context,
    volume::{IfPresent, Volume},
};

/// Takes the checkpoint of the staged pass, which knows only the source, and reports the whole one.
pub fn commit(path: &Path, checkpoint: &str, check: impl Fn() -> Result<()>) -> Result<PassReport> {
    let volume = Volume::for_writing(path)?;
    let written = match (Replay::open(&volume, CLEARINGS), Replay::open(&volume, SEALED)?) {
        (clearings, Some(changes)) => {
            clear(&volume, clearings?.ok_or_else(incomplete)?, &check)?;
            Writer::new(&volume, changes, &check).run()?
        }
        (_, None) if volume.cursor().stat(&journal::path(UNSEALED)).is_ok() => return Err(incomplete()),
        (_, None) => Written::default(),
    };
    volume.flush()?;
    journal::discard(&volume)?;
    let receipt = receipt(&volume, written, check)?;
    let source = Checkpoint::decode(checkpoint).map(|staged| staged.source).unwrap_or_default();
    Ok(PassReport {
        checkpoint: Checkpoint { source, destination: receipt.baseline, contents: receipt.contents }
            .encode()?,
        skipped: receipt.skipped.named,
        skipped_count: receipt.skipped.count,
        ..Default::default()
    })
}

/// Leaves the volume as the last commit did.
pub fn discard(path: &Path) -> Result<()> {
    journal::discard(&Volume::for_writing(path)?)
}

fn clear(volume: &Volume, mut clearings: Replay, check: impl Fn() -> Result<()>) -> Result<()> {
    let (mut cursor, begun) = (volume.cursor(), journal::path(BEGUN));
    let is_resumed = cursor.stat(&begun).if_present().doing("examine", &begun)?.is_some();
    if !is_resumed {
        cursor.create_file(&begun).doing("create", &begun)?;
        volume.flush()?;
    }
    while let Some(clearing) = clearings.read()? {
        check()?;
        // Only then, so that names which the storage cannot tell apart are still an error.
        if let (Clearing::Expect(path) | Clearing::MakeDirectory(path), true) = (&clearing, is_resumed) {
            remove(volume, path, &check)?;
        }
        clearing.apply(volume, &mut cursor, &check)?;
    }
    Ok(())
}

fn incomplete() -> MoverError {
    MoverError::protocol("the staged changes are incomplete")
}
