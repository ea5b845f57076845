//! How many requests to have in flight to one server: halved when it throttles, and then raised
//! by one for each round that it does not.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::supervision::{Permit, Permits};

/// Requests that were already in flight are throttled together, and count once.
const ONE_EPISODE: Duration = Duration::from_millis(500);

pub struct Pace {
    permits: Permits,
    most: usize,
    state: Mutex<State>,
}

struct State {
    limit: usize,
    successes: usize,
    last_cut: Option<Instant>,
}

impl Pace {
    pub fn new(most: usize) -> Self {
        Self {
            permits: Permits::new(most),
            most,
            state: Mutex::new(State { limit: most, successes: 0, last_cut: None }),
        }
    }

    pub async fn admit(&self) -> Permit {
        self.permits.share("").acquire().await
    }

    pub fn throttled(&self) {
        let mut state = self.state.lock();
        if state.last_cut.is_none_or(|cut| cut.elapsed() >= ONE_EPISODE) {
            *state = State { limit: state.limit.div_ceil(2), successes: 0, last_cut: Some(Instant::now()) };
            self.permits.set_limit(state.limit);
        }
    }

    pub fn answered(&self) {
        let mut state = self.state.lock();
        state.successes += 1;
        if state.successes >= state.limit && state.limit < self.most {
            (state.limit, state.successes) = (state.limit + 1, 0);
            self.permits.set_limit(state.limit);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_halves_once_an_episode_and_recovers() {
        let pace = Pace::new(8);
        let room = || std::iter::from_fn(|| pace.admit().now_or_never()).collect::<Vec<_>>().len();
        (0..8).for_each(|_| pace.throttled());
        assert_eq!(room(), 4);
        tokio::time::sleep(ONE_EPISODE).await;
        pace.throttled();
        assert_eq!(room(), 2);
        (0..100).for_each(|_| pace.answered());
        assert_eq!(room(), 8);
    }
}
