//! The third stage: reads what the destination asked for, and sends the blocks that it lacks.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::context::Pass;
use super::pieces::{Batch, Piece};
use crate::mover::error::Context;
use crate::mover::volume::{
    Attributes, ContentHasher, Cursor, Digest, FileDigests, IfPresent, Inode, Kind, Record, Shape, Spans,
    Stat, Sums, Timestamp, VolumePath,
};
use crate::mover::wire::{Change, Entry, Inbox, Outbox, Request};
use crate::mover::{MoverError, Result};

/// What the destination has of a file.
enum Base {
    Nothing,
    /// Described by the sums that come next among the requests.
    Summed,
    /// Described by the sums that were kept from an earlier pass.
    Known(std::vec::IntoIter<Sums>),
}

/// What is gathered of a file as it is sent.
#[derive(Default)]
struct Reading {
    /// If its times prove nothing.
    hasher: Option<ContentHasher>,
    /// If they are to be kept, with the room that is left for more.
    sums: Option<(Vec<Sums>, usize)>,
    has_missed_the_cache: bool,
}

/// The contents that were read where times prove nothing, for a second reading to be compared with.
pub enum Read {
    Files(Files),
    Device(Digest),
}

#[derive(Default)]
pub struct Files {
    contents: FileDigests,
    direct_write: Timestamp,
    /// Than the one that was offered, at some path.
    found_another_inode: bool,
    /// The paths at which what was offered was not to be found.
    misread: Vec<VolumePath>,
}

impl Read {
    /// Also gives the paths that were not read as they were scanned.
    pub fn complete(self, mut scanned: Record) -> (Record, Vec<VolumePath>) {
        match self {
            Self::Files(Files { contents, direct_write, found_another_inode, misread }) => {
                if found_another_inode {
                    scanned.baseline.distrust_landmarks();
                }
                (Record { contents: Some(contents), direct_write, ..scanned }, misread)
            }
            Self::Device(contents) => (Record::of_device(contents), Vec::new()),
        }
    }
}

pub struct Reader<'a, 'l> {
    pass: Pass<'l>,
    cursor: Cursor<'l>,
    requests: &'a mut Inbox<'l, Request>,
    changes: Outbox<'l, Change>,
    batch: Batch,
    /// How much of the current file's offered size has yet to be counted as done.
    uncounted: u64,
    files: Files,
}

impl<'a, 'l> Reader<'a, 'l> {
    pub fn new(pass: Pass<'l>, requests: &'a mut Inbox<'l, Request>) -> Self {
        let (cursor, changes) = (pass.volume.cursor(), Outbox::new(pass.link));
        let (batch, uncounted, files) = Default::default();
        Self { pass, cursor, requests, changes, batch, uncounted, files }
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
                (Request::Amend(entry), _) => {
                    let sums = self.pass.sums.lock().take(&entry.path).ok_or_else(MoverError::out_of_turn)?;
                    self.send_entry(&entry, Base::Known(sums.into_iter()))?;
                }
                (Request::Link { path, first }, _) => {
                    self.changes.send(&Change::Link { path, first })?;
                    self.pass.tally.add_file();
                }
                (Request::PatchDevice, Shape::Device { size }) => {
                    let mut reading =
                        Reading { hasher: Some(ContentHasher::new(size)), ..Reading::default() };
                    self.uncounted = size;
                    self.changes.send(&Change::PatchDevice)?;
                    let (root, path) = (self.pass.volume.root(), &VolumePath::ROOT);
                    self.send_contents(root, size, path, &mut Base::Summed, &mut reading)?;
                    device = reading.hasher.map(ContentHasher::finish);
                    self.pass.tally.add_file();
                }
                (Request::End, _) => {
                    self.changes.send_now(&Change::End)?;
                    return Ok(device.map_or(Read::Files(self.files), Read::Device));
                }
                _ => return Err(MoverError::out_of_turn()),
            }
        }
    }

    fn send_entry(&mut self, entry: &Entry, mut base: Base) -> Result<()> {
        self.uncounted = entry.stat.size;
        self.pass.sums.lock().take(&entry.path);
        let afterwards = match entry.stat.kind {
            Kind::File => self.send_file(entry, &mut base)?,
            Kind::Directory => self.send_directory(&entry.path)?,
            _ => self.send_node(entry)?,
        };
        if afterwards != Some(entry.stat) {
            let is_another = afterwards.map(|stat| stat.id != entry.stat.id);
            self.files.found_another_inode |= is_another == Some(true);
            self.files.misread.extend((is_another != Some(false)).then(|| entry.path.clone()));
            self.pass.saw_change(&entry.path)?;
        }
        if afterwards.is_none() {
            while self.next_sums(&mut base)?.is_some() {}
            self.changes.send(&Change::Gone(entry.path.clone()))?;
        }
        self.count_done(self.uncounted);
        if entry.stat.kind != Kind::Directory {
            self.pass.tally.add_file();
        }
        Ok(())
    }

    /// Like the two below, returns the entry's state once read, or `None` if it has gone.
    fn send_file(&mut self, entry: &Entry, base: &mut Base) -> Result<Option<Stat>> {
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
            Base::Summed | Base::Known(_) => Change::Patch(path.clone()),
        })?;
        let has_evidence = self.pass.has_evidence_of(&stat);
        let mut reading = Reading {
            hasher: (!has_evidence).then(|| ContentHasher::new(stat.size)),
            sums: has_evidence
                .then(|| self.pass.sums.lock().make_room(&stat))
                .flatten()
                .map(|room| (Vec::new(), room)),
            has_missed_the_cache: false,
        };
        self.pass.volume.bypass_cache(&file);
        self.send_contents(&file, stat.size, path, base, &mut reading)?;
        // A direct write empties its part of the cache before it begins.
        if reading.has_missed_the_cache && has_evidence && stat.ctime <= Timestamp::ago(Duration::ZERO) {
            self.files.direct_write = self.files.direct_write.max(stat.ctime);
        }
        if let Some(hasher) = reading.hasher {
            self.files.contents.add(path, hasher.finish());
        }
        if let Some((sums, _)) = reading.sums {
            self.pass.sums.lock().keep(path.clone(), stat.mtime, sums);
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

    fn send_contents(
        &mut self,
        file: &File,
        size: u64,
        path: &VolumePath,
        base: &mut Base,
        reading: &mut Reading,
    ) -> Result<()> {
        let (mut batch, mut spans) = (std::mem::take(&mut self.batch), Spans::new(file, size));
        let mut send = |reader: &mut Self, batch: &mut Batch| {
            let pieces = batch
                .read(file, reading.sums.is_some(), !reading.has_missed_the_cache)
                .doing("read", path)?;
            pieces.iter_mut().try_for_each(|piece| reader.send_piece(piece, reading))?;
            reader.pass.link.check().map(|()| reading.sums.is_some())
        };
        let (mut is_summed, mut is_the_last) = (send(self, &mut batch)?, false);
        while !is_the_last {
            // The destination has a hole up to its next sums.
            let theirs = self.next_sums(base)?.map(Arc::new);
            let range = theirs.as_ref().map_or(size..size, |sums| sums.range.clone());
            for (end, theirs) in [(range.start, None), (range.end, theirs.as_ref())] {
                while batch.fill(&mut spans, end, theirs, is_summed).doing("read", path)? {
                    is_summed = send(self, &mut batch)?;
                }
            }
            is_the_last = theirs.is_none();
        }
        send(self, &mut batch)?;
        self.batch = batch;
        Ok(())
    }

    fn send_piece(&mut self, piece: &mut Piece, reading: &mut Reading) -> Result<()> {
        let (ours, theirs) = (piece.ours.take(), piece.theirs.take());
        let (offset, data) = (piece.range.start, piece.data());
        reading.has_missed_the_cache |= !piece.was_cached;
        if !data.is_empty() {
            reading.hasher.iter_mut().for_each(|hasher| hasher.update(offset, data));
            match theirs.as_ref().zip(ours.as_ref()) {
                Some((theirs, ours)) => {
                    let mut runs = theirs.differences(ours).into_iter();
                    runs.try_for_each(|run| self.send_data(offset + run.start as u64, &data[run]))?;
                }
                None => self.send_data(offset, data)?,
            }
        }
        let hole = offset + data.len() as u64..piece.range.end;
        if theirs.is_some() && !hole.is_empty() {
            self.changes.send(&Change::Hole(hole))?;
        }
        if let Some(ours) = ours {
            reading.sums = reading.sums.take().and_then(|(mut sums, room)| {
                let room = room.checked_sub(ours.room())?;
                sums.push(ours);
                Some((sums, room))
            });
        }
        self.count_done(piece.range.end - offset);
        Ok(())
    }

    fn send_data(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.pass.tally.add_sent(bytes.len() as u64);
        self.changes.send_with(&Change::Data { offset, len: bytes.len() }, bytes)
    }

    fn next_sums(&mut self, base: &mut Base) -> Result<Option<Sums>> {
        match base {
            Base::Nothing => Ok(None),
            Base::Known(sums) => Ok(sums.next()),
            Base::Summed => match self.requests.receive_flushing(&mut self.changes)? {
                Request::Sums(sums) => Ok(Some(sums)),
                Request::EndOfSums => Ok(None),
                _ => Err(MoverError::out_of_turn()),
            },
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
