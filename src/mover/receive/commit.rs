//! Applies a sealed stage, layer by layer. It needs no sender, and is safe to repeat from any point.

use std::path::Path;

use super::clearing::{Clearing, lift, remove};
use super::inspect::{Notice, inspect};
use super::kept::Kept;
use super::marker::{Hand, LastWork, Marker};
use super::stage::{BEGUN, CHECKS, CLEARINGS, LIFTED, Layer, Replay, SEALED, UNSEALED};
use super::writer::Writer;
use super::{stage, verify};
use crate::mover::checkpoint::Checkpoint;
use crate::mover::error::Context;
use crate::mover::memory::Check;
use crate::mover::pass::Skipped;
use crate::mover::volume::{IfPresent, Record, Volume, VolumePath};
use crate::mover::{Contents, MoverError, PassReport, Result};

/// Takes the checkpoint of the last staged pass, and reports that of the result.
pub fn commit(path: &Path, checkpoint: &str, check: Check<'_>) -> Result<PassReport> {
    Kept::default().commit(path, checkpoint, check)
}

impl Kept {
    pub fn commit(&mut self, path: &Path, checkpoint: &str, check: Check<'_>) -> Result<PassReport> {
        let volume = Volume::for_writing(path)?;
        let Checkpoint { source, layers, .. } = Checkpoint::decode(checkpoint).unwrap_or_default();
        let pass = self.take_pass(layers);
        let (marker, top) = (Marker::new(&volume), Layer(layers.saturating_sub(1)));
        let before_change = |path: &VolumePath| check().and_then(|()| marker.announce(Hand::Writer, path));
        let mut skipped = Skipped::default();
        for layer in (0..=top.0).map(Layer) {
            skipped.recur(apply(&volume, layer, before_change)?);
        }
        if let Some(mut checks) = Replay::open(&volume, &top.path(CHECKS))? {
            verify::compare(&volume, || checks.read(), check)?;
        }
        stage::discard_from(&volume, Layer(0))?;
        drop(marker);
        let destination = self.record(&volume, check, |_| Ok(()))?;
        self.remember(pass, 0, &destination);
        let checkpoint = Checkpoint { source, destination, layers: 0 };
        Ok(PassReport { checkpoint: checkpoint.encode()?, skipped, ..Default::default() })
    }
}

/// For a commit that is taken up later, when somebody may have run the copy meanwhile.
pub fn check_unwritten(path: &Path, checkpoint: &str) -> Result<()> {
    let volume = Volume::for_reading(path)?;
    let is_recorded =
        Checkpoint::decode(checkpoint).is_some_and(|staged| staged.destination != Record::default());
    if LastWork::read(&volume)?.is_none() && !(is_recorded && stage::exists(&volume)) {
        return Ok(());
    }
    match inspect(path, Some(checkpoint), Notice::Writes, &|| Ok(()))? {
        Contents::Written { path } => Err(MoverError::WrittenSinceStaged { path }),
        Contents::Empty | Contents::Untouched | Contents::Unfinished => Ok(()),
    }
}

/// Fails if there is neither a stage nor a sign that its commit has begun.
pub fn check_staged(path: &Path) -> Result<()> {
    let volume = Volume::for_reading(path)?;
    if stage::exists(&volume) || LastWork::read(&volume)?.is_some() { Ok(()) } else { Err(stage::lost()) }
}

/// Leaves the volume as the last commit did.
pub fn discard(path: &Path) -> Result<()> {
    stage::discard_from(&Volume::for_writing(path)?, Layer(0))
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
    stage::unseal(volume, layer).map(|()| skipped)
}

fn clear(volume: &Volume, layer: Layer, before_change: impl Fn(&VolumePath) -> Result<()>) -> Result<()> {
    let (is_resumed, had_lifted) = (has_mark(volume, layer, BEGUN)?, has_mark(volume, layer, LIFTED)?);
    if had_lifted {
        lift_again(volume, layer, &before_change)?;
    } else if !is_resumed {
        mark(volume, layer, BEGUN)?;
    }
    let (mut clearings, mut cursor, mut is_lifting) = (clearings_of(volume, layer)?, volume.cursor(), false);
    while let Some(clearing) = clearings.read()? {
        match &clearing {
            // Something else may have the old name by now.
            Clearing::Lift { .. } if had_lifted => continue,
            Clearing::Lift { .. } => is_lifting = true,
            _ if std::mem::take(&mut is_lifting) => {
                volume.flush()?;
                mark(volume, layer, LIFTED)?;
            }
            _ => {}
        }
        // Only then, so that names which the storage cannot tell apart are still an error.
        if let (Clearing::Expect(path) | Clearing::MakeDirectory(path), true) = (&clearing, is_resumed) {
            remove(volume, path, &before_change)?;
        }
        clearing.apply(volume, &mut cursor, &before_change)?;
    }
    Ok(())
}

/// Takes back what an interrupted commit has placed, which clearing the way again would delete.
fn lift_again(
    volume: &Volume,
    layer: Layer,
    before_change: impl Fn(&VolumePath) -> Result<()>,
) -> Result<()> {
    let (mut clearings, mut placed) = (clearings_of(volume, layer)?, Vec::new());
    while let Some(clearing) = clearings.read()? {
        if let Clearing::Place { slot, path } = clearing {
            placed.push((path, slot));
        }
    }
    for (path, slot) in placed.iter().rev() {
        before_change(path)?;
        lift(&mut volume.cursor(), path, slot)?;
    }
    volume.flush()
}

fn clearings_of(volume: &Volume, layer: Layer) -> Result<Replay> {
    Replay::open(volume, &layer.path(CLEARINGS))?.ok_or_else(incomplete)
}

fn has_mark(volume: &Volume, layer: Layer, name: &str) -> Result<bool> {
    let mark = layer.path(name);
    Ok(volume.cursor().stat(&mark).if_present().doing("examine", &mark)?.is_some())
}

fn mark(volume: &Volume, layer: Layer, name: &str) -> Result<()> {
    let mark = layer.path(name);
    volume.cursor().create_file(&mark).doing("create", &mark)?;
    volume.flush()
}

fn incomplete() -> MoverError {
    MoverError::protocol("the staged changes are incomplete")
}
