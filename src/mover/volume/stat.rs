//! What the filesystem says of one inode.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{AtFlags, FileType, StatxFlags, StatxTimestamp, makedev, statx};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanoseconds: u32,
}

impl Timestamp {
    /// By this machine's clock.
    pub fn ago(age: Duration) -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age);
        Self { seconds: since_epoch.as_secs().cast_signed(), nanoseconds: since_epoch.subsec_nanos() }
    }

    /// To the second.
    pub fn less(self, span: Duration) -> Self {
        Self { seconds: self.seconds.saturating_sub_unsigned(span.as_secs()), ..self }
    }

    /// How much later a write may be, and still get this time. A filesystem's clock moves with the
    /// kernel's tick, or by whole seconds.
    fn tick(self) -> Duration {
        Duration::from_millis(if self.nanoseconds == 0 { 2000 } else { 20 })
    }

    /// The latest moment at which a write may get this time.
    pub fn end_of_tick(self) -> Self {
        let rest = self.tick() + Duration::from_nanos(self.nanoseconds.into());
        Self {
            seconds: self.seconds.saturating_add_unsigned(rest.as_secs()),
            nanoseconds: rest.subsec_nanos(),
        }
    }

    /// Returns once a write would get a later ctime than this one, which must not be in the future.
    pub fn outwait(self) {
        let deadline = Instant::now() + self.tick();
        while Self::ago(self.tick()) < self && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Whether some filesystem would store this when it was given `exact`. They round down: NTFS and
    /// SMB to 100 ns, exFAT to 10 ms, and FAT to 2 s.
    pub fn could_stand_for(self, exact: Self) -> bool {
        const STEPS: [i128; 6] = [100, 1_000, 1_000_000, 10_000_000, 1_000_000_000, 2_000_000_000];

        let nanoseconds =
            |time: Self| i128::from(time.seconds) * 1_000_000_000 + i128::from(time.nanoseconds);
        let (stored, exact) = (nanoseconds(self), nanoseconds(exact));
        stored == exact || STEPS.iter().any(|step| stored == exact - exact.rem_euclid(*step))
    }
}

impl From<StatxTimestamp> for Timestamp {
    fn from(time: StatxTimestamp) -> Self {
        Self { seconds: time.tv_sec, nanoseconds: time.tv_nsec }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
    Symlink,
    Fifo,
    Socket,
    CharacterDevice(u64),
    BlockDevice(u64),
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let numbers = |device| format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
        match *self {
            Self::File => f.write_str("file"),
            Self::Directory => f.write_str("directory"),
            Self::Symlink => f.write_str("symlink"),
            Self::Fifo => f.write_str("FIFO"),
            Self::Socket => f.write_str("socket"),
            Self::CharacterDevice(device) => write!(f, "character device {}", numbers(device)),
            Self::BlockDevice(device) => write!(f, "block device {}", numbers(device)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub filesystem: u64,
    pub inode: u64,
}

/// Leaves out the access time, so two are equal unless the inode was changed in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub id: FileId,
    pub kind: Kind,
    /// The permission, set-id and sticky bits.
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub links: u32,
    /// Zero for all but regular files: other sizes vary between filesystems.
    pub size: u64,
    pub mtime: Timestamp,
    pub ctime: Timestamp,
    pub born: Option<Timestamp>,
}

impl Stat {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        Self::at(file, b"")
    }

    pub fn at(directory: impl AsFd, name: &[u8]) -> io::Result<Self> {
        // A client of NFS, SMB or FUSE would otherwise answer from its cache.
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
        let raw = statx(directory, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let device = makedev(raw.stx_rdev_major, raw.stx_rdev_minor);
        let kind = match FileType::from_raw_mode(raw.stx_mode.into()) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Directory,
            FileType::Symlink => Kind::Symlink,
            FileType::Fifo => Kind::Fifo,
            FileType::Socket => Kind::Socket,
            FileType::CharacterDevice => Kind::CharacterDevice(device),
            FileType::BlockDevice => Kind::BlockDevice(device),
            FileType::Unknown => return Err(io::Error::other("unknown type of file")),
        };
        Ok(Self {
            id: FileId { filesystem: makedev(raw.stx_dev_major, raw.stx_dev_minor), inode: raw.stx_ino },
            kind,
            mode: raw.stx_mode & 0o7777,
            uid: raw.stx_uid,
            gid: raw.stx_gid,
            links: raw.stx_nlink,
            size: if kind == Kind::File { raw.stx_size } else { 0 },
            mtime: raw.stx_mtime.into(),
            ctime: raw.stx_ctime.into(),
            born: (raw.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| raw.stx_btime.into()),
        })
    }

    pub fn has_the_size_and_time_of(&self, original: &Self) -> bool {
        (self.kind, self.size) == (original.kind, original.size) && self.mtime.could_stand_for(original.mtime)
    }

    pub fn has_the_ownership_of(&self, original: &Self) -> bool {
        (self.mode, self.uid, self.gid) == (original.mode, original.uid, original.gid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_stands_only_for_those_that_round_down_to_it() {
        let time = |seconds, nanoseconds| Timestamp { seconds, nanoseconds };
        let exact = time(-9, 123_456_789);
        for stored in [exact, time(-9, 123_456_700), time(-9, 120_000_000), time(-9, 0), time(-10, 0)] {
            assert!(stored.could_stand_for(exact), "{stored:?}");
        }
        for stored in [time(-9, 123_456_788), time(-9, 123_456_800), time(-8, 0), time(-11, 0)] {
            assert!(!stored.could_stand_for(exact), "{stored:?}");
        }
    }
}
