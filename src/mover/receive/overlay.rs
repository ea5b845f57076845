//! How a volume would look once its stage was committed, so that the next layer holds only what is new.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::{Bound, Range};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::clearing::Clearing;
use super::stage;
use super::stage::{Layer, Replay};
use super::writer::Changes;
use crate::mover::volume::{CHUNK, Chunk, Cursor, Listing, Volume, VolumePath, next_data};
use crate::mover::wire::Change;
use crate::mover::{MoverError, Result};

#[derive(Default)]
pub struct Overlay {
    /// Whatever is not here is as the volume has it.
    entries: BTreeMap<Vec<u8>, Staged>,
    has_renames: bool,
    /// The most room that committing these layers can take.
    pub room: u64,
}

pub enum Staged {
    Absent,
    /// A new one, through which nothing of the volume's shows.
    Directory,
    File(StagedFile),
    /// A special file or a link, or a file with several names. It is never patched.
    Other,
    /// What the volume has at this other path, with all that is below it.
    Moved(VolumePath),
}

pub struct StagedFile {
    size: u64,
    /// Where the volume's own file is, and how much of it lies under the patches.
    origin: VolumePath,
    kept: u64,
    /// By the start of the chunk that they fall in, oldest first.
    patches: BTreeMap<u64, Vec<Patch>>,
}

struct Patch {
    range: Range<u64>,
    /// A file of the stage, and where in it the data is. `None` for a hole.
    data: Option<(Arc<File>, u64)>,
}

impl Overlay {
    /// Of the layers below this one.
    pub fn below(volume: &Volume, top: Layer, check: impl Fn() -> Result<()>) -> Result<Self> {
        let mut overlay = Self::default();
        for layer in (0..top.0).map(Layer) {
            let open = |name| Replay::open(volume, &layer.path(name))?.ok_or_else(stage::lost);
            let mut clearings = open(stage::CLEARINGS)?;
            while let Some(clearing) = clearings.read()? {
                match clearing {
                    Clearing::Remove(path) | Clearing::Expect(path) => overlay.replace(&path, Staged::Absent),
                    Clearing::MakeDirectory(path) => overlay.replace(&path, Staged::Directory),
                    Clearing::Lift { path: from, slot: to } | Clearing::Place { slot: from, path: to } => {
                        overlay.rename(&from, &to);
                    }
                    Clearing::Unlock(_) | Clearing::RemoveUnlessLinked { .. } => {}
                }
            }
            overlay.add(open(stage::SEALED)?, &mut volume.cursor(), &check)?;
        }
        Ok(overlay)
    }

    pub fn get(&self, path: &VolumePath) -> Option<&Staged> {
        self.entries.get(path.as_bytes())
    }

    /// Whether the volume's entry at this path is hidden by what is staged in place of a directory above it.
    pub fn is_covered(&self, path: &VolumePath) -> bool {
        let nearest =
            path.ancestors().take_while(|_| !self.entries.is_empty()).find_map(|above| self.get(&above));
        !matches!(nearest, None | Some(Staged::Moved(_)))
    }

    /// Where the volume has what lies under this path.
    pub fn on_disk(&self, path: &VolumePath) -> VolumePath {
        let moved = |above: VolumePath| match self.get(&above) {
            Some(Staged::Moved(origin)) => Some(path.renamed(&above, origin)),
            _ => None,
        };
        self.has_renames.then(|| path.ancestors().find_map(moved)).flatten().unwrap_or_else(|| path.clone())
    }

    pub fn rename(&mut self, from: &VolumePath, to: &VolumePath) {
        let origin = self.on_disk(from);
        let own =
            self.entries.insert(from.as_bytes().to_vec(), Staged::Absent).unwrap_or(Staged::Moved(origin));
        let below: Vec<_> = self.entries.extract_if(descendants(from), |_, _| true).collect();
        self.replace(to, own);
        let rename = |path: Vec<u8>| [to.as_bytes(), &path[from.as_bytes().len()..]].concat();
        self.entries.extend(below.into_iter().map(|(path, staged)| (rename(path), staged)));
        self.has_renames = true;
    }

    /// What a directory would hold, given what of it the volume has.
    pub fn list(&self, directory: &VolumePath, on_disk: Listing) -> io::Result<Listing> {
        let skip = directory.as_bytes().len() + usize::from(!directory.is_root());
        let below = self.entries.range(descendants(directory)).map(|(path, staged)| (&path[skip..], staged));
        let children: BTreeMap<_, _> = below.filter(|(name, _)| !name.contains(&b'/')).collect();
        if children.is_empty() {
            return Ok(on_disk);
        }
        let present = children.iter().filter(|(_, staged)| !matches!(staged, Staged::Absent));
        Listing::of(
            on_disk.iter().filter(|name| !children.contains_key(name)).chain(present.map(|(name, _)| *name)),
        )
    }

    fn add(
        &mut self,
        mut changes: Replay,
        cursor: &mut Cursor<'_>,
        check: impl Fn() -> Result<()>,
    ) -> Result<()> {
        loop {
            check()?;
            let change = changes.receive()?;
            self.room += stage::room_for(&change);
            match change {
                Change::Create(path) => {
                    self.add_file(&path, StagedFile::over(VolumePath::ROOT, 0), &mut changes)?
                }
                Change::Patch(path) => {
                    let origin = self.on_disk(&path);
                    let file = match self.entries.remove(path.as_bytes()) {
                        Some(Staged::File(file)) => file,
                        _ => StagedFile::over(origin, u64::MAX),
                    };
                    self.add_file(&path, file, &mut changes)?;
                }
                Change::Node { path, .. } => self.replace(&path, Staged::Other),
                Change::Gone(path) => self.replace(&path, Staged::Absent),
                Change::Link { path, first } => {
                    let mut id = |name| {
                        cursor
                            .stat(&self.on_disk(name))
                            .ok()
                            .filter(|_| self.get(name).is_none())
                            .map(|stat| stat.id)
                    };
                    if id(&path).is_none_or(|ours| Some(ours) != id(&first)) {
                        self.replace(&path, Staged::Other);
                        self.replace(&first, Staged::Other);
                    }
                }
                Change::Directory { .. } | Change::WaiveOwnership => {}
                Change::End => return Ok(()),
                _ => return Err(MoverError::out_of_turn()),
            }
        }
    }

    fn add_file(&mut self, path: &VolumePath, mut file: StagedFile, changes: &mut Replay) -> Result<()> {
        loop {
            let change = changes.receive()?;
            self.room += stage::room_for(&change);
            match change {
                Change::Data { offset, len } => {
                    file.patch(offset..offset.saturating_add(len as u64), Some(changes.skip(len)?))?;
                }
                Change::Hole(range) => file.patch(range, None)?,
                Change::Close { size, .. } => {
                    file.truncate(size)?;
                    self.replace(path, Staged::File(file));
                    return Ok(());
                }
                _ => return Err(MoverError::out_of_turn()),
            }
        }
    }

    fn replace(&mut self, path: &VolumePath, staged: Staged) {
        self.entries.extract_if(descendants(path), |_, _| true).for_each(drop);
        self.entries.insert(path.as_bytes().to_vec(), staged);
    }
}

fn descendants(directory: &VolumePath) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
    let followed_by = |byte| [directory.as_bytes(), &[byte]].concat();
    if directory.is_root() {
        (Bound::Excluded(Vec::new()), Bound::Unbounded)
    } else {
        (Bound::Included(followed_by(b'/')), Bound::Excluded(followed_by(b'/' + 1)))
    }
}

impl StagedFile {
    fn over(origin: VolumePath, kept: u64) -> Self {
        Self { size: 0, origin, kept, patches: BTreeMap::new() }
    }

    /// The volume's own file, if any of it shows through.
    pub fn base(&self) -> Option<&VolumePath> {
        (self.kept > 0).then_some(&self.origin)
    }

    /// A sender's data and holes never cross from one chunk into the next.
    fn patch(&mut self, range: Range<u64>, data: Option<(Arc<File>, u64)>) -> Result<()> {
        let chunk = range.start - range.start % CHUNK;
        if range.end < range.start || range.end - chunk > CHUNK {
            return Err(MoverError::protocol("a staged change is out of bounds"));
        }
        self.patches.entry(chunk).or_default().push(Patch { range, data });
        Ok(())
    }

    fn truncate(&mut self, size: u64) -> Result<()> {
        (self.size, self.kept) = (size, self.kept.min(size));
        self.patches.split_off(&size);
        let last = size - size % CHUNK;
        if self.patches.contains_key(&last) {
            self.patch(size..last.saturating_add(CHUNK), None)
        } else {
            Ok(())
        }
    }

    /// The first chunk, from `offset` on, that may hold anything but zeros.
    pub fn chunk_from<'b>(
        &self,
        offset: u64,
        base: Option<&File>,
        buffer: &'b mut Vec<u8>,
    ) -> io::Result<Option<Chunk<'b>>> {
        let base = base.filter(|_| offset < self.kept);
        let in_base =
            base.map(|file| next_data(file, offset, self.kept)).transpose()?.map(|extent| extent.start);
        let in_base = in_base.filter(|start| *start < self.kept).map(|start| start - start % CHUNK);
        let patched = self.patches.range(offset..).next().map(|(start, _)| *start);
        let Some(start) = in_base.into_iter().chain(patched).min() else { return Ok(None) };

        buffer.clear();
        buffer.resize(CHUNK as usize, 0);
        if let Some(base) = base {
            let on_disk = self.kept.min(base.metadata()?.len()).saturating_sub(start).min(CHUNK);
            base.read_exact_at(&mut buffer[..on_disk as usize], start)?;
        }
        for Patch { range, data } in self.patches.get(&start).into_iter().flatten() {
            let bytes = &mut buffer[(range.start - start) as usize..(range.end - start) as usize];
            match data {
                Some((file, position)) => file.read_exact_at(bytes, *position)?,
                None => bytes.fill(0),
            }
        }
        Ok(Some(Chunk { offset: start, bytes: &buffer[..(self.size - start).min(CHUNK) as usize] }))
    }
}
