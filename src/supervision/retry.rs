//! The one retry policy: exponential back-off with jitter, until a time budget is spent.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// Few enough that a budget spent on one slow attempt does not end the work.
const LEAST_RETRIES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RetryPolicy {
    #[serde(with = "humantime_serde")]
    pub first_delay: Duration,
    #[serde(with = "humantime_serde")]
    pub max_delay: Duration,
    #[serde(with = "humantime_serde")]
    pub give_up_after: Duration,
}

/// The state of one run of failures.
pub struct Backoff {
    delays: ExponentialBackoff,
    budget: Duration,
    first_failure: Option<Instant>,
    retries: u32,
}

impl RetryPolicy {
    pub fn with_budget(self, give_up_after: Duration) -> Self {
        Self { give_up_after, ..self }
    }

    pub fn forever(self) -> Self {
        self.with_budget(Duration::MAX)
    }

    pub fn backoff(&self) -> Backoff {
        // Jitter adds up to the delay again.
        let delays = ExponentialBuilder::new()
            .with_min_delay(self.first_delay / 2)
            .with_max_delay(self.max_delay / 2)
            .with_jitter()
            .without_max_times();
        Backoff { delays: delays.build(), budget: self.give_up_after, first_failure: None, retries: 0 }
    }
}

impl Backoff {
    /// How long to wait after a transient failure, or `None` to give up. A server's
    /// `Retry-After` is never cut short: if it outlasts the budget, that is giving up.
    pub fn next(&mut self, at_least: Duration) -> Option<Duration> {
        let failing_for = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if at_least > self.budget || (failing_for >= self.budget && self.retries >= LEAST_RETRIES) {
            return None;
        }
        self.retries = self.retries.saturating_add(1);
        Some(self.delays.next()?.saturating_add(at_least))
    }

    /// For example `gave up after 9 attempts in 2m 4s`.
    pub fn account(&self) -> String {
        let seconds = self.first_failure.map_or(0, |since| since.elapsed().as_secs());
        let spent = humantime::format_duration(Duration::from_secs(seconds));
        format!("gave up after {} attempts in {spent}", self.retries.saturating_add(1))
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const POLICY: RetryPolicy = RetryPolicy {
        first_delay: Duration::from_millis(100),
        max_delay: Duration::from_secs(4),
        give_up_after: Duration::from_secs(60),
    };

    #[tokio::test(start_paused = true)]
    async fn delays_grow_to_the_cap_and_end_with_the_budget() {
        let (mut backoff, mut delays) = (POLICY.backoff(), Vec::new());
        while let Some(delay) = backoff.next(Duration::ZERO) {
            delays.push(delay);
            tokio::time::sleep(delay).await;
        }
        assert!(delays[0] <= POLICY.first_delay && delays[8] >= POLICY.max_delay / 2, "{delays:?}");
        assert!(delays.iter().all(|delay| *delay <= POLICY.max_delay), "{delays:?}");
        assert_ne!(delays[8], delays[9], "capped delays are still jittered");
        let total: Duration = delays.iter().sum();
        assert!((59..=64).contains(&total.as_secs()), "{total:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_a_floor() {
        let mut backoff = POLICY.backoff();
        assert!(backoff.next(Duration::from_secs(30)).unwrap() >= Duration::from_secs(30));
        assert_eq!(backoff.next(Duration::from_secs(3600)), None);
    }
}
