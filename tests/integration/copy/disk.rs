//! Real filesystems of several kinds, and the ways in which programs write to them.

use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use memmap2::MmapMut;
use rustix::fs::OFlags;
use tempfile::TempDir;

use super::write_unseen;
use crate::lab::{SRC, output};

pub const FILESYSTEMS: [&str; 5] = ["ext4", "xfs", "btrfs", "tmpfs", "fuse"];
const PAGE: usize = 4096;

pub struct Disk {
    /// Where it is read.
    pub mount: PathBuf,
    /// Where it is written. For FUSE that is behind the cache, as another client of a server would.
    pub files: PathBuf,
    pub image: PathBuf,
    /// Whether it is mounted in the source's node, and not on this machine.
    is_in_node: bool,
    _scratch: TempDir,
}

impl Disk {
    /// `kind` may go on with options for mkfs or bindfs.
    pub fn new(kind: &str) -> Self {
        let scratch = TempDir::new().unwrap();
        Self::at(kind, scratch.path().join("mount"), scratch, false)
    }

    /// Over the directory of one of the source's volumes.
    pub fn for_volume(kind: &str, volume: &Path) -> Self {
        let mount = Path::new("/var/lib/volumes").join(volume.file_name().unwrap());
        Self::at(kind, mount, TempDir::new().unwrap(), true)
    }

    fn at(kind: &str, mount: PathBuf, scratch: TempDir, is_in_node: bool) -> Self {
        let image = scratch.path().join("image");
        let files = match (kind, is_in_node) {
            _ if kind.starts_with("fuse") => image.clone(),
            (_, true) => SRC.node_root().join(mount.strip_prefix("/").unwrap()),
            (_, false) => mount.clone(),
        };
        let disk = Self { mount, files, image, is_in_node, _scratch: scratch };
        let caching = "attr_timeout=600,kernel_cache";
        disk.run(&match kind {
            "tmpfs" => "mkdir -p $MOUNT && mount -t tmpfs tmpfs $MOUNT".to_owned(),
            _ if kind.starts_with("fuse") => format!("mkdir -p $IMAGE $MOUNT && bindfs {} -o {caching} $IMAGE $MOUNT >/dev/null 2>&1", &kind[4..]),
            _ => format!("mkdir -p $MOUNT && truncate -s 320M $IMAGE && mkfs.{kind} -q $IMAGE && mount -o loop $IMAGE $MOUNT"),
        });
        let _ = fs::remove_dir(disk.files.join("lost+found"));
        disk
    }

    #[track_caller]
    pub fn run(&self, script: &str) {
        let script = format!("MOUNT={} IMAGE={}; {script}", self.mount.display(), self.image.display());
        if self.is_in_node {
            SRC.on_node(&script);
        } else {
            output(Command::new("sh").args(["-c", &script])).unwrap();
        }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.run("umount --lazy $MOUNT; true");
    }
}

/// Keeps a file for each way of writing, and one of them mapped throughout.
pub struct Writers {
    root: PathBuf,
    mapped: MmapMut,
}

impl Writers {
    pub fn new(root: &Path) -> Self {
        for name in ["plain", "mapped", "direct", "truncated", "replaced", "linked", "backdated"] {
            fs::write(root.join(name), [1; 4 * PAGE]).unwrap();
        }
        fs::hard_link(root.join("linked"), root.join("twin")).unwrap();
        let file = File::options().read(true).write(true).open(root.join("mapped")).unwrap();
        // SAFETY: nothing else changes the file.
        let mut mapped = unsafe { MmapMut::map_mut(&file) }.unwrap();
        // The page is dirty before any pass, which is when a store need move no time.
        mapped[0] = 2;
        Self { root: root.to_owned(), mapped }
    }

    /// Changes every file, and no size.
    pub fn write(&mut self, byte: u8) {
        let open = |name: &str, flags: OFlags| {
            File::options().write(true).custom_flags(flags.bits().cast_signed()).open(self.root.join(name))
        };
        let plainly = |name| open(name, OFlags::empty()).unwrap();
        plainly("plain").write_all_at(&[byte], 5000).unwrap();
        self.mapped[0] = byte;

        let mut aligned = MmapMut::map_anon(PAGE).unwrap();
        aligned.fill(byte);
        // tmpfs takes the flag only from Linux 6.6.
        open("direct", OFlags::DIRECT)
            .unwrap_or_else(|_| plainly("direct"))
            .write_all_at(&aligned, 0)
            .unwrap();

        let truncated = plainly("truncated");
        [3 * PAGE - usize::from(byte), 4 * PAGE]
            .into_iter()
            .for_each(|len| truncated.set_len(len as u64).unwrap());

        let (replaced, draft) = (self.root.join("replaced"), self.root.join("draft"));
        fs::write(&draft, [byte; 4 * PAGE]).unwrap();
        plainly("draft").set_modified(replaced.metadata().unwrap().modified().unwrap()).unwrap();
        fs::rename(draft, replaced).unwrap();

        fs::hard_link(self.root.join("linked"), self.root.join("passing")).unwrap();
        write_unseen(&self.root.join("passing"), 0, &[byte]);
        fs::remove_file(self.root.join("passing")).unwrap();

        write_unseen(&self.root.join("backdated"), 0, &[byte]);
    }
}
