//! Passes while the source runs, so that little is left for the final one.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::api::{CutoverPhase, MigrationSpec, Object, Stage};
use crate::migration::admission::Turn;
use crate::migration::context::RunContext;
use crate::migration::copy::Volumes;
use crate::migration::status::{CutoverEvent, Reporter, RunEvent};
use crate::supervision::Result;
use crate::supervision::faults::die_if_asked;

/// What is left is small when a pass sends no more than this.
const SMALL: u64 = 8 << 20;
const MOST_PASSES: u32 = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(61);

/// Leaves the final pass little to send, and little to read.
pub async fn warm_up(reporter: &Reporter, volumes: &mut Volumes) -> Result<()> {
    catch_up(reporter, volumes).await?;
    let readings = volumes.all.iter().flat_map(|volume| &volume.reading);
    let wait = readings.map(|reading| reading.rereads_end_in).max().unwrap_or_default();
    if wait.is_zero() {
        return Ok(());
    }
    // A mover's answer is not trusted to be short.
    sleep(wait.min(LONGEST_WAIT)).await;
    catch_up(reporter, volumes).await
}

/// Repeats passes until what is left to send is small, or stops shrinking.
pub async fn catch_up(reporter: &Reporter, volumes: &mut Volumes) -> Result<()> {
    reporter.cutover(CutoverEvent::Entered(CutoverPhase::Warming));
    let mut earlier = u64::MAX;
    for _ in 0..MOST_PASSES {
        let sent = pass(reporter, volumes).await?;
        if sent <= SMALL || sent > earlier / 10 * 8 {
            break;
        }
        earlier = sent;
    }
    Ok(())
}

/// Under `waitForGo`, keeps the copy warm until somebody clears that. Other runs have its turn meanwhile.
/// Says whether it had to wait.
pub async fn await_go(run: &RunContext, volumes: &mut Volumes, turn: &mut Turn) -> Result<bool> {
    let RunContext { migration, reporter, clusters, .. } = run;
    if has_go(&migration.last_seen()) {
        return Ok(false);
    }
    turn.give_up();
    let how = format!("drover proceed {} -n {}", migration.reference.name, migration.namespace());
    reporter.cutover(CutoverEvent::Entered(CutoverPhase::WaitingForGo));
    reporter.tell(RunEvent::Waiting(format!("the copy is warm, and waiting for `{how}`")));
    while timeout(run.config().cutover.warm_interval, migration.becomes(has_go)).await.is_err() {
        pass(reporter, volumes).await?;
    }
    *turn = Turn::take(migration, reporter, &clusters.remote).await;
    reporter.tell(RunEvent::Entered(Stage::Volumes));
    reporter.cutover(CutoverEvent::Entered(CutoverPhase::Warming));
    Ok(true)
}

async fn pass(reporter: &Reporter, volumes: &mut Volumes) -> Result<u64> {
    let sent = volumes.warm(|_| true).await?;
    reporter.cutover(CutoverEvent::WarmPassEnded);
    die_if_asked("warm");
    Ok(sent)
}

fn has_go(migration: &Object) -> bool {
    migration.parse("spec").is_ok_and(|spec: MigrationSpec| !spec.cutover_options.wait_for_go)
}
