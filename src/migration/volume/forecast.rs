//! What a warm pass says of the final one.

use std::time::Duration;

use crate::api::MigrationSpec;
use crate::migration::claim::Claim;
use crate::mover::PassReport;

/// A pass that takes longer says little of the next, unless the one before took about as long.
const BRIEF: Duration = Duration::from_secs(1);
const MOVERS_START: Duration = Duration::from_secs(3);
/// Bytes a second, for work that no warm pass does. It is a good disk's, so that no cutover is refused on a guess.
const DISK: f64 = 500e6;

#[derive(Clone, Copy, Default)]
pub struct Forecast {
    /// How long a final pass would take, if as much changed again.
    pub final_pass: Duration,
    /// What only the final one does: verifying, and committing a stage.
    pub extra: Duration,
    /// See [`PassReport`].
    pub rereads_end_in: Duration,
}

impl Forecast {
    /// `staged` is the bytes that wait for a commit.
    pub fn after(
        claim: &Claim,
        took: Duration,
        report: &PassReport,
        was_of_a_snapshot: bool,
        staged: u64,
    ) -> Self {
        let seconds_at =
            |rate: Option<u64>| rate.map_or(0.0, |rate| report.progress.bytes_sent as f64 / rate as f64);
        // `limits.volume_bandwidth` does not hold a final pass back.
        let throttled = seconds_at(claim.run.bandwidth(&claim.run.config()))
            - seconds_at(claim.run.spec().bytes_per_second());
        let spared =
            report.journal_spares.saturating_add(Duration::try_from_secs_f64(throttled).unwrap_or_default());
        let start = if was_of_a_snapshot { MOVERS_START } else { Duration::ZERO };
        let extra = extra(claim.run.spec(), report.progress.bytes_total, staged);
        Self { final_pass: took.saturating_sub(spared) + start, extra, rereads_end_in: report.rereads_end_in }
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

/// A brief stop commits once the source runs again. Verifying compares everything, and then reads it back.
fn extra(spec: &MigrationSpec, total: u64, staged: u64) -> Duration {
    let committed = if spec.cutover { staged as f64 } else { 0.0 };
    let verified = if spec.verify { 2.0 * total as f64 } else { 0.0 };
    Duration::from_secs_f64((committed + verified) / DISK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_counts_only_in_a_cutover_and_verifying_reads_everything_twice() {
        let seconds = |cutover, verify| {
            extra(
                &MigrationSpec { cutover, verify, ..MigrationSpec::default() },
                5_000_000_000,
                1_000_000_000,
            )
            .as_secs()
        };
        assert_eq!(
            [seconds(false, false), seconds(true, false), seconds(false, true), seconds(true, true)],
            [0, 2, 20, 22]
        );
    }

    #[test]
    fn a_long_pass_is_believed_once_it_recurs_unless_it_was_the_last_to_read_again() {
        let pass = |(took, rereads)| Forecast {
            final_pass: Duration::from_secs(took),
            rereads_end_in: Duration::from_secs(rereads),
            ..Forecast::default()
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
