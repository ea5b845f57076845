//! The destination as a planner sees it and changes it: the volume itself, or what a commit would make of it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::clearing::Clearing;
use super::overlay::{Overlay, Staged};
use super::stage::{self, Layer, StageFile};
use super::writer::BeforeChange;
use crate::mover::Result;
use crate::mover::error::Context;
use crate::mover::volume::{
    CHUNK, Chunk, Chunks, Cursor, IfPresent, Kind, Likeness, Listing, Stat, Sums, Volume, VolumePath,
};

pub enum Output<'a> {
    InPlace(BeforeChange<'a>),
    /// Change nothing, and write down what would have been done, as this layer.
    Staged {
        layer: Layer,
        clearings: &'a mut StageFile,
    },
}

/// What the destination has at some path.
pub enum Ours {
    OnDisk(Stat),
    /// The last three are staged.
    Directory,
    File,
    Other,
}

pub struct View<'a> {
    volume: &'a Volume,
    cursor: Cursor<'a>,
    /// The layers below, and this one's renames.
    overlay: Overlay,
    output: Output<'a>,
    buffer: Vec<u8>,
}

impl<'a> View<'a> {
    pub fn new(volume: &'a Volume, overlay: Overlay, output: Output<'a>) -> Self {
        Self { volume, cursor: volume.cursor(), overlay, output, buffer: Vec::new() }
    }

    pub fn clear(&mut self, clearing: Clearing) -> Result<()> {
        match &mut self.output {
            Output::Staged { clearings, .. } => {
                if let Clearing::Lift { path: from, slot: to } | Clearing::Place { slot: from, path: to } =
                    &clearing
                {
                    self.overlay.rename(from, to);
                }
                clearings.write(&clearing)
            }
            Output::InPlace(before_change) => clearing.apply(self.volume, &mut self.cursor, *before_change),
        }
    }

    /// The layer whose slots renames may use, unless there is no room for any.
    pub fn slots(&mut self) -> Option<Layer> {
        match self.output {
            Output::Staged { layer, .. } => Some(layer),
            Output::InPlace(_) => stage::create(self.volume).ok().map(|()| Layer(0)),
        }
    }

    pub fn find(&mut self, path: &VolumePath) -> Result<Option<Ours>> {
        Ok(match self.overlay.get(path) {
            Some(Staged::Absent) => None,
            None if self.overlay.is_covered(path) => None,
            Some(Staged::Directory) => Some(Ours::Directory),
            Some(Staged::File(_)) => Some(Ours::File),
            Some(Staged::Other) => Some(Ours::Other),
            Some(Staged::Moved(_)) | None => self
                .cursor
                .stat(&self.overlay.on_disk(path))
                .if_present()
                .doing("examine", path)?
                .map(Ours::OnDisk),
        })
    }

    /// `ours` is what was found there.
    pub fn list(&mut self, path: &VolumePath, ours: &Ours) -> Result<Listing> {
        let on_disk = match ours {
            Ours::OnDisk(_) => self.cursor.list(&self.overlay.on_disk(path)).doing("list", path)?,
            _ => Listing::default(),
        };
        self.overlay.list(path, on_disk).doing("list", path)
    }

    /// In rising order.
    pub fn sums(
        &mut self,
        path: &VolumePath,
        ours: &Ours,
        mut send: impl FnMut(Sums) -> Result<()>,
    ) -> Result<()> {
        self.read(path, ours, |Chunk { offset, bytes }| send(Sums::of(offset, bytes)).map(|()| true))
    }

    /// `None` if it is not worth renaming, or may not be possible to.
    pub fn likeness(&mut self, path: &VolumePath) -> Option<Likeness> {
        let (ours, mut head) = (self.find(path).ok()??, [0; Likeness::HEAD]);
        let stat = if let Ours::OnDisk(stat) = &ours { Some(stat) } else { None };
        if stat.is_some_and(|stat| stat.id.filesystem != self.volume.device()) {
            return None;
        }
        match ours {
            Ours::Directory | Ours::OnDisk(Stat { kind: Kind::Directory, .. }) => {
                return Some(Likeness::of_directory(&self.list(path, &ours).ok()?, stat));
            }
            Ours::OnDisk(Stat { kind: Kind::File, links: 1, .. }) => {
                self.open(path).ok()?.read_exact_at(&mut head, 0).ok()?
            }
            Ours::File => {
                let copy_head = |chunk: Chunk<'_>| {
                    head = *chunk.bytes.first_chunk().filter(|_| chunk.offset == 0).unwrap_or(&head);
                    Ok(false)
                };
                self.read(path, &ours, copy_head).ok()?;
            }
            _ => return None,
        }
        Some(Likeness::of_file(&head, stat))
    }

    /// For as long as `take` wants more.
    fn read(
        &mut self,
        path: &VolumePath,
        ours: &Ours,
        mut take: impl FnMut(Chunk<'_>) -> Result<bool>,
    ) -> Result<()> {
        if let Ours::OnDisk(stat) = ours {
            let file = self.open(path)?;
            let mut chunks = Chunks::new(&file, stat.size, &mut self.buffer);
            while chunks.read().doing("read", path)?.map_or(Ok(false), &mut take)? {}
        } else if let Some(Staged::File(staged)) = self.overlay.get(path) {
            let base =
                staged.base().map(|base| self.cursor.open_to_read(base)).transpose().doing("read", path)?;
            let mut offset = 0;
            while let Some(chunk) =
                staged.chunk_from(offset, base.as_ref(), &mut self.buffer).doing("read", path)?
            {
                offset = chunk.offset + CHUNK;
                if !take(chunk)? {
                    break;
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, path: &VolumePath) -> Result<File> {
        self.cursor.open_to_read(&self.overlay.on_disk(path)).doing("read", path)
    }
}
