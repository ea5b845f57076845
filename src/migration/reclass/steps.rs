//! The steps of a reclass, in their order.

use std::rc::Rc;

use futures::future::try_join_all;

use super::{checks, placement};
use crate::api::{Consistency, CutoverPhase, Kind, Object, Reclass};
use crate::migration::admission::Turn;
use crate::migration::context::RunContext;
use crate::migration::copy::{self, Volumes};
use crate::migration::rules::Rules;
use crate::migration::status::{CutoverEvent, RunEvent};
use crate::migration::{cutover, swap};
use crate::plan::{application, pods};
use crate::supervision::{Failure, Result};

/// `asked` names the claims that are yet to move. An earlier attempt may have moved them all.
pub async fn reclass(run: &Rc<RunContext>, asked: &Reclass, rules: &Rules, turn: &mut Turn) -> Result<()> {
    let Some(namespace) = run.planner.namespaces.first() else { return Ok(()) };
    if !asked.claims.is_empty() {
        move_claims(run, namespace, asked, rules, turn).await?;
    }
    run.reporter.tell(RunEvent::VolumesDone);
    turn.give_up();
    await_ready(run, namespace).await
}

async fn move_claims(
    run: &Rc<RunContext>,
    namespace: &str,
    asked: &Reclass,
    rules: &Rules,
    turn: &mut Turn,
) -> Result<()> {
    let RunContext { migration, reporter, .. } = &**run;

    // While the application runs.
    cutover::refuse_another_stop(reporter).await?;
    // An earlier stop that moved only some of the claims counts towards the downtime.
    reporter.cutover(CutoverEvent::SourceStarted { after_a_brief_stop: false });
    reporter.cutover(CutoverEvent::Entered(CutoverPhase::Preparing));
    let claims = copy::read_claims(run).await?;
    let listing = run.workloads(&run.clusters.source()).within(namespace).list_all().await?;
    checks::check(run, namespace, asked, &claims, &listing).await?;
    let mut volumes = Volumes::start(run, &claims);
    volumes.open().await?;
    volumes.create_claims().await?;
    placement::place(run, &claims, &listing).await?;

    // Any failure from here brings it back, once the swap has been finished or undone.
    let downtime = cutover::warm_up_for_a_stop(run, rules, &mut volumes, turn).await?;
    let copy_the_rest = async |_: &RunContext, reserved: &_| {
        volumes.final_pass(reserved).await?;
        check_final(&volumes)?;
        volumes.commit().await
    };
    downtime.while_stopped(copy_the_rest).await?;
    reporter.commit(RunEvent::Cutover(CutoverEvent::Entered(CutoverPhase::Switching))).await?;
    swap::begin(run, asked, claims).await?;
    cutover::roll_back_unless_switched(migration, reporter).await?;

    let moved = reporter.status().await?.reclass().unwrap_or_default().claims;
    asked.claims.iter().find(|claim| !moved.contains_key(*claim)).map_or(Ok(()), |claim| {
        Err(Failure::permanent(format!(
            "claim {claim} was put back on its old volume; `drover describe` says why"
        )))
    })
}

/// A brief stop may leave a claim without a final copy, since its source lives on.
fn check_final(volumes: &Volumes) -> Result<()> {
    for volume in &volumes.all {
        let consistency = volume.reading.as_ref().map(|reading| reading.outcome.consistency);
        if consistency != Some(Consistency::Stopped) || volume.skipped.is_some() {
            let cause = volume.skipped.as_deref().unwrap_or("something else writes to it; stop that");
            return Err(Failure::permanent(format!(
                "{} has no final copy: {cause}",
                volume.claim.item.source
            )));
        }
    }
    Ok(())
}

async fn await_ready(run: &RunContext, namespace: &str) -> Result<()> {
    let mut status = run.reporter.status().await?.reclass().unwrap_or_default();
    // A repeat finds them moved, but must not pass an application that the move has left down.
    let named = run.migration.last_seen().parse::<Reclass>("spec/reclass").unwrap_or_default().claims;
    let claims: Vec<_> = status.claims.keys().cloned().chain(named).collect();
    let (cluster, patience) = (&run.migration.shared.source, run.config().cutover.ready_timeout);
    let workloads = run.workloads(cluster).within(namespace);
    let mut users = workloads.list_all().await?;
    users.retain(|(kind, one)| {
        workloads.runs(kind, one) && claims.iter().any(|claim| pods::uses_claim(one, claim))
    });
    let wait = async |(kind, user): &(Kind, Object)| {
        let is_ready = |live: Option<&Object>| {
            live.is_none_or(|live| application::is_ready(kind, live, workloads.registry()))
        };
        let reference = user.reference(kind);
        if !is_ready(cluster.wait_until(&reference, patience, is_ready).await?.as_ref()) {
            return Err(Failure::permanent(format!(
                "{reference} was not ready after the move, within cutover.ready_timeout; see its pods' events"
            )));
        }
        Ok(format!("{kind}/{}", user.name()))
    };
    status.workloads = try_join_all(users.iter().map(wait)).await?.into_iter().collect();
    if !status.claims.is_empty() {
        run.reporter.tell(RunEvent::Reclass(status));
        run.reporter.cutover(CutoverEvent::DestinationReady);
    }
    Ok(())
}
