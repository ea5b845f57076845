//! Owners, modes, times and extended attributes: reading them, and making them so.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{self, AtFlags, Gid, Mode, Timespec, Timestamps, UTIME_OMIT, Uid, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Digest, Kind, Stat, Timestamp, VolumePath, short_hash};
use crate::mover::error::Context;
use crate::mover::pass::Skipped;
use crate::mover::{MoverError, Result};

/// Keeps one inode's attributes within a frame.
const MAX_XATTR_BYTES: usize = 512 * 1024;

/// The kernel's limit for a value and for a list of names.
const LARGEST_XATTR: usize = 64 * 1024;

/// These would lend out the rights of the wrong owner.
const SET_ID: u16 = 0o6000;

/// ACLs and file capabilities are extended attributes too.
type Xattrs = BTreeMap<ByteBuf, ByteBuf>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Attributes {
    uid: u32,
    gid: u32,
    mode: u16,
    mtime: Timestamp,
    xattrs: Xattrs,
}

impl Attributes {
    pub fn read(inode: Inode<'_>, stat: &Stat) -> io::Result<Self> {
        Ok(Self { uid: stat.uid, gid: stat.gid, mode: stat.mode, mtime: stat.mtime, xattrs: inode.xattrs()? })
    }

    pub fn digest_of_xattrs(&self) -> Digest {
        short_hash(format!("{:?}", self.xattrs).as_bytes())
    }

    /// Changes only what differs, and returns the result as read back.
    pub fn apply(&self, inode: Inode<'_>, path: &VolumePath, skipped: &mut Skipped) -> Result<Stat> {
        let before = inode.stat().doing("examine", path)?;
        // The owner goes first, since changing it clears capabilities and set-id bits.
        let new_owner = !self.is_owner_of(&before);
        let mut mode = self.mode;
        if new_owner {
            // A refusal shows below, once everything else has been set.
            unless_refused(inode.set_owner(self.uid, self.gid)).doing("set the owner of", path)?;
            if mode & SET_ID != 0 && !self.is_owner_of(&inode.stat().doing("examine", path)?) {
                mode &= !SET_ID;
            }
        }
        let old_xattrs = inode.xattrs().doing("read the attributes of", path)?;
        let new_xattrs = old_xattrs != self.xattrs;
        if new_xattrs {
            self.replace_xattrs(&old_xattrs, inode, path, skipped)?;
        }
        let has_mode = before.kind != Kind::Symlink;
        if has_mode && (new_owner || new_xattrs || before.mode != self.mode) {
            unless_refused(inode.set_mode(mode)).doing("set the mode of", path)?;
        }
        if before.mtime != self.mtime {
            inode.set_mtime(self.mtime).doing("set the time of", path)?;
        }

        // Some storage accepts these calls and ignores them.
        let after = inode.stat().doing("examine", path)?;
        if !self.is_owner_of(&after) || (has_mode && after.mode != self.mode) {
            return Err(MoverError::NotKept {
                path: path.to_string(),
                wanted: format!("{}:{} {:04o}", self.uid, self.gid, self.mode),
                found: format!("{}:{} {:04o}", after.uid, after.gid, after.mode),
            });
        }
        Ok(after)
    }

    fn is_owner_of(&self, stat: &Stat) -> bool {
        (stat.uid, stat.gid) == (self.uid, self.gid)
    }

    fn replace_xattrs(
        &self,
        old: &Xattrs,
        inode: Inode<'_>,
        path: &VolumePath,
        skipped: &mut Skipped,
    ) -> Result<()> {
        let removed = old.keys().filter(|name| !self.xattrs.contains_key(*name)).map(|name| (name, None));
        // In reverse, `user.*` is set before an ACL can take away the right to set it.
        let set = self.xattrs.iter().rev().filter(|(name, value)| old.get(*name) != Some(value));
        for (name, value) in removed.chain(set.map(|(name, value)| (name, Some(value.as_slice())))) {
            match inode.set_xattr(name, value) {
                Err(errno) if value.is_some() && inode.cannot_hold_xattr(errno) => {
                    let cause = match errno {
                        Errno::NOSPC | Errno::TOOBIG | Errno::RANGE => "it is too large there".to_owned(),
                        errno => errno.to_string(),
                    };
                    skipped
                        .add(path, format_args!("cannot store attribute {}: {cause}", name.escape_ascii()));
                    // An outdated value would be worse than none. It may be the storage's own.
                    let _ = inode.set_xattr(name, None);
                }
                // The storage's own, such as an NFS server's view of the mode.
                Err(Errno::NOTSUP | Errno::INVAL) if value.is_none() => {}
                outcome => outcome.doing("set the attributes of", path)?,
            }
        }
        Ok(())
    }
}

/// A way to reach an inode without following a link.
#[derive(Clone, Copy)]
pub enum Inode<'a> {
    Open(&'a File),
    Named(BorrowedFd<'a>, &'a [u8]),
}

impl Inode<'_> {
    pub fn stat(self) -> io::Result<Stat> {
        match self {
            Self::Open(file) => Stat::of(file),
            Self::Named(parent, name) => Stat::at(parent, name),
        }
    }

    fn set_owner(self, uid: u32, gid: u32) -> Result<(), Errno> {
        let (uid, gid) = (Some(Uid::from_raw_unchecked(uid)), Some(Gid::from_raw_unchecked(gid)));
        match self {
            Self::Open(file) => fs::fchown(file, uid, gid),
            Self::Named(parent, name) => fs::chownat(parent, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW),
        }
    }

    /// Not for symbolic links, which this would follow.
    pub fn set_mode(self, mode: u16) -> Result<(), Errno> {
        let mode = Mode::from_raw_mode(mode.into());
        match self {
            Self::Open(file) => fs::fchmod(file, mode),
            Self::Named(parent, name) => fs::chmodat(parent, name, mode, AtFlags::empty()),
        }
    }

    pub fn set_mtime(self, mtime: Timestamp) -> Result<(), Errno> {
        let times = Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
            last_modification: Timespec { tv_sec: mtime.seconds, tv_nsec: mtime.nanoseconds.into() },
        };
        match self {
            Self::Open(file) => fs::futimens(file, &times),
            Self::Named(parent, name) => fs::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW),
        }
    }

    fn xattrs(self) -> io::Result<Xattrs> {
        let names = match read_sized(|buffer| self.list_xattrs(buffer)) {
            Err(Errno::NOTSUP) => Vec::new(),
            names => names?,
        };
        let (mut xattrs, mut total) = (Xattrs::new(), names.len());
        for name in names.split(|&byte| byte == 0).filter(|name| is_portable(name)) {
            let value = match read_sized(|buffer| self.get_xattr(name, buffer)) {
                Err(Errno::NODATA) => continue,
                value => value?,
            };
            total += value.len();
            if total > MAX_XATTR_BYTES {
                return Err(io::Error::other("its extended attributes exceed 512 KiB"));
            }
            xattrs.insert(name.to_vec().into(), value.into());
        }
        Ok(xattrs)
    }

    fn list_xattrs(self, buffer: &mut [u8]) -> Result<usize, Errno> {
        match self {
            Self::Open(file) => fs::flistxattr(file, buffer),
            Self::Named(parent, name) => fs::llistxattr(through_proc(parent, name), buffer),
        }
    }

    fn get_xattr(self, key: &[u8], buffer: &mut [u8]) -> Result<usize, Errno> {
        match self {
            Self::Open(file) => fs::fgetxattr(file, key, buffer),
            Self::Named(parent, name) => fs::lgetxattr(through_proc(parent, name), key, buffer),
        }
    }

    fn cannot_hold_xattr(self, refusal: Errno) -> bool {
        // ext4 keeps all of an inode's attributes in one block, and calls more than that a full disk.
        let has_room = || {
            let filesystem = match self {
                Self::Open(file) => fs::fstatvfs(file),
                Self::Named(parent, _) => fs::fstatvfs(parent),
            };
            filesystem
                .is_ok_and(|space| space.f_bavail.saturating_mul(space.f_frsize) > 2 * LARGEST_XATTR as u64)
        };
        matches!(refusal, Errno::NOTSUP | Errno::PERM | Errno::TOOBIG | Errno::RANGE | Errno::INVAL)
            || (refusal == Errno::NOSPC && has_room())
    }

    /// `None` removes it.
    fn set_xattr(self, key: &[u8], value: Option<&[u8]>) -> Result<(), Errno> {
        match (self, value) {
            (Self::Open(file), Some(value)) => fs::fsetxattr(file, key, value, XattrFlags::empty()),
            (Self::Open(file), None) => fs::fremovexattr(file, key),
            (Self::Named(parent, name), Some(value)) => {
                fs::lsetxattr(through_proc(parent, name), key, value, XattrFlags::empty())
            }
            (Self::Named(parent, name), None) => fs::lremovexattr(through_proc(parent, name), key),
        }
    }
}

fn unless_refused(outcome: Result<(), Errno>) -> Result<(), Errno> {
    outcome.or_else(|errno| {
        if matches!(errno, Errno::PERM | Errno::NOTSUP | Errno::INVAL) { Ok(()) } else { Err(errno) }
    })
}

/// Security labels, SELinux's among them, belong to the node that gave them.
fn is_portable(name: &[u8]) -> bool {
    !name.is_empty() && (name == b"security.capability" || !name.starts_with(b"security."))
}

/// The attribute calls take no directory handle before Linux 6.13.
fn through_proc(parent: BorrowedFd<'_>, name: &[u8]) -> Vec<u8> {
    [format!("/proc/self/fd/{}/", parent.as_raw_fd()).as_bytes(), name].concat()
}

/// Runs a call that fills a buffer, with a small one first, since nearly every result is small.
fn read_sized(read: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let fill = |buffer: &mut [u8]| read(buffer).map(|len| buffer[..len].to_vec());
    match fill(&mut [0; 256]) {
        Err(Errno::RANGE) => fill(&mut vec![0; LARGEST_XATTR]),
        small => small,
    }
}
