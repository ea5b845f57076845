//! The one retry policy: exponential back-off with jitter, until a time budget is spent.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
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

/// A policy as it stands at each retry, so that a change reaches work that has begun.
#[derive(Clone)]
pub struct Retries {
    policy: watch::Receiver<RetryPolicy>,
    /// Caps the policy's own budget. `None` lifts it.
    budget: Option<Duration>,
}

/// The state of one run of failures.
pub struct Backoff {
    retries: Retries,
    delays: Option<(RetryPolicy, ExponentialBackoff)>,
    first_failure: Option<Instant>,
    count: u32,
}

impl RetryPolicy {
    fn delays(&self) -> ExponentialBackoff {
        // Jitter adds up to the delay again.
        let delays =
            ExponentialBuilder::new().with_min_delay(self.first_delay / 2).with_max_delay(self.max_delay / 2);
        delays.with_jitter().without_max_times().build()
    }
}

impl From<RetryPolicy> for Retries {
    fn from(policy: RetryPolicy) -> Self {
        Self::following(watch::channel(policy).1)
    }
}

impl Retries {
    pub fn following(policy: watch::Receiver<RetryPolicy>) -> Self {
        Self { policy, budget: Some(Duration::MAX) }
    }

    /// Gives up after `budget`, if that is sooner.
    pub fn within(&self, budget: Duration) -> Self {
        Self { budget: Some(self.budget.map_or(budget, |own| own.min(budget))), ..self.clone() }
    }

    pub fn forever(&self) -> Self {
        Self { budget: None, ..self.clone() }
    }

    pub fn budget(&self) -> Duration {
        self.budget.map_or(Duration::MAX, |cap| cap.min(self.policy.borrow().give_up_after))
    }

    pub fn backoff(&self) -> Backoff {
        Backoff { retries: self.clone(), delays: None, first_failure: None, count: 0 }
    }
}

impl Backoff {
    /// How long to wait after a transient failure, or `None` to give up. A server's
    /// `Retry-After` is never cut short: if it outlasts the budget, that is giving up.
    pub fn next(&mut self, at_least: Duration) -> Option<Duration> {
        let policy = *self.retries.policy.borrow();
        let budget = self.retries.budget();
        let failing_for = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if at_least > budget || (failing_for >= budget && self.count >= LEAST_RETRIES) {
            return None;
        }
        self.count = self.count.saturating_add(1);
        self.delays.take_if(|(made_for, _)| *made_for != policy);
        let (_, delays) = self.delays.get_or_insert_with(|| (policy, policy.delays()));
        Some(delays.next()?.saturating_add(at_least))
    }

    /// For example `gave up after 9 attempts in 2m 4s`.
    pub fn account(&self) -> String {
        let seconds = self.first_failure.map_or(0, |since| since.elapsed().as_secs());
        let spent = humantime::format_duration(Duration::from_secs(seconds));
        format!("gave up after {} attempts in {spent}", self.count.saturating_add(1))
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
        let (mut backoff, mut delays) = (Retries::from(POLICY).backoff(), Vec::new());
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
        let mut backoff = Retries::from(POLICY).backoff();
        assert!(backoff.next(Duration::from_secs(30)).unwrap() >= Duration::from_secs(30));
        assert_eq!(backoff.next(Duration::from_secs(3600)), None);
    }

    #[test]
    fn a_new_policy_reaches_a_back_off_that_has_begun() {
        let (policy, current) = watch::channel(POLICY);
        let mut backoff = Retries::following(current).backoff();
        assert!(backoff.next(Duration::ZERO).unwrap() <= POLICY.first_delay);
        policy.send_modify(|policy| policy.first_delay = Duration::from_secs(4));
        assert!(backoff.next(Duration::ZERO) >= Some(Duration::from_secs(2)));
        policy.send_modify(|policy| policy.give_up_after = Duration::ZERO);
        assert_eq!(backoff.next(Duration::ZERO), None);
    }
}
