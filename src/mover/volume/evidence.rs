//! When a file's times prove that it has not changed. Everywhere else, contents are compared.
//!
//! | Condition | Reason |
//! |---|---|
//! | It is on ext4, XFS or Btrfs | They move the ctime at each write, and at the first store to a clean mapped page. tmpfs does not, and of the rest nothing is known. |
//! | That is the filesystem of the volume's root | No other has been identified or flushed. |
//! | It was flushed as the pass began | A store to a page that is still dirty moves no time. |
//! | It is no snapshot, or a frozen one | Data reaches a disk before its times do. |
//! | It has stayed mounted since the last pass, under a clock that was not set back | A rollback, a restore and a crash all bring back old times, and all need a new mount. |
//!
//! A snapshot is always a new mount, so there the last condition is about its original.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::{major, minor};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::{Filesystem, Shape, Stat, Volume, short_hash};

/// Less than the margin that a pass leaves for a ctime to lag.
const CLOCK_JITTER_MILLIS: i64 = 500;

/// What a volume's times were worth when they were read. Checkpoints store this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Evidence {
    #[default]
    None,
    Mounted(Mount),
    /// Of a filesystem that has been mounted for as long as it has had this name.
    FrozenSnapshot([u8; 8]),
}

/// One unbroken stretch for which a filesystem was mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// `None` where the kernel does not say.
    id: Option<[u8; 8]>,
    /// By the wall clock, so it moves whenever that is set.
    booted_millis: i64,
}

impl Evidence {
    /// For a volume that has no dirty mapped page.
    pub fn of_clean(volume: &Volume) -> Self {
        if volume.shape() != Shape::Tree || !volume.filesystem().times_every_write() {
            return Self::None;
        }
        let millis = |clock| {
            let time = clock_gettime(clock);
            time.tv_sec * 1000 + time.tv_nsec / 1_000_000
        };
        let booted_millis = millis(ClockId::Realtime) - millis(ClockId::Boottime);
        Self::Mounted(Mount { id: mount_id(volume), booted_millis })
    }

    /// Whether it speaks for this entry of the volume.
    pub fn covers(self, volume: &Volume, stat: &Stat) -> bool {
        self != Self::None && stat.id.filesystem == volume.device()
    }
}

impl Mount {
    pub fn continues(self, earlier: Self) -> bool {
        self.id.is_some()
            && self.id == earlier.id
            && self.booted_millis + CLOCK_JITTER_MILLIS >= earlier.booted_millis
    }
}

/// A filesystem gets a new directory in sysfs each time that it is mounted, and keeps it through
/// any number of bind mounts. Its statfs id tells the subvolumes of a Btrfs apart.
fn mount_id(volume: &Volume) -> Option<[u8; 8]> {
    let statfs_id = rustix::fs::fstatvfs(volume.root()).ok()?.f_fsid;
    let named_after_device = |driver: &str| {
        let (major, minor) = (major(volume.device()), minor(volume.device()));
        let device = fs::read_link(format!("/sys/dev/block/{major}:{minor}")).ok()?;
        Some(PathBuf::from(driver).join(device.file_name()?))
    };
    let directory = match volume.filesystem() {
        Filesystem::Ext4 => named_after_device("/sys/fs/ext4")?,
        Filesystem::Xfs => named_after_device("/sys/fs/xfs")?,
        _ => btrfs_directory(statfs_id)?,
    };
    let inode = fs::metadata(directory).ok()?.ino();
    let boot = fs::read("/proc/sys/kernel/random/boot_id").ok()?;
    Some(short_hash(&[&boot[..], &inode.to_le_bytes(), &statfs_id.to_le_bytes()].concat()))
}

/// It is named after a UUID, whose first and third words make the low half of the statfs id.
fn btrfs_directory(statfs_id: u64) -> Option<PathBuf> {
    let is_it = |entry: &fs::DirEntry| {
        let uuid = u128::from_str_radix(&entry.file_name().to_string_lossy().replace('-', ""), 16);
        uuid.is_ok_and(|uuid| ((uuid >> 96) ^ (uuid >> 32)) as u32 == statfs_id as u32)
    };
    Some(fs::read_dir("/sys/fs/btrfs").ok()?.flatten().find(is_it)?.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_continues_only_if_it_is_known_and_its_clock_was_not_set_back() {
        let mount = |id: Option<u8>, booted_millis| Mount { id: id.map(|byte| [byte; 8]), booted_millis };
        let earlier = mount(Some(1), 10_000);
        assert!(mount(Some(1), 9_990).continues(earlier) && mount(Some(1), 99_000).continues(earlier));
        assert!(!mount(Some(1), 9_000).continues(earlier) && !mount(Some(2), 10_000).continues(earlier));
        assert!(!mount(None, 10_000).continues(mount(None, 10_000)));
    }
}
