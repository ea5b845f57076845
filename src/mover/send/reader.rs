//! The third stage: reads what the destination asked for, and sends the blocks that it lacks.

use std::fs::File;
use std::io;
use std::time::Duration;

use super::context::Pass;
use crate::mover::error::Context;
use crate::mover::volume::{
    Attributes, Chunk, Chunks, ContentHasher, Cursor, Digest, FileDigests, IfPresent, Inode, Kind, Record,
    Shape, Stat, Sums, Timestamp, VolumePath,
};
use crate::mover::wire::{Change, Entry, Inbox, Outbox, Request};
use crate::mover::{MoverError, Result};

/// What the destination has of a file.
#[derive(Clone, Copy, PartialEq)]
enum Base {
    Nothing,
    /// Described by the sums that come next among the requests.
    Summed,
}

/// The contents that were read where times prove nothing, for a second reading to be compared with.
pub enum Read {
    Files { contents: FileDigests, direct_write: Timestamp, found_another_inode: bool },
    Device(Digest),
}

impl Read {
    pub fn complete(self, mut scanned: Record) -> Record {
        match self {
            Self::Files { contents, direct_write, found_another_inode } => {
                if found_another_inode {
                    scanned.baseline.distrust_landmarks();
                }
                Record { contents: Some(contents), direct_write, ..scanned }
            }
            Self::Device(contents) => Record::of_device(contents),
        }
    }
}

pub struct Reader<'a, 'l> {
    pass: Pass<'l>,
    cursor: Cursor<'l>,
    requests: &'a mut Inbox<'l, Request>,
    changes: Outbox<'l, Change>,
    buffer: Vec<u8>,
    /// How much of the current file's offered size has yet to be counted as done.
    uncounted: u64,
    /// Of the current file, if its times prove nothing.
    hasher: Option<ContentHasher>,
    files: FileDigests,
    direct_write: Timestamp,
    /// Than the one that was offered, at some path.
    found_another_inode: bool,
}

impl<'a, 'l> Reader<'a, 'l> {
    pub fn new(pass: Pass<'l>, requests: &'a mut Inbox<'l, Request>) -> Self {
        let (cursor, changes) = (pass.volume.cursor(), Outbox::new(pass.link));
        Self {
            pass,
            cursor,
            requests,
            changes,
            buffer: Vec::new(),
            uncounted: 0,
            hasher: None,
            files: FileDigests::default(),
            direct_write: Timestamp::default(),
            found_another_inode: false,
        }
    }

    pub fn run(mut self) -> Result<Read> {
        let mut device = None;
        if self.pass.request.waive_ownership && self.pass.volume.shape() == Shape::Tree {
            self.changes.send(&Change::WaiveOwnership)?;
        }
        loop {
            match (self.requests.receive_flushing(&mut self.changes)?, self.pass.volume.shape()) {
                (Request::Held { size }, _) => {
                    self.pass.tally.add_done(size);
                    self.pass.tally.add_file();
                }
                (Request::Fetch(entry), _) => self.send_entry(&entry, Base::Nothing)?,
                (Request::Patch(entry), _) => self.send_entry(&entry, Base::Summed)?,
                (Request::Link { path, first }, _) => {
                    self.changes.send(&Change::Link { path, first })?;
                    self.pass.tally.add_file();
                }
                (Request::PatchDevice, Shape::Device { size }) => {
                    (self.uncounted, self.hasher) = (size, Some(ContentHasher::new(size)));
                    self.changes.send(&Change::PatchDevice)?;
                    self.send_contents(self.pass.volume.root(), size, &VolumePath::ROOT, Base::Summed)?;
                    device = self.hasher.take().map(ContentHasher::finish);
                    self.pass.tally.add_file();
                }
                (Request::End, _) => {
                    self.changes.send_now(&Change::End)?;
                    let Self { files: contents, direct_write, found_another_inode, .. } = self;
                    let files = Read::Files { contents, direct_write, found_another_inode };
                    return Ok(device.map_or(files, Read::Device));
                }
                _ => return Err(MoverError::out_of_turn()),
            }
        }
    }

    fn send_entry(&mut self, entry: &Entry, base: Base) -> Result<()> {
        self.uncounted = entry.stat.size;
        let afterwards = match entry.stat.kind {
            Kind::File => self.send_file(entry, base)?,
            Kind::Directory => self.send_directory(&entry.path)?,
            _ => self.send_node(entry)?,
        };
        if afterwards != Some(entry.stat) {
            self.found_another_inode |= afterwards.is_some_and(|stat| stat.id != entry.stat.id);
            self.pass.saw_change(&entry.path)?;
        }
        if afterwards.is_none() {
            while base == Base::Summed && self.next_sums()?.is_some() {}
            self.changes.send(&Change::Gone(entry.path.clone()))?;
        }
        self.count_done(self.uncounted);
        if entry.stat.kind != Kind::Directory {
            self.pass.tally.add_file();
        }
        Ok(())
    }

    /// Like the two below, returns the entry's state once read, or `None` if it has gone.
    fn send_file(&mut self, entry: &Entry, base: Base) -> Result<Option<Stat>> {
        let path = &entry.path;
        let opened = self.cursor.open_to_read(path).and_then(describe).if_present().doing("read", path)?;
        let Some((file, stat, attributes)) = opened else { return Ok(None) };
        // A file that was itself replaced has a new ctime, so the next pass will look at it again.
        // An older one came with a swapped directory, and might then pass for the file offered.
        if stat.kind != Kind::File || (stat.id != entry.stat.id && stat.ctime < self.pass.surely_before) {
            return Ok(None);
        }
        self.changes.send(&match base {
            Base::Nothing => Change::Create(path.clone()),
            Base::Summed => Change::Patch(path.clone()),
        })?;
        self.hasher = (!self.pass.has_evidence_of(&stat)).then(|| ContentHasher::new(stat.size));
        self.pass.volume.bypass_cache(&file);
        // A direct write empties its part of the cache before it begins.
        let was_cached = self.send_contents(&file, stat.size, path, base)?;
        if !was_cached && self.hasher.is_none() && stat.ctime <= Timestamp::ago(Duration::ZERO) {
            self.direct_write = self.direct_write.max(stat.ctime);
        }
        if let Some(hasher) = self.hasher.take() {
            self.files.add(path, hasher.finish());
        }
        self.changes.send(&Change::Close { size: stat.size, attributes })?;
        Stat::of(&file).map(Some).doing("examine", path)
    }

    fn send_directory(&mut self, path: &VolumePath) -> Result<Option<Stat>> {
        let opened = self.cursor.open_directory(path).and_then(describe).if_present().doing("read", path)?;
        let Some((_, stat, attributes)) = opened else { return Ok(None) };
        self.changes.send(&Change::Directory { path: path.clone(), attributes })?;
        Ok(Some(stat))
    }

    fn send_node(&mut self, entry: &Entry) -> Result<Option<Stat>> {
        let (path, kind) = (&entry.path, entry.stat.kind);
        let mut read = || {
            let inode = self.cursor.inode(path)?;
            let stat = inode.stat()?;
            if stat.kind != kind {
                return Ok(None);
            }
            let attributes = Attributes::read(inode, &stat)?;
            let target = match kind {
                Kind::Symlink => self.cursor.read_link(path)?,
                _ => Vec::new(),
            };
            Ok(Some((stat, Change::Node { path: path.clone(), kind, target: target.into(), attributes })))
        };
        let Some((stat, node)) = read().if_present().doing("read", path)?.flatten() else { return Ok(None) };
        self.changes.send(&node)?;
        Ok(Some(stat))
    }

    /// Says whether all of it came from the page cache.
    fn send_contents(&mut self, file: &File, size: u64, path: &VolumePath, base: Base) -> Result<bool> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let mut chunks = Chunks::new(file, size, &mut buffer);
        while base == Base::Summed
            && let Some(sums) = self.next_sums()?
        {
            self.send_until(sums.range.start, None, &mut chunks, path)?;
            self.send_until(sums.range.end, Some(&sums), &mut chunks, path)?;
        }
        self.send_until(size, None, &mut chunks, path)?;
        let was_cached = chunks.was_all_cached();
        self.buffer = buffer;
        Ok(was_cached)
    }

    /// Sends the stretch up to `end`, where the destination has either `theirs` or a hole.
    fn send_until(
        &mut self,
        end: u64,
        theirs: Option<&Sums>,
        chunks: &mut Chunks<'_>,
        path: &VolumePath,
    ) -> Result<()> {
        loop {
            let start = chunks.position();
            let chunk = chunks.read_before(end).doing("read", path)?;
            if let (Some(Chunk::Data { offset, bytes }), Some(hasher)) = (&chunk, &mut self.hasher) {
                hasher.update(*offset, bytes);
            }
            match (chunk, theirs) {
                (None, _) => return Ok(()),
                (Some(Chunk::Hole(_)), None) => {}
                (Some(Chunk::Hole(range)), Some(_)) => self.changes.send(&Change::Hole(range))?,
                (Some(Chunk::Data { offset, bytes }), None) => self.send_data(offset, bytes)?,
                (Some(Chunk::Data { offset, bytes }), Some(theirs)) => {
                    for run in theirs.differences(offset, bytes) {
                        self.send_data(offset + run.start as u64, &bytes[run])?;
                    }
                }
            }
            self.count_done(chunks.position() - start);
        }
    }

    fn send_data(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.pass.tally.add_sent(bytes.len() as u64);
        self.changes.send_with(&Change::Data { offset, len: bytes.len() }, bytes)
    }

    fn next_sums(&mut self) -> Result<Option<Sums>> {
        match self.requests.receive_flushing(&mut self.changes)? {
            Request::Sums(sums) => Ok(Some(sums)),
            Request::EndOfSums => Ok(None),
            _ => Err(MoverError::out_of_turn()),
        }
    }

    /// Counts each file at its offered size, so that progress ends on the total however files grow.
    fn count_done(&mut self, bytes: u64) {
        let bytes = bytes.min(self.uncounted);
        self.uncounted -= bytes;
        self.pass.tally.add_done(bytes);
    }
}

fn describe(file: File) -> io::Result<(File, Stat, Attributes)> {
    let stat = Stat::of(&file)?;
    let attributes = Attributes::read(Inode::Open(&file), &stat)?;
    Ok((file, stat, attributes))
}
