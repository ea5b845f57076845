//! The time for which a source is stopped, by a cutover or a brief stop.

use std::collections::BTreeSet;

use tokio::time::timeout;

use super::decision::Decision;
use super::source::Source;
use crate::api::CutoverPhase;
use crate::migration::admission::refuse_a_stale_source;
use crate::migration::context::RunContext;
use crate::migration::copy::Volumes;
use crate::migration::rules::Rules;
use crate::migration::status::{CutoverEvent, Reporter, RunEvent};
use crate::migration::{planning, preflight};
use crate::plan::Inventory;
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Failure, Lock, Permit, Result, Share};

/// An interrupted cutover is tried once more. Beyond that, each try would only be more downtime.
const MOST_STOPS: u32 = 2;

pub struct Downtime<'a> {
    /// Its requests go ahead of other runs'.
    pub run: RunContext,
    pub source: Source,
    /// Of two cutovers of one application, the second must find the first's mark.
    _lock: Lock<'a, String>,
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

impl<'a> Downtime<'a> {
    /// Checks the source once more, runs the rules, and records what will have to be undone. It stops
    /// nothing yet. Also gives what the source has while it still runs.
    pub async fn begin(
        run: &'a RunContext,
        rules: &Rules,
        volumes: &Volumes,
        namespaces: &BTreeSet<String>,
    ) -> Result<(Self, Inventory)> {
        let RunContext { migration, clusters, planner, reporter } = run;
        let _lock = migration.shared.stops.take(namespaces.iter().cloned().collect()).await;
        let reserved = volumes.reserve().await;
        let inventory = planning::read_with_needs(clusters, planner).await?;
        refuse_a_stale_source(clusters, planner).await?;
        preflight::before_a_stop(run, &volumes.claims(), &inventory).await?;
        let run = run.urgent();
        let source = Source::new(&run, &inventory, namespaces).await?;

        rules.around(async {}).await?.post_rule?;
        die_if_asked("quiesced");
        reporter
            .commit(RunEvent::Cutover(CutoverEvent::Stopping(namespaces.iter().cloned().collect())))
            .await?;
        Decision::Stopping.take(migration).await?;
        Ok((Self { run, source, _lock, reserved }, inventory))
    }

    /// Stops the source, and does `work`, which is handed the share for a final pass. It fails at the
    /// downtime limit, and if anything starts the source again.
    pub async fn while_stopped(
        &mut self,
        work: impl AsyncFnOnce(&RunContext, &Share) -> Result<()>,
    ) -> Result<()> {
        let Self { run, source, reserved: (permit, share), .. } = self;
        let limit =
            run.spec().cutover_options.downtime_limit().unwrap_or(run.config().cutover.downtime_limit);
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
        timeout(limit, stopped).await.map_err(|_| source.overran(limit))??;
        *permit = None;
        Ok(())
    }
}
