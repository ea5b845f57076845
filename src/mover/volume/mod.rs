//! The filesystem, as both movers see it.
//!
//! Every access goes through a [`Cursor`], which descends from the volume's own handle one checked
//! name at a time and follows no link. That is what confines a mover to its volume.

mod attributes;
mod baseline;
mod blocks;
mod cursor;
mod evidence;
mod hard_links;
mod listing;
mod path;
mod record;
mod stat;
mod survey;
mod walk;

use std::{
    fs::{self, File},
    io::{Seek, SeekFrom},
    os::{fd::AsFd, unix::fs::FileTypeExt},
    path::Path,
};

use rustix::fs::{Mode, OFlags};

pub use self::{
    attributes::{Attributes, Inode},
    baseline::{Baseline, Suspicion},
    blocks::{
        CHUNK, Chunk, Chunks, ContentHasher, Sums, content_digest, forget_cached, next_data, punch_hole,
        start_flush,
    },
    cursor::{Cursor, IfPresent, MARKER, STAGE},
    evidence::{Evidence, Filesystem},
    hard_links::HardLinks,
    listing::Listing,
    path::VolumePath,
    record::{Depth, FileDigests, Record, Recorder},
    stat::{FileId, Kind, Stat, Timestamp},
    walk::{Step, Walk},
};
use super::{Result, error::Context};

/// BLAKE3, cut to 128 bits.
pub type Digest = [u8; 16];

/// The first `N` bytes of a BLAKE3 hash.
pub fn short_hash<const N: usize>(bytes: &[u8]) -> [u8; N] {
    truncate(blake3::hash(bytes))
}

fn truncate<const N: usize>(hash: blake3::Hash) -> [u8; N] {
    const { assert!(N <= blake3::OUT_LEN) };
    std::array::from_fn(|index| hash.as_bytes()[index])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Tree,
    Device { size: u64 },
}

/// A directory tree or a raw block device, open for the length of one pass or inspection.
pub struct Volume {
    root: File,
    shape: Shape,
    /// Of its root, as is the device number.
    filesystem: Filesystem,
    device: u64,
}

impl Volume {
    pub fn for_reading(path: &Path) -> Result<Self> {
        Self::open(path, OFlags::RDONLY).doing("open", path.display())
    }

    /// Refuses a device that is mounted.
    pub fn for_writing(path: &Path) -> Result<Self> {
        Self::open(path, OFlags::RDWR | OFlags::EXCL).doing("open", path.display())
    }

    fn open(path: &Path, device_flags: OFlags) -> std::io::Result<Self> {
        let open = |flags| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty()).map(File::from);
        if fs::metadata(path)?.file_type().is_block_device() {
            let mut root = open(device_flags)?;
            let size = root.seek(SeekFrom::End(0))?;
            // Its other users may bypass the page cache, leaving stale pages there.
            forget_cached(&root);
            return Ok(Self {
                root,
                shape: Shape::Device { size },
                filesystem: Filesystem::Other,
                device: 0,
            });
        }
        let root = open(OFlags::RDONLY | OFlags::DIRECTORY)?;
        let filesystem = Filesystem::of(rustix::fs::fstatfs(&root)?.f_type);
        Ok(Self { device: Stat::of(&root)?.id.filesystem, root, shape: Shape::Tree, filesystem })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn filesystem(&self) -> Filesystem {
        self.filesystem
    }

    fn device(&self) -> u64 {
        self.device
    }

    /// For a file that is about to be read. A client of a file server may hold stale pages of it.
    pub fn bypass_cache(&self, file: &File) {
        if matches!(self.filesystem, Filesystem::Fuse | Filesystem::Other) {
            forget_cached(file);
            // Pages that some program has mapped stay cached, and only a direct read gets past them.
            let _ = rustix::fs::fcntl_getfl(file)
                .and_then(|flags| rustix::fs::fcntl_setfl(file, flags | OFlags::DIRECT));
        }
    }

    /// The root directory, or the device.
    pub fn root(&self) -> &File {
        &self.root
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor::new(self.root.as_fd())
    }

    /// The room that a tree takes. It is walked only if its whole filesystem, which others may
    /// share, uses more than `enough`.
    pub fn usage(&self, enough: u64, check: impl Fn() -> Result<()>) -> Result<u64> {
        let filesystem = rustix::fs::fstatvfs(&self.root).doing("measure", "the volume")?;
        let used = filesystem.f_blocks.saturating_sub(filesystem.f_bfree).saturating_mul(filesystem.f_frsize);
        if used <= enough {
            return Ok(used);
        }
        let (mut cursor, mut total) = (self.cursor(), 0);
        for step in Walk::new(self, VolumePath::ROOT) {
            check()?;
            if let Step::Leaf(path, Stat { links, .. }) = step? {
                let allocated = cursor.allocated(&path).if_present().doing("examine", &path)?;
                total += allocated.unwrap_or(0) / u64::from(links.max(1));
            }
        }
        Ok(total)
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let filesystem = rustix::fs::fstatvfs(&self.root).doing("measure", "the volume")?;
        Ok(filesystem.f_bavail.saturating_mul(filesystem.f_frsize))
    }

    /// Puts everything written so far on disk: one call, however many files.
    pub fn flush(&self) -> Result<()> {
        match self.shape {
            Shape::Tree => rustix::fs::syncfs(&self.root),
            Shape::Device { .. } => rustix::fs::fsync(&self.root),
        }
        .doing("flush", "the volume")
    }

    /// Whether [`Self::flush`] covers this entry. If not, it needs an `fsync` of its own.
    pub fn flush_covers(&self, stat: &Stat) -> bool {
        // FUSE accepts `syncfs` without passing it on.
        self.filesystem != Filesystem::Fuse && self.device == stat.id.filesystem
    }
}

/// A cursor holds a handle for each level, so a deep tree needs more than the usual 1,024.
pub fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let limit = getrlimit(Resource::Nofile);
    // Ordinary trees fit without it, and a deeper one fails by name.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
