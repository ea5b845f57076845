//! How hard to press one server.
//!
//! Requests in flight are halved when it throttles, cut by a quarter when its answers have grown
//! slow, and raised by one after each round with neither. A round is as many answers as the limit.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::config::Settings;
use crate::supervision::{Permit, Permits, Share};

/// Requests that were already in flight are throttled together, and count once.
const ONE_EPISODE: Duration = Duration::from_millis(500);
/// Answers are slow when they take this many times as long as usual, and longer than `SLOW`.
const SLOWDOWN: u32 = 3;
const SLOW: Duration = Duration::from_millis(500);
/// How much lost time a rate may make up, timers being late more often than early.
const CATCH_UP: Duration = Duration::from_millis(50);

pub struct Pace {
    settings: Settings,
    permits: Permits,
    window: Mutex<Window>,
    /// When the last request was due. Waiters are served in order.
    last_due: tokio::sync::Mutex<Instant>,
}

#[derive(Default)]
struct Window {
    /// `None` while the server takes all that `limits.applies` allows.
    limit: Option<usize>,
    round: Vec<Duration>,
    /// Follows quicker rounds at once, and slower ones gradually, so that a new normal is accepted.
    usual: Option<Duration>,
    last_cut: Option<Instant>,
}

impl Pace {
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            permits: Permits::new(settings.now().limits.applies),
            window: Mutex::default(),
            last_due: Instant::now().into(),
        }
    }

    /// The window is shared as fairly as the pool of `share` is.
    pub async fn admit(&self, share: &Share) -> Permit {
        share.of(&self.permits).acquire().await
    }

    /// Waits until `limits.requests_per_second` allows another.
    pub async fn space_out(&self) {
        let gap = || Duration::from_secs(1).checked_div(self.settings.now().limits.requests_per_second);
        if gap().is_some() {
            let mut last_due = self.last_due.lock().await;
            let due = (*last_due + gap().unwrap_or_default()).max(Instant::now() - CATCH_UP);
            sleep_until(due).await;
            *last_due = due;
        }
    }

    pub fn throttled(&self) {
        self.adjust(Window::throttled);
    }

    pub fn answered(&self, latency: Duration) {
        self.adjust(|window, most| window.answered(latency, most));
    }

    fn adjust(&self, adjust: impl FnOnce(&mut Window, usize)) {
        let (mut window, most) = (self.window.lock(), self.settings.now().limits.applies);
        adjust(&mut window, most);
        self.permits.set_limit(window.size(most));
    }
}

impl Window {
    fn size(&self, most: usize) -> usize {
        self.limit.map_or(most, |limit| limit.min(most))
    }

    fn throttled(&mut self, most: usize) {
        if self.last_cut.is_none_or(|cut| cut.elapsed() >= ONE_EPISODE) {
            (self.limit, self.last_cut) = (Some(self.size(most).div_ceil(2)), Some(Instant::now()));
            self.round.clear();
        }
    }

    fn answered(&mut self, latency: Duration, most: usize) {
        let size = self.size(most);
        self.round.push(latency);
        if self.round.len() < size {
            return;
        }
        // The median, so that one long list is no slowdown.
        self.round.sort_unstable();
        let typical = self.round[(self.round.len() - 1) / 2];
        self.round.clear();
        let usual = self.usual.unwrap_or(typical);
        self.usual = Some(typical.min(usual + typical / 16));
        let is_slow = typical > SLOW.max(usual * SLOWDOWN);
        self.limit = Some(if is_slow { size - size / 4 } else { size + 1 }).filter(|limit| *limit < most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window's size after each round with a server that takes so many milliseconds at that size.
    fn sizes(window: &mut Window, rounds: usize, latency: impl Fn(usize) -> usize) -> Vec<usize> {
        let round = |_| {
            let size = window.size(32);
            (0..size).for_each(|_| window.answered(Duration::from_millis(latency(size) as u64), 32));
            window.size(32)
        };
        (0..rounds).map(round).collect()
    }

    #[test]
    fn it_falls_as_answers_slow_and_recovers_afterwards() {
        let mut window = Window::default();
        assert_eq!(sizes(&mut window, 3, |_| 20), [32; 3]);
        assert_eq!(sizes(&mut window, 3, |size| size * 100), [24, 18, 14]);
        assert_eq!(sizes(&mut window, 20, |_| 20).last(), Some(&32));
    }

    #[test]
    fn a_server_that_is_merely_far_away_is_pressed_as_hard() {
        assert_eq!(sizes(&mut Window::default(), 3, |_| 2000), [32; 3]);
        let mut window = Window::default();
        sizes(&mut window, 1, |_| 20);
        assert_eq!(sizes(&mut window, 40, |_| 2000).last(), Some(&32));
    }

    #[tokio::test]
    async fn work_that_was_already_waiting_is_held_back_too() {
        use futures::FutureExt;

        let (pace, share) =
            (Pace::new(&crate::config::Config::default().into()), Permits::new(1).share("run"));
        let mut waiting: Vec<_> = (0..100).map(|_| Box::pin(pace.admit(&share))).collect();
        let mut admitted = || {
            let mut permits = Vec::new();
            waiting.retain_mut(|one| one.now_or_never().map(|permit| permits.push(permit)).is_none());
            permits
        };
        let first = admitted();
        assert_eq!(first.len(), 32);
        pace.throttled();
        drop(first);
        assert_eq!(admitted().len(), 16);
    }

    #[test]
    fn a_burst_of_throttling_halves_it_once() {
        let mut window = Window::default();
        (0..32).for_each(|_| window.throttled(32));
        assert_eq!(sizes(&mut window, 2, |_| 20), [17, 18]);
    }
}
