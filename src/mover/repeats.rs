//! How often, and when, to repeat a pass whose source changed under it.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Where each repeat must read the whole volume, a count alone would allow days.
const PATIENCE: Duration = Duration::from_secs(600);

/// Gives the pause before each further pass. The pauses spread the passes out, to outlast a burst of writes.
pub struct Repeats {
    left: usize,
    pause: Duration,
    began: Option<Instant>,
}

impl Repeats {
    /// `passes` counts the first too.
    pub fn up_to(passes: usize) -> Self {
        Self { left: passes.saturating_sub(1), pause: FIRST_PAUSE, began: None }
    }
}

impl Iterator for Repeats {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.left = self.left.checked_sub(1)?;
        let pause = self.pause;
        self.pause = LONGEST_PAUSE.min(2 * pause);
        (self.began.get_or_insert_with(Instant::now).elapsed() < PATIENCE).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_bounded_and_spread_out() {
        let pauses = |passes| Repeats::up_to(passes).map(|pause| pause.as_millis()).collect::<Vec<_>>();
        assert_eq!(pauses(6), [250, 500, 1000, 2000, 2000]);
        assert!(pauses(1).is_empty());
    }
}
