//! Hears of changes from inotify, which needs no privilege and writes nothing.
//!
//! The kernel queues an event inside the writer's own call. So once the writers have exited, reading
//! until the queue is empty hears of all that they did. A store to a mapped file, or an asynchronous
//! write, is told only as the file is closed: while they run, a journal proves nothing.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Dir;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::Doubt;
use super::ledger::{Ledger, Page, Sighting};
use crate::mover::volume::{Cursor, Volume, VolumePath};

/// The limit is for all of a user's processes on the node, and root's include the kubelet.
const SHARES: usize = 8;
/// The kernel's lowest default.
const FEWEST_WATCHES: usize = 8192;
/// A reading that is longer is not catching up.
const LONGEST_READING: usize = 1 << 20;

/// Without `EXCL_UNLINK`, which would hide writes through a name that has been removed.
const EVENTS: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE);

pub fn share_of_watches() -> usize {
    let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
    limit.trim().parse().unwrap_or(FEWEST_WATCHES) / SHARES
}

/// Dropping it frees its watches.
pub struct Journal {
    shared: Arc<Shared>,
    _hang_up: PipeWriter,
}

struct Shared {
    inotify: OwnedFd,
    root: File,
    /// By watch. A directory that moves ends the journal, so these never change.
    directories: HashMap<i32, VolumePath>,
    ledger: Mutex<Ledger>,
}

impl Journal {
    pub fn start(volume: &Volume, most_watches: usize) -> Result<Self, Doubt> {
        if !volume.filesystem().times_every_write() {
            return Err(Doubt::Filesystem);
        }
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(unwatchable)?;
        let mut directories = HashMap::new();
        volume.each_directory(VolumePath::ROOT, |path, directory| {
            if directories.len() >= most_watches {
                return Err(Doubt::TooManyDirectories(most_watches));
            }
            let handle = format!("/proc/self/fd/{}", directory.as_raw_fd());
            directories
                .insert(inotify::add_watch(&inotify, handle, EVENTS).map_err(unwatchable)?, path.clone());
            Ok(())
        })?;
        let root = volume.root().try_clone().map_err(unwatchable)?;
        let shared = Arc::new(Shared { inotify, root, directories, ledger: Mutex::default() });
        let ((hung_up, hang_up), listener) = (io::pipe().map_err(unwatchable)?, Arc::clone(&shared));
        std::thread::Builder::new().spawn(move || listener.listen(&hung_up)).map_err(unwatchable)?;
        Ok(Self { shared, _hang_up: hang_up })
    }

    /// Gives all that has happened since the last turn.
    pub fn turn(&self) -> Page {
        let mut ledger = self.shared.ledger.lock();
        self.shared.read(&mut ledger);
        ledger.turn()
    }
}

impl Shared {
    /// On a thread of its own, since the kernel's queue is short and a new name may soon go.
    fn listen(&self, hung_up: &PipeReader) {
        loop {
            let mut sources =
                [PollFd::new(&self.inotify, PollFlags::IN), PollFd::new(hung_up, PollFlags::IN)];
            match poll(&mut sources, None) {
                Ok(_) | Err(Errno::INTR) if sources[1].revents().is_empty() => self.catch_up(),
                _ => return,
            }
        }
    }

    fn catch_up(&self) {
        self.read(&mut self.ledger.lock());
        loop {
            let mut ledger = self.ledger.lock();
            let alone = self.examine(ledger.take_sightings());
            if alone.is_empty() {
                return;
            }
            self.read(&mut ledger);
            alone.into_iter().for_each(|sighting| ledger.confirm(sighting));
        }
    }

    /// Keeps the names that have one link.
    fn examine(&self, mut sightings: Vec<Sighting>) -> Vec<Sighting> {
        let mut cursor = Cursor::new(self.root.as_fd());
        sightings.retain(|sighting| cursor.stat(&sighting.path).is_ok_and(|stat| stat.links == 1));
        // A rename or an unlink shows before its event is queued, but holds its directory's lock until then.
        // Listing takes that lock.
        let mut directories: HashSet<_> = sightings.iter().map(|sighting| sighting.path.parent()).collect();
        directories.retain(|path| {
            let listing = cursor.open_directory(path).ok().and_then(|directory| Dir::new(directory).ok());
            listing.and_then(|mut entries| entries.next()).is_some_and(|first| first.is_ok())
        });
        sightings.retain(|sighting| directories.contains(&sighting.path.parent()));
        sightings
    }

    fn read(&self, ledger: &mut Ledger) {
        let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        for _ in 0..LONGEST_READING {
            let event = match events.next() {
                Ok(event) if !event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) => {
                    event
                }
                Err(Errno::AGAIN) => return,
                _ => break,
            };
            // An event without a name is of the directory itself, and its parent hears of that too.
            if let Some((directory, name)) = self.directories.get(&event.wd()).zip(event.file_name()) {
                ledger.note(directory.join(name.to_bytes()), event.events(), event.cookie());
            }
        }
        ledger.lose_events();
    }
}

fn unwatchable(error: impl Into<io::Error>) -> Doubt {
    let error = error.into();
    Doubt::Unwatchable(match Errno::from_io_error(&error) {
        Some(Errno::NOSPC) => "the node is out of watches; raise fs.inotify.max_user_watches".to_owned(),
        Some(Errno::MFILE) => {
            "the node is out of inotify instances; raise fs.inotify.max_user_instances".to_owned()
        }
        _ => error.to_string(),
    })
}
