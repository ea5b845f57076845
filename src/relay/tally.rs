//! What a relay has done since it began.

use std::io;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub struct Tally {
    open: AtomicU64,
    held: AtomicU64,
    unanswered: AtomicU64,
    /// Passed on within this cluster, to a server that has said nothing yet.
    unacknowledged: AtomicU64,
    total: AtomicU64,
    failed: AtomicU64,
    /// In seconds, and zero for never.
    last_used: AtomicI64,
    began: Timestamp,
    link_problem: Mutex<Option<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Counts {
    /// Those that are held too.
    pub open: u64,
    pub held: u64,
    /// Held because the real Service is slow to take them.
    pub unanswered: u64,
    pub total: u64,
    /// Held for too long.
    pub failed: u64,
    /// When a call last carried a byte, or was kept from it. A load balancer's check is no use.
    pub last_used: Option<Timestamp>,
    pub began: Timestamp,
    pub link_problem: Option<String>,
}

/// Counts for as long as it lives.
pub struct Counted<'a>(&'a AtomicU64);

impl Tally {
    pub fn new() -> Self {
        let (open, held, unanswered, unacknowledged, total, failed, last_used, link_problem) =
            Default::default();
        let began = Timestamp::now();
        Self { open, held, unanswered, unacknowledged, total, failed, last_used, began, link_problem }
    }

    pub fn open(&self) -> Counted<'_> {
        self.total.fetch_add(1, Relaxed);
        Counted::new(&self.open)
    }

    pub fn hold(&self) -> Counted<'_> {
        Counted::new(&self.held)
    }

    pub fn await_answer(&self) -> Counted<'_> {
        Counted::new(&self.unanswered)
    }

    pub fn await_first_word(&self) -> Counted<'_> {
        Counted::new(&self.unacknowledged)
    }

    pub fn awaits_a_first_word(&self) -> bool {
        self.unacknowledged.load(Relaxed) > 0
    }

    pub fn note_failure(&self) {
        self.failed.fetch_add(1, Relaxed);
        self.note_use();
    }

    pub fn note_use(&self) {
        self.last_used.store(Timestamp::now().as_second(), Relaxed);
    }

    pub fn note_link(&self, outcome: Result<(), &io::Error>) {
        *self.link_problem.lock() = outcome.err().map(io::Error::to_string);
    }

    pub fn is_idle(&self) -> bool {
        self.open.load(Relaxed) == 0
    }

    pub fn counts(&self) -> Counts {
        let [open, held, unanswered, total, failed] =
            [&self.open, &self.held, &self.unanswered, &self.total, &self.failed]
                .map(|count| count.load(Relaxed));
        let last_used =
            Timestamp::from_second(self.last_used.load(Relaxed)).ok().filter(|time| !time.is_zero());
        Counts {
            open,
            held,
            unanswered,
            total,
            failed,
            last_used,
            began: self.began,
            link_problem: self.link_problem.lock().clone(),
        }
    }
}

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicU64) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
