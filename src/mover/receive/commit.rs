//! Applies a sealed stage, layer by layer. It needs no sender, and is safe to repeat from any point.

use std::path::Path;

use super::clearing::{Clearing, remove};
use super::inspect::{self, Notice, inspect};
use super::journal::{BEGUN, CHECKS, CLEARINGS, Layer, Replay, SEALED, UNSEALED};
use super::marker::{Hand, LastWork, Marker};
use super::writer::Writer;
use super::{journal, verify};
use crate::mover::checkpoint::Checkpoint;
use crate::mover::error::Context;
use crate::mover::pass::Skipped;
use crate::mover::volume::{IfPresent, Record, Volume, VolumePath};
use crate::mover::{Contents, MoverError, PassReport, Result};

/// Takes the checkpoint of the last staged pass, and reports that of the result.
pub fn commit(path: &Path, checkpoint: &str, check: impl Fn() -> Result<()>) -> Result<PassReport> {
    let volume = Volume::for_writing(path)?;
    let Checkpoint { source, layers, .. } = Checkpoint::decode(checkpoint).unwrap_or_default();
    let (marker, top) = (Marker::new(&volume), Layer(layers.saturating_sub(1)));
    let before_change = |path: &VolumePath| check().and_then(|()| marker.announce(Hand::Writer, path));
    let mut skipped = Skipped::default();
    for layer in (0..=top.0).map(Layer) {
        skipped.recur(apply(&volume, layer, before_change)?);
    }
    if let Some(mut checks) = Replay::open(&volume, &top.path(CHECKS))? {
        verify::compare(&volume, || checks.read(), &check)?;
    }
    journal::discard_from(&volume, Layer(0))?;
    drop(marker);
    let checkpoint =
        Checkpoint { source, destination: inspect::record(&volume, check, |_| Ok(()))?, layers: 0 };
    Ok(PassReport { checkpoint: checkpoint.encode()?, skipped, ..Default::default() })
}

/// For a commit that is taken up later, when somebody may have run the copy meanwhile.
pub fn check_unwritten(path: &Path, checkpoint: &str) -> Result<()> {
    let volume = Volume::for_reading(path)?;
    let is_recorded =
        Checkpoint::decode(checkpoint).is_some_and(|staged| staged.destination != Record::default());
    if LastWork::read(&volume)?.is_none() && !(is_recorded && journal::exists(&volume)) {
        return Ok(());
    }
    match inspect(path, Some(checkpoint), Notice::Writes, || Ok(()))? {
        Contents::Written { path } => Err(MoverError::WrittenSinceStaged { path }),
        Contents::Empty | Contents::Untouched | Contents::Unfinished => Ok(()),
    }
}

/// Fails if there is neither a stage nor a sign that its commit has begun.
pub fn check_staged(path: &Path) -> Result<()> {
    let volume = Volume::for_reading(path)?;
    if journal::exists(&volume) || LastWork::read(&volume)?.is_some() { Ok(()) } else { Err(journal::lost()) }
}

/// Leaves the volume as the last commit did.
pub fn discard(path: &Path) -> Result<()> {
    journal::discard_from(&Volume::for_writing(path)?, Layer(0))
}

fn apply(
    volume: &Volume,
    layer: Layer,
    before_change: impl Fn(&VolumePath) -> Result<()>,
) -> Result<Skipped> {
    let Some(changes) = Replay::open(volume, &layer.path(SEALED))? else {
        let is_unsealed = volume.cursor().stat(&layer.path(UNSEALED)).is_ok();
        return if is_unsealed { Err(incomplete()) } else { Ok(Skipped::default()) };
    };
    clear(volume, layer, &before_change)?;
    let skipped = Writer::new(volume, changes, &before_change).run()?.skipped;
    volume.flush()?;
    journal::unseal(volume, layer).map(|()| skipped)
}

fn clear(volume: &Volume, layer: Layer, before_change: impl Fn(&VolumePath) -> Result<()>) -> Result<()> {
    let mut clearings = Replay::open(volume, &layer.path(CLEARINGS))?.ok_or_else(incomplete)?;
    let (mut cursor, begun) = (volume.cursor(), layer.path(BEGUN));
    let is_resumed = cursor.stat(&begun).if_present().doing("examine", &begun)?.is_some();
    if !is_resumed {
        cursor.create_file(&begun).doing("create", &begun)?;
        volume.flush()?;
    }
    while let Some(clearing) = clearings.read()? {
        // Only then, so that names which the storage cannot tell apart are still an error.
        if let (Clearing::Expect(path) | Clearing::MakeDirectory(path), true) = (&clearing, is_resumed) {
            remove(volume, path, &before_change)?;
        }
        clearing.apply(volume, &mut cursor, &before_change)?;
    }
    Ok(())
}

fn incomplete() -> MoverError {
    MoverError::protocol("the staged changes are incomplete")
}
