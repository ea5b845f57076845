//! What a warm pass says of the final one.

use std::time::Duration;

use crate::migration::claim::Claim;
use crate::mover::PassReport;

/// A pass that takes longer says little of the next, unless the one before took about as long.
const BRIEF: Duration = Duration::from_secs(1);
const MOVERS_START: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Forecast {
    /// How long a final pass would take, if as much changed again.
    pub final_pass: Duration,
    /// See [`PassReport`].
    pub rereads_end_in: Duration,
}

impl Forecast {
    pub fn after(claim: &Claim, took: Duration, report: &PassReport, was_of_a_snapshot: bool) -> Self {
        let seconds_at =
            |rate: Option<u64>| rate.map_or(0.0, |rate| report.progress.bytes_sent as f64 / rate as f64);
        // `limits.volume_bandwidth` does not hold a final pass back.
        let throttled = seconds_at(claim.run.bandwidth(&claim.run.config()))
            - seconds_at(claim.run.spec().bytes_per_second());
        let spared =
            report.journal_spares.saturating_add(Duration::try_from_secs_f64(throttled).unwrap_or_default());
        let start = if was_of_a_snapshot { MOVERS_START } else { Duration::ZERO };
        Self { final_pass: took.saturating_sub(spared) + start, rereads_end_in: report.rereads_end_in }
    }

    /// Whether a further pass would take about as long.
    pub fn is_settled(self, last: Option<Self>) -> bool {
        let is_like = |last: Self| {
            let has_ended_rereads = self.rereads_end_in.is_zero() && !last.rereads_end_in.is_zero();
            !has_ended_rereads && self.final_pass.abs_diff(last.final_pass) < self.final_pass / 3
        };
        self.final_pass <= BRIEF || last.is_some_and(is_like)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_pass_is_believed_once_it_recurs_unless_it_was_the_last_to_read_again() {
        let pass = |(took, rereads)| Forecast {
            final_pass: Duration::from_secs(took),
            rereads_end_in: Duration::from_secs(rereads),
        };
        let cases = [
            (None, (1, 0), true),
            (None, (7, 0), false),
            (Some((20, 0)), (7, 0), false),
            (Some((8, 0)), (7, 0), true),
            (Some((8, 50)), (7, 40), true),
            (Some((8, 40)), (7, 0), false),
        ];
        for (last, this, is_settled) in cases {
            assert_eq!(pass(this).is_settled(last.map(pass)), is_settled, "{last:?}, then {this:?}");
        }
    }
}
