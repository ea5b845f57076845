//! The stage: a pass written down beside the data, to be applied later without its sender.
//!
//! It is a directory at the volume's root. `clearings` holds what the planner would have done, and
//! `changes.part` what the writer would have. Renaming that to `changes` seals the stage, and
//! deleting it says that the stage has been applied.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
};

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::{clearing::remove, writer::Changes};
use crate::mover::{
    MoverError, Result,
    error::Context,
    volume::{IfPresent, Inode, Kind, STAGE, Shape, Stat, Volume, VolumePath},
    wire::{self, Change},
};

/// Any change to the records needs a new version here, and a reader for the old.
const HEADER: &[u8] = b"drover stage 1\n";
const LARGEST_RECORD: usize = 2 << 20;
/// What a new entry, or a patch's last partial block, may take on disk.
const ENTRY_ROOM: u64 = 4096;

pub const CLEARINGS: &str = "clearings";
pub const UNSEALED: &str = "changes.part";
pub const SEALED: &str = "changes";
/// Some of it may have been applied.
pub const BEGUN: &str = "begun";

pub fn path(name: &str) -> VolumePath {
    directory().join(name.as_bytes())
}

fn directory() -> VolumePath {
    VolumePath::ROOT.join(STAGE)
}

/// Gives the journals for clearings and for changes.
pub fn open(volume: &Volume) -> Result<(Journal, Journal)> {
    if volume.shape() != Shape::Tree {
        return Err(cannot_stage("a block device has nowhere to keep it"));
    }
    let create = || volume.cursor().create(&directory(), Kind::Directory, &[]).map_err(cannot_stage);
    keeping_the_roots_time(volume, create)?;
    Ok((Journal::create(volume, CLEARINGS)?, Journal::create(volume, UNSEALED)?))
}

/// Writes down every change of a pass, and gives the most room that applying them can take.
pub fn record(changes: &mut impl Changes, mut journal: Journal) -> Result<u64> {
    let mut room = 0_u64;
    loop {
        let change = changes.receive()?;
        journal.write(&change)?;
        match change {
            Change::Data { len, .. } => {
                journal.0.write_all(&changes.attachment(len)?).map_err(cannot_stage)?;
                room += len as u64;
            }
            Change::Create(_) | Change::Patch(_) | Change::Node { .. } => room += ENTRY_ROOM,
            Change::End => return journal.finish().map(|()| room),
            _ => {}
        }
    }
}

pub fn seal(volume: &Volume, room: u64) -> Result<()> {
    volume.flush()?;
    let free = volume.free_bytes()?;
    if free < room {
        return Err(cannot_stage(format_args!("applying it may take {room} bytes, and {free} are free")));
    }
    let mut cursor = volume.cursor();
    cursor.rename(&path(UNSEALED), &path(SEALED)).map_err(cannot_stage)?;
    cursor.open_directory(&directory()).and_then(|stage| stage.sync_all()).map_err(cannot_stage)
}

/// Removes the stage, if there is one.
pub fn discard(volume: &Volume) -> Result<()> {
    let mut cursor = volume.cursor();
    if volume.shape() != Shape::Tree || !cursor.reserved().contains(&directory()) {
        return Ok(());
    }
    // First, and for good, so that no crash leaves a sealed stage with a part missing.
    if cursor.unlink(&path(SEALED)).if_present().doing("delete", path(SEALED))?.is_some() {
        cursor.open_directory(&directory()).and_then(|stage| stage.sync_all()).doing("flush", directory())?;
    }
    keeping_the_roots_time(volume, || remove(volume, &directory(), || Ok(())))
}

fn keeping_the_roots_time(volume: &Volume, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = Stat::of(volume.root()).doing("examine", "the volume")?;
    work()?;
    // Only the root's owner may.
    let _ = Inode::Open(volume.root()).set_mtime(before.mtime);
    Ok(())
}

fn cannot_stage(cause: impl ToString) -> MoverError {
    MoverError::CannotStage { cause: cause.to_string() }
}

pub struct Journal(BufWriter<File>);

impl Journal {
    fn create(volume: &Volume, name: &str) -> Result<Self> {
        let mut file = BufWriter::new(volume.cursor().create_file(&path(name)).map_err(cannot_stage)?);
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

pub struct Replay(BufReader<File>);

impl Replay {
    /// `None` if the stage has no such file.
    pub fn open(volume: &Volume, name: &str) -> Result<Option<Self>> {
        let file = volume.cursor().open_to_read(&path(name)).if_present().doing("read", path(name))?;
        let Some(mut replay) = file.map(BufReader::new).map(Self) else { return Ok(None) };
        if replay.attachment(HEADER.len())? != HEADER {
            return Err(MoverError::protocol("the staged changes are another version's"));
        }
        Ok(Some(replay))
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
