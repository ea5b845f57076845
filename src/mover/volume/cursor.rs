//! System calls by path, made relative to directory handles.
//!
//! No symbolic link is ever followed, and no path is too long for the kernel.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::{Inode, Kind, Listing, Stat, VolumePath};

/// Where a receiver keeps changes until they are committed.
pub const STAGE: &[u8] = b".drover-stage";

/// Where a receiver notes how far it has come, until its checkpoint has been stored.
pub const MARKER: &[u8] = b".drover-pass";

/// Entries at the root that are not the application's. No pass copies or prunes them.
const RESERVED: [(&[u8], Kind); 5] = [
    (b"lost+found", Kind::Directory),
    (b".snapshot", Kind::Directory),
    (b".zfs", Kind::Directory),
    (STAGE, Kind::Directory),
    (MARKER, Kind::File),
];

pub fn is_reserved(path: &VolumePath, kind: Kind) -> bool {
    RESERVED.contains(&(path.as_bytes(), kind))
}

/// For work on several threads, which cannot share a cursor.
pub fn open_directory_in(parent: &File, name: &[u8]) -> io::Result<File> {
    Cursor::new(parent.as_fd()).open_directory(&VolumePath::ROOT.join(name))
}

/// New entries stay private until they are whole and get their own mode.
const PRIVATE_FILE: Mode = Mode::RUSR.union(Mode::WUSR);

/// Keeps the handles down to the last path used, so a neighbouring path costs no further opens.
pub struct Cursor<'v> {
    root: BorrowedFd<'v>,
    descent: Vec<(Box<[u8]>, OwnedFd)>,
}

impl<'v> Cursor<'v> {
    pub fn new(root: BorrowedFd<'v>) -> Self {
        Self { root, descent: Vec::new() }
    }

    /// The directory that holds `path`.
    pub(super) fn parent(&mut self, path: &VolumePath) -> io::Result<BorrowedFd<'_>> {
        let mut names = path.names();
        names.next_back();
        let mut depth = 0;
        for name in names {
            if self.descent.get(depth).is_none_or(|(open, _)| **open != *name) {
                self.descent.truncate(depth);
                let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let handle = fs::openat(self.deepest(), name, flags, Mode::empty())?;
                self.descent.push((name.into(), handle));
            }
            depth += 1;
        }
        self.descent.truncate(depth);
        Ok(self.deepest())
    }

    fn deepest(&self) -> BorrowedFd<'_> {
        self.descent.last().map_or(self.root, |(_, handle)| handle.as_fd())
    }

    fn open(&mut self, path: &VolumePath, flags: OFlags) -> io::Result<File> {
        // NONBLOCK, in case a FIFO has just taken the file's place.
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(fs::openat(self.parent(path)?, path.name(), flags, PRIVATE_FILE)?.into())
    }

    /// Leaves the access time alone where that is allowed.
    fn open_quietly(&mut self, path: &VolumePath, flags: OFlags) -> io::Result<File> {
        match self.open(path, flags | OFlags::NOATIME) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::PERM) => self.open(path, flags),
            opened => opened,
        }
    }

    pub fn stat(&mut self, path: &VolumePath) -> io::Result<Stat> {
        Stat::at(self.parent(path)?, path.name())
    }

    /// The bytes that an entry takes on disk.
    pub fn allocated(&mut self, path: &VolumePath) -> io::Result<u64> {
        let flags = AtFlags::SYMLINK_NOFOLLOW;
        Ok(fs::statx(self.parent(path)?, path.name(), flags, fs::StatxFlags::BLOCKS)?.stx_blocks * 512)
    }

    /// For entries that must not be opened: links, devices, FIFOs and sockets.
    pub fn inode<'a>(&'a mut self, path: &'a VolumePath) -> io::Result<Inode<'a>> {
        Ok(Inode::Named(self.parent(path)?, path.name()))
    }

    pub fn open_to_read(&mut self, path: &VolumePath) -> io::Result<File> {
        self.open_quietly(path, OFlags::RDONLY)
    }

    pub fn open_to_patch(&mut self, path: &VolumePath) -> io::Result<File> {
        // Writing to a device node would reach outside the volume.
        if self.stat(path)?.kind != Kind::File {
            return Err(io::Error::other("not a regular file"));
        }
        self.open(path, OFlags::WRONLY)
    }

    pub fn open_directory(&mut self, path: &VolumePath) -> io::Result<File> {
        self.open_quietly(path, OFlags::RDONLY | OFlags::DIRECTORY)
    }

    pub fn list(&mut self, path: &VolumePath) -> io::Result<Listing> {
        let mut listing = Listing::read(self.open_directory(path)?)?;
        if path.is_root() {
            self.reserved().iter().for_each(|reserved| listing.remove(reserved.name()));
        }
        Ok(listing)
    }

    /// The storage's own entries and Drover's, which listings leave out.
    pub fn reserved(&mut self) -> Vec<VolumePath> {
        let present = |(name, kind)| {
            Some(VolumePath::ROOT.join(name))
                .filter(|path| self.stat(path).is_ok_and(|stat| stat.kind == kind))
        };
        RESERVED.into_iter().filter_map(present).collect()
    }

    pub fn read_link(&mut self, path: &VolumePath) -> io::Result<Vec<u8>> {
        match fs::readlinkat(self.parent(path)?, path.name(), Vec::new()) {
            // Something else has just taken the link's place.
            Err(Errno::INVAL) => Err(Errno::NOENT.into()),
            target => Ok(target?.into_bytes()),
        }
    }

    pub fn create_file(&mut self, path: &VolumePath) -> io::Result<File> {
        self.open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
    }

    /// Makes an empty entry of any kind. `target` is the text of a symbolic link.
    pub fn create(&mut self, path: &VolumePath, kind: Kind, target: &[u8]) -> io::Result<()> {
        let (parent, name) = (self.parent(path)?, path.name());
        let node = |file_type, device| fs::mknodat(parent, name, file_type, PRIVATE_FILE, device);
        Ok(match kind {
            Kind::Directory => fs::mkdirat(parent, name, Mode::RWXU),
            Kind::Symlink => fs::symlinkat(target, parent, name),
            Kind::File => node(FileType::RegularFile, 0),
            Kind::Fifo => node(FileType::Fifo, 0),
            Kind::Socket => node(FileType::Socket, 0),
            Kind::CharacterDevice(device) => node(FileType::CharacterDevice, device),
            Kind::BlockDevice(device) => node(FileType::BlockDevice, device),
        }?)
    }

    pub fn hard_link(&mut self, existing: &VolumePath, new: &VolumePath) -> io::Result<()> {
        let from = self.parent(existing)?.try_clone_to_owned()?;
        Ok(fs::linkat(from, existing.name(), self.parent(new)?, new.name(), AtFlags::empty())?)
    }

    pub fn rename(&mut self, from: &VolumePath, to: &VolumePath) -> io::Result<()> {
        let parent = self.parent(from)?.try_clone_to_owned()?;
        Ok(fs::renameat(parent, from.name(), self.parent(to)?, to.name())?)
    }

    pub fn unlink(&mut self, path: &VolumePath) -> io::Result<()> {
        Ok(fs::unlinkat(self.parent(path)?, path.name(), AtFlags::empty())?)
    }

    pub fn remove_directory(&mut self, path: &VolumePath) -> io::Result<()> {
        Ok(fs::unlinkat(self.parent(path)?, path.name(), AtFlags::REMOVEDIR)?)
    }

    /// Lets an ordinary user change a read-only file or directory of their own. Root has no need.
    pub fn unlock(&mut self, path: &VolumePath, stat: &Stat) -> io::Result<()> {
        let needed = match stat.kind {
            Kind::Directory => Mode::RWXU,
            Kind::File => PRIVATE_FILE,
            _ => return Ok(()),
        };
        let mode = Mode::from_raw_mode(stat.mode.into());
        if !mode.contains(needed) && !rustix::process::geteuid().is_root() {
            fs::chmodat(self.parent(path)?, path.name(), mode | needed, AtFlags::empty())?;
        }
        Ok(())
    }
}

/// Tells an entry that is gone, or has become something else, from a real failure.
pub trait IfPresent<T> {
    fn if_present(self) -> io::Result<Option<T>>;
}

impl<T> IfPresent<T> for io::Result<T> {
    fn if_present(self) -> io::Result<Option<T>> {
        self.map(Some).or_else(|error| match Errno::from_io_error(&error) {
            Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO) => Ok(None),
            _ => Err(error),
        })
    }
}
