//! Counters that the stages raise and anyone may read.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::mover::Progress;

#[derive(Debug, Default)]
pub struct Tally {
    bytes_total: AtomicU64,
    bytes_done: AtomicU64,
    bytes_sent: AtomicU64,
    files_done: AtomicU64,
    changed: AtomicU64,
}

impl Tally {
    pub fn progress(&self) -> Progress {
        Progress {
            // Read before the total, so as not to pass it.
            bytes_done: self.bytes_done.load(Relaxed),
            bytes_total: self.bytes_total.load(Relaxed),
            bytes_sent: self.bytes_sent.load(Relaxed),
            files_done: self.files_done.load(Relaxed),
        }
    }

    pub(super) fn changed(&self) -> u64 {
        self.changed.load(Relaxed)
    }

    pub(super) fn add_found(&self, bytes: u64) {
        self.bytes_total.fetch_add(bytes, Relaxed);
    }

    pub(super) fn add_done(&self, bytes: u64) {
        self.bytes_done.fetch_add(bytes, Relaxed);
    }

    /// What was not even offered.
    pub(super) fn add_passed_over(&self, bytes: u64, files: u64) {
        self.add_found(bytes);
        self.add_done(bytes);
        self.files_done.fetch_add(files, Relaxed);
    }

    pub(super) fn add_sent(&self, bytes: u64) {
        self.bytes_sent.fetch_add(bytes, Relaxed);
    }

    pub(super) fn add_file(&self) {
        self.files_done.fetch_add(1, Relaxed);
    }

    pub(super) fn add_changed(&self) {
        self.changed.fetch_add(1, Relaxed);
    }
}
