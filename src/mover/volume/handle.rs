//! An open volume, and its filesystem.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use rustix::fs::{FsWord, Mode, OFlags};

use super::{Cursor, Stat, forget_cached};
use crate::mover::Result;
use crate::mover::error::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filesystem {
    Ext4,
    Xfs,
    Btrfs,
    Tmpfs,
    Fuse,
    Other,
}

impl Filesystem {
    /// From the magic numbers of statfs(2).
    fn of(magic: FsWord) -> Self {
        match magic as u32 {
            0xef53 => Self::Ext4,
            0x5846_5342 => Self::Xfs,
            0x9123_683e => Self::Btrfs,
            0x0102_1994 => Self::Tmpfs,
            0x6573_5546 => Self::Fuse,
            _ => Self::Other,
        }
    }

    pub fn times_every_write(self) -> bool {
        matches!(self, Self::Ext4 | Self::Xfs | Self::Btrfs)
    }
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
            let shape = Shape::Device { size };
            return Ok(Self { root, shape, filesystem: Filesystem::Other, device: 0 });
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

    pub fn device(&self) -> u64 {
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

/// A deep tree needs more than the usual of both: a handle for each level, and stack for a sweep.
pub fn raise_limits() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let limit = getrlimit(Resource::Nofile);
    // Ordinary trees fit without it, and a deeper one fails by name.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    // It fails only if the threads have been made already.
    let _ = rayon::ThreadPoolBuilder::new().stack_size(32 << 20).build_global();
}
