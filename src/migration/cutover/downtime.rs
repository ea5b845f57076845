//! The time for which a source is stopped, by a cutover or a brief stop.

use tokio::time::{Instant, timeout};

use super::driver::Driver;
use super::source::Source;
use super::{jobs, pausing, warm};
use crate::api::CutoverPhase;
use crate::handover::Step;
use crate::migration::bridging::Bridges;
use crate::migration::context::RunContext;
use crate::migration::copy::Volumes;
use crate::migration::planning::{self, Recollection};
use crate::migration::preflight;
use crate::migration::rules::Rules;
use crate::migration::status::{CutoverEvent, Reporter, RunEvent};
use crate::plan::Inventory;
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Failure, Permit, Result, Share};

/// An interrupted cutover is tried once more. Beyond that, each try would only be more downtime.
const MOST_STOPS: u32 = 2;

pub struct Downtime {
    /// Its requests go ahead of other runs'.
    run: RunContext,
    source: Source,
    reserved: (Option<Permit>, Share),
}

pub async fn refuse_another_stop(reporter: &Reporter) -> Result<()> {
    if reporter.status().await?.cutover().stops >= MOST_STOPS {
        return Err(Failure::permanent(
            "it was interrupted each time that the source was stopped; find out why, and run it again",
        ));
    }
    Ok(())
}

impl Downtime {
    /// Takes hold of the source, checks it once more, lets its Jobs end, and runs the rules. Of the
    /// application it stops only what begins Jobs, and it pauses the controllers that it has leave to. Also gives what the source has while it still runs.
    pub async fn begin(
        run: &RunContext,
        rules: &Rules,
        volumes: &mut Volumes,
        (recollection, bridges): (&Recollection, &Bridges),
        driver: &mut Driver<'_>,
    ) -> Result<(Self, Inventory)> {
        let RunContext { clusters, planner, reporter, .. } = run;
        let namespaces: Vec<_> = driver.namespaces().cloned().collect();
        warm::check_estimate(run, volumes).await?;
        reporter.commit(RunEvent::Cutover(CutoverEvent::Holding(namespaces.clone()))).await?;
        driver.advance_to(Step::HoldCalls).await?;

        let deadline = Instant::now() + run.config().cutover.job_timeout;
        let (mut downtime, inventory) = loop {
            let reserved = volumes.reserve().await;
            let inventory = planning::read_again(clusters, planner, recollection).await?;
            preflight::before_a_stop(run, &volumes.claims(), &inventory).await?;
            let paused = pausing::pause_gitops(run, &inventory, &namespaces).await?;
            let mut source = Source::new(&run.urgent(), &inventory, &namespaces).await?;
            source.paused = paused;
            if !source.suspend_timers().await? {
                break (Self { run: run.urgent(), source, reserved }, inventory);
            }
            drop(reserved);
            jobs::await_all(run, source.applications(), deadline).await?;
            warm::catch_up(run, volumes).await?;
        };

        if run.spec().cutover {
            planning::note_copies(clusters, planner, &inventory.items, recollection).await;
        }
        downtime.source.paused.extend(pausing::stop_operators(run, &namespaces).await?);
        bridges.divert(run).await?;
        rules.around(async {}).await?.post_rule?;
        die_if_asked("quiesced");
        warm::check_go(run)?;
        let rebuilt = downtime.source.rebuilt.clone();
        reporter.commit(RunEvent::Cutover(CutoverEvent::Stopping { rebuilt })).await?;
        bridges.hold(&downtime.run).await?;
        driver.advance_to(Step::StopSource).await?;
        Ok((downtime, inventory))
    }

    /// Stops the source, and does `work`, which is handed the share for a final pass. It fails at the
    /// downtime limit, and if anything starts the source again.
    pub async fn while_stopped(
        self,
        work: impl AsyncFnOnce(&RunContext, &Share) -> Result<()>,
    ) -> Result<()> {
        let Self { run, source, reserved: (_, share) } = &self;
        let limit = run.downtime_limit();
        let stopped = async {
            source.stop().await?;
            die_if_asked("stopped");
            run.reporter.cutover(CutoverEvent::Entered(CutoverPhase::FinalPass));
            tokio::select! {
                outcome = work(run, share) => outcome?,
                failure = source.revival() => return Err(failure),
            }
            source.confirm_stopped().await
        };
        timeout(limit, stopped).await.map_err(|_| source.overran(limit))?
    }
}
