//! Passes while the source runs, so that little is left for the final one.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{CutoverPhase, Object, Stage, keys};
use crate::handover;
use crate::migration::admission::Turn;
use crate::migration::context::RunContext;
use crate::migration::copy::Volumes;
use crate::migration::preflight;
use crate::migration::status::{CutoverEvent, RunEvent};
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Failure, Result};

/// What is left is small when a pass sends no more than this.
const SMALL: u64 = 8 << 20;
/// A waiting run rests so many times as long as its passes take, and for at most so many intervals.
const REST: u32 = 10;
const MOST_PASSES: u32 = 10;
const SECOND_CHANCES: u32 = 2;
/// For a pod that stops and starts at once, and the last look at the objects.
const RESTART: Duration = Duration::from_millis(1200);
const LONGEST_WAIT: Duration = Duration::from_secs(61);

/// Leaves the final pass little to send, and little to read.
pub async fn warm_up(run: &RunContext, volumes: &mut Volumes) -> Result<()> {
    catch_up(run, volumes).await?;
    let readings = volumes.all.iter().flat_map(|volume| &volume.reading);
    let wait = readings.map(|reading| reading.forecast.rereads_end_in).max().unwrap_or_default();
    if wait.is_zero() {
        return Ok(());
    }
    // A mover's answer is not trusted to be short.
    sleep(wait.min(LONGEST_WAIT)).await;
    catch_up(run, volumes).await
}

pub async fn catch_up(run: &RunContext, volumes: &mut Volumes) -> Result<()> {
    run.reporter.cutover(CutoverEvent::Entered(CutoverPhase::Warming));
    converge(run, volumes).await
}

/// Fails unless the stop is likely to end within its limit.
pub async fn check_estimate(run: &RunContext, volumes: &mut Volumes) -> Result<()> {
    let limit = run.downtime_limit();
    let excess = |volumes: &Volumes| expected_downtime(volumes).filter(|expected| *expected > limit);
    // One pass may have met a burst of writes, or a busy node.
    for _ in 0..SECOND_CHANCES {
        if excess(volumes).is_some() {
            catch_up(run, volumes).await?;
        }
    }
    excess(volumes).map_or(Ok(()), |expected| {
        Err(Failure::permanent(format!(
            "by its last passes it would be down for {:.1} s, which is over the downtime limit of {}; cut over when less \
             is being written, or raise cutoverOptions.downtimeLimit",
            expected.as_secs_f64(),
            humantime::format_duration(limit)
        )))
    })
}

/// Under `waitForGo`, keeps the copy warm until somebody clears that. Other runs have its turn meanwhile.
/// Says whether it had to wait.
pub async fn await_go(run: &RunContext, volumes: &mut Volumes, turn: &mut Turn) -> Result<bool> {
    let RunContext { migration, reporter, clusters, .. } = run;
    if has_go(&migration.last_seen()) {
        return Ok(false);
    }
    turn.give_up();
    volumes.batch.is_about_to_stop.set(false);
    let what = match migration.last_seen().label(keys::PLAN) {
        Some(plan) => format!("its turn in MigrationPlan {plan}"),
        None => format!("`drover proceed {} -n {}`", migration.reference.name, migration.namespace()),
    };
    reporter.cutover(CutoverEvent::Entered(CutoverPhase::WaitingForGo));
    reporter.tell(RunEvent::Waiting(format!("the copy is warm, and waiting for {what}")));
    while timeout(pause(run, volumes), migration.becomes(has_go)).await.is_err() {
        preflight::recheck_claims(run, &volumes.claims()).await?;
        converge(run, volumes).await?;
    }
    *turn = Turn::take(migration, reporter, &clusters.remote).await;
    preflight::recheck_claims(run, &volumes.claims()).await?;
    reporter.tell(RunEvent::Entered(Stage::Volumes));
    reporter.cutover(CutoverEvent::Entered(CutoverPhase::Warming));
    Ok(true)
}

/// For a run that has been told to go.
pub async fn catch_up_for_the_stop(run: &RunContext, volumes: &mut Volumes) -> Result<()> {
    volumes.batch.is_about_to_stop.set(true);
    catch_up(run, volumes).await
}

/// Runs that wait together take each other's permits, and would spend all their time starting movers again.
fn pause(run: &RunContext, volumes: &Volumes) -> Duration {
    let least = run.config().cutover.warm_interval;
    volumes.last_warming.saturating_mul(REST).clamp(least, least.saturating_mul(REST))
}

/// For the last moment before the stop. The next attempt undoes what led up to it, and waits.
pub fn check_go(run: &RunContext) -> Result<()> {
    let withdrawn = || Failure::transient("its go was withdrawn, or ran out, just before the stop");
    has_go(&run.migration.last_seen()).then_some(()).ok_or_else(withdrawn)
}

/// Repeats passes until what is left to send is small, or stops shrinking.
async fn converge(run: &RunContext, volumes: &mut Volumes) -> Result<()> {
    let (mut earlier, start) = (u64::MAX, Instant::now());
    for _ in 0..MOST_PASSES {
        let sent = volumes.warm(|_| true).await?;
        let wants_another =
            volumes.all.iter().flat_map(|volume| &volume.reading).any(|last| last.wants_another);
        let is_the_last = !wants_another && (sent <= SMALL || sent > earlier / 10 * 8);
        // A pass with much to send says little of the final one.
        let expected = expected_downtime(volumes).filter(|_| is_the_last);
        run.reporter.cutover(CutoverEvent::WarmPassEnded { expected });
        die_if_asked("warm");
        if is_the_last {
            break;
        }
        earlier = sent;
    }
    volumes.last_warming = start.elapsed();
    Ok(())
}

fn expected_downtime(volumes: &Volumes) -> Option<Duration> {
    Some(volumes.expected_final_pass()? + RESTART)
}

fn has_go(migration: &Object) -> bool {
    handover::has_go(migration, Timestamp::now())
}
