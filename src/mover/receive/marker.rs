//! Tells the writes of an unfinished pass from anybody else's, however that pass was cut short.
//!
//! The marker is a file at the volume's root. A receiver writes to it before each change, so its
//! mtime is when the receiver last worked, by the volume's own clock, and it says on what. It stays
//! until the pass's checkpoint has been stored.

use std::fs::{File, FileTimes};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::root::keeping_the_root;
use crate::mover::Result;
use crate::mover::error::Context;
use crate::mover::volume::{IfPresent, MARKER, Shape, Stat, Timestamp, Volume, VolumePath, short_hash};

/// How long after it was announced a change may get its ctime.
const UNDER_WAY_SECONDS: i64 = 2;

type Tag = [u8; 8];

/// For each [`Hand`], the entry that it is changing, and that one's directory.
type Tags = [Tag; 4];

/// The two stages that write, each on a thread of its own.
#[derive(Clone, Copy)]
pub enum Hand {
    Planner,
    Writer,
}

pub struct Marker<'v> {
    volume: &'v Volume,
    /// Made for the first change, so that a refused pass leaves nothing. With the time of that.
    file: OnceLock<(File, Timestamp)>,
    opening: Mutex<()>,
}

impl<'v> Marker<'v> {
    pub fn new(volume: &'v Volume) -> Self {
        Self { volume, file: OnceLock::new(), opening: Mutex::new(()) }
    }

    /// A device has nowhere to keep it.
    pub fn announce(&self, hand: Hand, entry: &VolumePath) -> Result<()> {
        if self.volume.shape() != Shape::Tree {
            return Ok(());
        }
        let tags = [tag(entry.as_bytes()), tag(entry.directory())];
        let write =
            || self.file()?.write_all_at(tags.as_flattened(), hand as u64 * size_of_val(&tags) as u64);
        match write() {
            // The change may be the one that makes room. Unannounced, it is only taken for somebody else's.
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => Ok(()),
            written => written.doing("write to", path()),
        }
    }

    /// When the pass began to write, by the volume's clock.
    pub fn began(&self) -> Option<Timestamp> {
        self.file.get().map(|(_, began)| *began)
    }

    fn file(&self) -> io::Result<&File> {
        if let Some((file, _)) = self.file.get() {
            return Ok(file);
        }
        let (_one_at_a_time, mut cursor) = (self.opening.lock(), self.volume.cursor());
        let file = match cursor.open_to_patch(&path()).if_present()? {
            Some(file) => file,
            None => keeping_the_root(self.volume, || Ok(cursor.create_file(&path())))
                .map_err(io::Error::other)??,
        };
        file.write_all_at(&[0], size_of::<Tags>() as u64)?;
        let began = Stat::of(&file)?.mtime;
        Ok(&self.file.get_or_init(|| (file, began)).0)
    }
}

impl Drop for Marker<'_> {
    fn drop(&mut self) {
        if let Some((file, _)) = self.file.get() {
            // Without this, the last entries only seem to be under way still.
            let _ = file.write_all_at(Tags::default().as_flattened(), 0);
        }
    }
}

/// What a marker says.
pub struct LastWork {
    pub time: Timestamp,
    under_way: Vec<u8>,
}

impl LastWork {
    pub fn read(volume: &Volume) -> Result<Option<Self>> {
        if !is_marked(volume) {
            return Ok(None);
        }
        let read = || {
            let (file, mut under_way) = (volume.cursor().open_to_read(&path())?, Vec::new());
            (&file).take(size_of::<Tags>() as u64).read_to_end(&mut under_way)?;
            Stat::of(&file).map(|stat| Self { time: stat.mtime, under_way })
        };
        read().map(Some).doing("read", path())
    }

    /// Whether the receiver may have been the last to change this entry.
    pub fn explains(&self, entry: &VolumePath, stat: &Stat) -> bool {
        let soon_after =
            Timestamp { seconds: self.time.seconds.saturating_add(UNDER_WAY_SECONDS), ..self.time };
        stat.ctime <= self.time
            || (stat.ctime <= soon_after && self.under_way.as_chunks().0.contains(&tag(entry.as_bytes())))
    }
}

/// Has the marker explain nothing since `began`, once somebody else is known to have written meanwhile.
pub fn rewind(volume: &Volume, began: Timestamp) -> Result<()> {
    let time = SystemTime::UNIX_EPOCH + Duration::new(began.seconds.unsigned_abs(), began.nanoseconds);
    // Some FUSE filesystems set both times or neither.
    let times = FileTimes::new().set_accessed(time).set_modified(time);
    volume.cursor().open_to_patch(&path()).and_then(|file| file.set_times(times)).doing("write to", path())
}

/// Removes the marker. The caller has stored the last pass's checkpoint, which now tells the same.
pub fn tidy(volume: &Path) -> Result<()> {
    let volume = Volume::for_reading(volume)?;
    if !is_marked(&volume) {
        return Ok(());
    }
    keeping_the_root(&volume, || volume.cursor().unlink(&path()).doing("delete", path()))?;
    volume.root().sync_all().doing("flush", "the volume")
}

fn is_marked(volume: &Volume) -> bool {
    volume.shape() == Shape::Tree && volume.cursor().reserved().contains(&path())
}

fn path() -> VolumePath {
    VolumePath::ROOT.join(MARKER)
}

fn tag(path: &[u8]) -> Tag {
    short_hash(path)
}
