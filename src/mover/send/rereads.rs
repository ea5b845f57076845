//! What later passes must read again, only because a direct write to it may not have landed.

use std::time::Duration;

use crate::mover::volume::{ENTRY_WEIGHT, Timestamp};

/// How far a direct write may lag its ctime. It sets the times, and then waits for a disk that may be throttled.
pub const DIRECT_WRITE_LAG: Duration = Duration::from_secs(60);
const AT_ONCE: Duration = Duration::from_millis(1);
/// About a second of reading.
const NEGLIGIBLE: u64 = 256 << 20;

/// Sums up the files that changed within the lag, but not so lately that they are suspect anyway.
#[derive(Default)]
pub struct Rereads {
    weight: u64,
    newest: Timestamp,
}

impl Rereads {
    pub fn observe(&mut self, size: u64, ctime: Timestamp, surely_before: Timestamp) {
        if ctime > surely_before.less(DIRECT_WRITE_LAG) && ctime <= surely_before {
            self.weight = self.weight.saturating_add(size).saturating_add(ENTRY_WEIGHT);
            self.newest = self.newest.max(ctime);
        }
    }

    /// How soon a pass can read them for the last time. Zero only if they are not worth waiting for.
    pub fn end_in(&self, now: Timestamp) -> Duration {
        let age = Duration::from_secs(now.seconds.abs_diff(self.newest.seconds).saturating_sub(1));
        if self.weight > NEGLIGIBLE {
            DIRECT_WRITE_LAG.saturating_sub(age).max(AT_ONCE)
        } else {
            Duration::ZERO
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_much_recent_data_that_has_stopped_changing_is_waited_for() {
        let at = |seconds| Timestamp { seconds, nanoseconds: 0 };
        let wait = |size, changed| {
            let mut rereads = Rereads::default();
            rereads.observe(size, at(changed), at(100));
            rereads.end_in(at(110)).as_secs()
        };
        assert_eq!(
            [wait(1 << 30, 90), wait(1 << 20, 90), wait(1 << 30, 30), wait(1 << 30, 101)],
            [41, 0, 0, 0]
        );

        let mut outlasted = Rereads::default();
        outlasted.observe(1 << 30, at(90), at(100));
        assert_eq!(outlasted.end_in(at(400)), AT_ONCE);
    }
}
