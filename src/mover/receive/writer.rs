//! The last stage: writes contents, links and attributes.
//!
//! New entries are created exclusively, so names that the destination cannot tell apart are an error.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use rustix::io::Errno;

use super::clearing::remove;
use crate::mover::error::Context;
use crate::mover::pass::Skipped;
use crate::mover::volume::{
    Attributes, Cursor, FileId, IfPresent, Inode, Kind, Shape, Stat, Timestamp, Volume, VolumePath,
    punch_hole, start_flush,
};
use crate::mover::wire::{Change, Inbox};
use crate::mover::{MoverError, Result};

/// So much in a row goes to disk while the rest is still arriving, and not after it.
const LONG_RUN: u64 = 16 << 20;

/// The sender's lane, or a stage's record of it.
pub trait Changes {
    fn receive(&mut self) -> Result<Change>;

    /// The raw bytes that follow the last change.
    fn attachment(&mut self, len: usize) -> Result<Bytes>;
}

impl Changes for Inbox<'_, Change> {
    fn receive(&mut self) -> Result<Change> {
        Inbox::receive(self)
    }

    fn attachment(&mut self, len: usize) -> Result<Bytes> {
        Inbox::attachment(self, len)
    }
}

/// Is told of each entry before it is changed, and fails once the work is to stop.
pub type BeforeChange<'a> = &'a dyn Fn(&VolumePath) -> Result<()>;

/// What a writer has left undone, and the traces that it has left.
#[derive(Default)]
pub struct Written {
    pub skipped: Skipped,
    /// The few mtimes that it set and that are not in the past.
    fresh: HashMap<FileId, Timestamp>,
}

impl Written {
    /// An ordinary write gives an entry two equal times. A copy has its original's mtime instead.
    pub fn is_somebody_elses(&self, stat: &Stat, began: Timestamp) -> bool {
        stat.mtime == stat.ctime && stat.mtime > began && self.fresh.get(&stat.id) != Some(&stat.mtime)
    }

    fn note(&mut self, stat: &Stat) {
        self.fresh.extend((stat.mtime >= stat.ctime).then_some((stat.id, stat.mtime)));
    }
}

pub struct Writer<'v, C> {
    volume: &'v Volume,
    cursor: Cursor<'v>,
    changes: C,
    before_change: BeforeChange<'v>,
    finisher: Finisher,
    has_lost_an_entry: bool,
}

impl<'v, C: Changes> Writer<'v, C> {
    pub fn new(volume: &'v Volume, changes: C, before_change: BeforeChange<'v>) -> Self {
        Self {
            volume,
            cursor: volume.cursor(),
            changes,
            before_change,
            finisher: Finisher::default(),
            has_lost_an_entry: false,
        }
    }

    pub fn run(mut self) -> Result<Written> {
        let mut change = self.changes.receive()?;
        if let (Change::PatchDevice, Shape::Device { .. }) = (&change, self.volume.shape()) {
            change = self.write_contents(self.volume.root(), &VolumePath::ROOT)?;
        }
        loop {
            if let Change::Create(path)
            | Change::Patch(path)
            | Change::Directory { path, .. }
            | Change::Node { path, .. }
            | Change::Link { path, .. } = &change
            {
                (self.before_change)(path)?;
            }
            match change {
                Change::Create(path) => {
                    let file = self.cursor.create_file(&path).doing("create", &path)?;
                    self.write_file(&file, &path)?;
                }
                Change::Patch(path) => {
                    let file = self.cursor.open_to_patch(&path).doing("write to", &path)?;
                    self.write_file(&file, &path)?;
                }
                Change::Directory { path, attributes } => {
                    let directory = self.cursor.open_directory(&path).doing("open", &path)?;
                    self.finish_directory(&directory, &path, &attributes)?;
                }
                Change::Node { path, kind, target, attributes } => {
                    self.write_node(&path, kind, &target, &attributes)?;
                }
                Change::Link { path, first } => self.link(&path, &first)?,
                Change::Gone(path) => {
                    self.has_lost_an_entry = true;
                    remove(self.volume, &path, self.before_change)?;
                }
                Change::WaiveOwnership => self.finisher.is_ownership_waived = true,
                Change::End => return Ok(self.finisher.written),
                _ => return Err(MoverError::out_of_turn()),
            }
            change = self.changes.receive()?;
        }
    }

    fn write_file(&mut self, file: &File, path: &VolumePath) -> Result<()> {
        let Change::Close { size, attributes } = self.write_contents(file, path)? else {
            return Err(MoverError::out_of_turn());
        };
        if Stat::of(file).doing("examine", path)?.size != size {
            file.set_len(size).doing("write to", path)?;
        }
        self.finish(file, path, &attributes)
    }

    /// Writes data and holes, and returns the first change that is neither.
    fn write_contents(&mut self, file: &File, path: &VolumePath) -> Result<Change> {
        let mut run = 0..0;
        loop {
            let change = self.changes.receive()?;
            (self.before_change)(path)?;
            match change {
                Change::Data { offset, len } => {
                    let start = if offset == run.end { run.start } else { offset };
                    run = start..offset.saturating_add(len as u64);
                    let written = file.write_all_at(&self.changes.attachment(len)?, offset);
                    if run.end - run.start >= LONG_RUN {
                        start_flush(file, &run);
                        run.start = run.end;
                    }
                    written
                }
                Change::Hole(range) => punch_hole(file, range),
                other => return Ok(other),
            }
            .doing("write to", path)?;
        }
    }

    fn finish_directory(
        &mut self,
        directory: &File,
        path: &VolumePath,
        attributes: &Attributes,
    ) -> Result<()> {
        let user = rustix::process::geteuid();
        // A new volume's root is root's, and an ordinary user may only write in it.
        if path.is_root()
            && !user.is_root()
            && Stat::of(directory).doing("examine", path)?.uid != user.as_raw()
        {
            self.finisher.written.skipped.add(path, "the volume's root keeps its own owner, mode and time");
            return Ok(());
        }
        self.finish(directory, path, attributes)
    }

    fn finish(&mut self, file: &File, path: &VolumePath, attributes: &Attributes) -> Result<()> {
        let stat = self.finisher.apply(attributes, Inode::Open(file), path)?;
        if !self.volume.flush_covers(&stat) {
            file.sync_all().doing("flush", path)?;
            // Some filesystems set the times only now.
            self.finisher.written.note(&Stat::of(file).doing("examine", path)?);
        }
        Ok(())
    }

    fn write_node(
        &mut self,
        path: &VolumePath,
        kind: Kind,
        target: &[u8],
        attributes: &Attributes,
    ) -> Result<()> {
        match self.cursor.create(path, kind, target) {
            // Special files hold no data, and many volumes and sandboxes forbid them.
            Err(error)
                if kind != Kind::Symlink
                    && matches!(Errno::from_io_error(&error), Some(Errno::PERM | Errno::NOTSUP)) =>
            {
                self.finisher
                    .written
                    .skipped
                    .add(path, format_args!("cannot create this special file: {error}"));
                Ok(())
            }
            created => {
                created.doing("create", path)?;
                let inode = self.cursor.inode(path).doing("open", path)?;
                self.finisher.apply(attributes, inode, path).map(drop)
            }
        }
    }

    fn link(&mut self, path: &VolumePath, first: &VolumePath) -> Result<()> {
        let mut id = |path| self.cursor.stat(path).map(|stat| stat.id).if_present().doing("examine", path);
        match (id(first)?, id(path)?) {
            (Some(first), Some(ours)) if first == ours => {}
            (Some(_), _) => self.cursor.hard_link(first, path).doing("link", path)?,
            (None, Some(_)) => {}
            // It changed under the pass, so another follows.
            (None, None) if self.has_lost_an_entry => {}
            (None, None) => self
                .finisher
                .written
                .skipped
                .add(path, format_args!("a link to {first}, which was not copied")),
        }
        Ok(())
    }
}

/// Sets attributes, and keeps count of what could not be copied.
#[derive(Default)]
struct Finisher {
    written: Written,
    is_ownership_waived: bool,
}

impl Finisher {
    fn apply(&mut self, attributes: &Attributes, inode: Inode<'_>, path: &VolumePath) -> Result<Stat> {
        let applied = match attributes.apply(inode, path, &mut self.written.skipped) {
            Err(MoverError::NotKept { wanted, found, .. }) if self.is_ownership_waived => {
                self.written.skipped.add(path, format_args!("stored as {found} instead of {wanted}"));
                inode.stat().doing("examine", path)
            }
            applied => applied,
        };
        applied.inspect(|stat| self.written.note(stat))
    }
}
