//! A brief stop: a cutover's final pass, after which the source is brought back instead.

use std::collections::BTreeSet;

use super::downtime::{Downtime, refuse_another_stop};
use super::driver::Driver;
use super::rollback::roll_back_unless_switched;
use super::warm;
use crate::handover::Cutover;
use crate::migration::admission::Turn;
use crate::migration::bridging::Bridges;
use crate::migration::context::RunContext;
use crate::migration::copy::Volumes;
use crate::migration::planning::Recollection;
use crate::migration::rules::Rules;
use crate::migration::{planning, preflight};
use crate::supervision::Result;

/// Copies the volumes. If it fails while the source is stopped, the run's end brings that back.
pub async fn copy_with_a_brief_stop(
    run: &RunContext,
    rules: &Rules,
    volumes: &mut Volumes,
    turn: &mut Turn,
) -> Result<()> {
    let (RunContext { migration, planner, clusters, reporter }, claims) = (run, volumes.claims());
    refuse_another_stop(reporter).await?;
    preflight::before_a_stop(run, &claims, &planning::read_with_needs(clusters, planner).await?).await?;
    volumes.adopt_originals().await?;
    volumes.prepare().await?;
    let downtime = warm_up_for_a_stop(run, rules, volumes, turn).await?;
    downtime.while_stopped(async |_, reserved| volumes.final_pass(reserved).await).await?;

    // What is staged is applied while the application starts.
    let (returned, committed) =
        tokio::join!(roll_back_unless_switched(migration, reporter), volumes.commit());
    returned.and(committed)?;
    volumes.remove_movers().await
}

/// Copies while the source runs, waits for the go, and takes hold of the namespaces that have claims.
pub async fn warm_up_for_a_stop(
    run: &RunContext,
    rules: &Rules,
    volumes: &mut Volumes,
    turn: &mut Turn,
) -> Result<Downtime> {
    let (RunContext { migration, clusters, reporter, .. }, claims) = (run, volumes.claims());
    warm::warm_up(run, volumes).await?;
    while warm::await_go(run, volumes, turn).await? {
        warm::catch_up_for_the_stop(run, volumes).await?;
    }

    let namespaces: BTreeSet<_> =
        claims.iter().filter_map(|claim| claim.item.source.namespace.clone()).collect();
    let driver = Driver::new(migration, reporter, run.spec(), Cutover::FRESH, &namespaces);
    let (downtime, _) = Downtime::begin(
        run,
        rules,
        volumes,
        (&Recollection::default(), &Bridges::default()),
        &mut driver.toward(&clusters.remote.cluster),
    )
    .await?;
    Ok(downtime)
}
