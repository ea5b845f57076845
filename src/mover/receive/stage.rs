//! The stage: passes written down beside the data, to be applied later without their sender.
//!
//! It is a directory at the volume's root, and each pass adds a layer to it. A layer's `clearings`
//! holds what the planner would have done, and `changes.part` what the writer would have. Renaming
//! that to `changes` seals the layer, and deleting it says that the layer has been applied.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::clearing::remove;
use super::root::keeping_the_root;
use super::writer::Changes;
use crate::mover::error::Context;
use crate::mover::volume::{IfPresent, Kind, STAGE, Shape, Volume, VolumePath};
use crate::mover::wire::{self, Change};
use crate::mover::{MoverError, Result};

/// Any change to the records needs a new version here, and a reader for the old.
const HEADER: &[u8] = b"drover stage 2\n";
/// Its records are the same, but it has no renames.
const HEADER_1: &[u8] = b"drover stage 1\n";
const LARGEST_RECORD: usize = 2 << 20;
/// What a new entry, or the least of writes, may take on disk.
const ENTRY_ROOM: u64 = 4096;
/// For the commit's own files.
const SPARE_ROOM: u64 = 4 * ENTRY_ROOM;

pub const CLEARINGS: &str = "clearings";
pub const UNSEALED: &str = "changes.part";
pub const SEALED: &str = "changes";
/// Some of it may have been applied.
pub const BEGUN: &str = "begun";
/// Whatever it renames has been lifted from its old place.
pub const LIFTED: &str = "lifted";
/// What to read back once it has been applied, if it was to be verified.
pub const CHECKS: &str = "checks";

/// Counted from zero.
#[derive(Clone, Copy)]
pub struct Layer(pub u32);

impl Layer {
    pub fn path(self, name: &str) -> VolumePath {
        let suffix = if self.0 == 0 { String::new() } else { format!("-{}", self.0) };
        directory().join(format!("{name}{suffix}").as_bytes())
    }

    /// Where an entry waits between its old name and its new.
    pub fn slot(self, number: usize) -> VolumePath {
        self.path(&format!("slot.{number}"))
    }

    fn of(name: &[u8]) -> Self {
        let number = str::from_utf8(name).ok().and_then(|name| name.rsplit_once('-')?.1.parse().ok());
        Self(number.unwrap_or(0))
    }
}

fn directory() -> VolumePath {
    VolumePath::ROOT.join(STAGE)
}

pub fn exists(volume: &Volume) -> bool {
    volume.shape() == Shape::Tree && volume.cursor().reserved().contains(&directory())
}

pub fn create(volume: &Volume) -> Result<()> {
    keeping_the_root(volume, || {
        volume.cursor().create(&directory(), Kind::Directory, &[]).map_err(cannot_stage)
    })
}

/// Gives the files for clearings and for changes.
pub fn open(volume: &Volume, layer: Layer) -> Result<(StageFile, StageFile)> {
    if volume.shape() != Shape::Tree {
        return Err(cannot_stage("a block device has nowhere to keep them"));
    }
    if layer.0 == 0 {
        create(volume)?;
    }
    Ok((
        StageFile::create(volume, &layer.path(CLEARINGS))?,
        StageFile::create(volume, &layer.path(UNSEALED))?,
    ))
}

/// Writes down every change of a pass, and gives the most room that applying them can take.
pub fn record(changes: &mut impl Changes, mut file: StageFile) -> Result<u64> {
    let mut room = 0_u64;
    loop {
        let change = changes.receive()?;
        file.write(&change)?;
        match change {
            Change::Data { len, .. } => file.0.write_all(&changes.attachment(len)?).map_err(cannot_stage)?,
            Change::End => return file.finish().map(|()| room),
            _ => {}
        }
        room += room_for(&change);
    }
}

/// The most room that applying a change can take.
pub fn room_for(change: &Change) -> u64 {
    match change {
        Change::Data { len, .. } => (*len as u64).next_multiple_of(ENTRY_ROOM),
        Change::Create(_) | Change::Node { .. } => ENTRY_ROOM,
        _ => 0,
    }
}

pub fn seal(volume: &Volume, layer: Layer, room: u64) -> Result<()> {
    volume.flush()?;
    let (free, room) = (volume.free_bytes()?, room + SPARE_ROOM);
    if free < room {
        return Err(cannot_stage(format_args!("applying them may take {room} bytes, and {free} are free")));
    }
    volume.cursor().rename(&layer.path(UNSEALED), &layer.path(SEALED)).map_err(cannot_stage)?;
    flush(volume)
}

/// For good, so that no crash has the layer applied again.
pub fn unseal(volume: &Volume, layer: Layer) -> Result<()> {
    let sealed = layer.path(SEALED);
    volume.cursor().unlink(&sealed).if_present().doing("delete", &sealed)?.map_or(Ok(()), |()| flush(volume))
}

/// Removes this layer and all above it. With the first goes the stage.
pub fn discard_from(volume: &Volume, lowest: Layer) -> Result<()> {
    if !exists(volume) {
        return Ok(());
    }
    let mut cursor = volume.cursor();
    let listing = cursor.list(&directory()).doing("list", directory())?;
    let doomed = || listing.iter().filter(|name| Layer::of(name).0 >= lowest.0);
    // First, so that no crash leaves a sealed layer with a part missing.
    doomed().try_for_each(|name| unseal(volume, Layer::of(name)))?;
    if lowest.0 == 0 {
        return keeping_the_root(volume, || remove(volume, &directory(), |_| Ok(())));
    }
    doomed().try_for_each(|name| remove(volume, &directory().join(name), |_| Ok(())))
}

fn flush(volume: &Volume) -> Result<()> {
    volume
        .cursor()
        .open_directory(&directory())
        .and_then(|stage| stage.sync_all())
        .doing("flush", directory())
}

pub fn lost() -> MoverError {
    cannot_stage("those that an earlier pass staged have gone")
}

fn cannot_stage(cause: impl ToString) -> MoverError {
    MoverError::CannotStage { cause: cause.to_string() }
}

pub struct StageFile(BufWriter<File>);

impl StageFile {
    pub fn create(volume: &Volume, path: &VolumePath) -> Result<Self> {
        let mut file = BufWriter::new(volume.cursor().create_file(path).map_err(cannot_stage)?);
        file.write_all(HEADER).map_err(cannot_stage)?;
        Ok(Self(file))
    }

    pub fn write(&mut self, record: &impl Serialize) -> Result<()> {
        let record = wire::encode(record)?;
        let length = (record.len() as u32).to_le_bytes();
        self.0.write_all(&length).and_then(|()| self.0.write_all(&record)).map_err(cannot_stage)
    }

    pub fn finish(self) -> Result<()> {
        self.0.into_inner().map_err(cannot_stage)?.sync_all().map_err(cannot_stage)
    }
}

pub struct Replay(BufReader<Arc<File>>);

impl Replay {
    /// `None` if the stage has no such file.
    pub fn open(volume: &Volume, path: &VolumePath) -> Result<Option<Self>> {
        let file = volume.cursor().open_to_read(path).if_present().doing("read", path)?;
        let Some(mut replay) = file.map(Arc::new).map(BufReader::new).map(Self) else { return Ok(None) };
        if ![HEADER, HEADER_1].contains(&&*replay.attachment(HEADER.len())?) {
            return Err(MoverError::protocol("the staged changes are another version's"));
        }
        Ok(Some(replay))
    }

    /// Passes over an attachment, and gives where it lies.
    pub fn skip(&mut self, len: usize) -> Result<(Arc<File>, u64)> {
        let position = self.0.stream_position().doing("read", directory())?;
        self.0.seek_relative(len as i64).doing("read", directory())?;
        Ok((Arc::clone(self.0.get_ref()), position))
    }

    /// `None` at its end.
    pub fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        if self.0.fill_buf().doing("read", directory())?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; 4];
        self.0.read_exact(&mut length).doing("read", directory())?;
        wire::decode(&self.attachment(u32::from_le_bytes(length) as usize)?).map(Some)
    }
}

impl Changes for Replay {
    fn receive(&mut self) -> Result<Change> {
        self.read()?.ok_or(io::ErrorKind::UnexpectedEof).doing("read", directory())
    }

    fn attachment(&mut self, len: usize) -> Result<Bytes> {
        if len > LARGEST_RECORD {
            return Err(io::ErrorKind::InvalidData).doing("read", directory());
        }
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).doing("read", directory())?;
        Ok(bytes.into())
    }
}
