//! Bringing the source back, unless its cutover has switched.

use std::cell::RefCell;

use futures::future::{join_all, try_join_all};

use super::driver::Driver;
use crate::activation::{Afterwards, Report, Workloads, read_mark};
use crate::api::{Active, CutoverPhase, Mark, MigrationSpec};
use crate::handover::{Cutover, Decision, Request, Side};
use crate::migration::context::MigrationContext;
use crate::migration::movers::sweep_source;
use crate::migration::status::{CutoverEvent, Reporter, RunEvent};
use crate::migration::swap;
use crate::supervision::{Failure, Result};

/// Brings the source back if it was left stopped with nothing decided. Gives the decision that stands.
pub async fn roll_back_unless_switched(
    migration: &MigrationContext,
    reporter: &Reporter,
) -> Result<Decision> {
    let spec = migration.last_seen().parse("spec").unwrap_or_default();
    let namespaces = stopped_namespaces(migration, reporter, &spec).await?;
    if namespaces.is_empty() {
        return Ok(Decision::Open);
    }
    let recover = async {
        let mut driver =
            Driver::new(migration, reporter, &spec, recover(migration, &namespaces).await?, &namespaces);
        while driver.advance().await?.is_some() {
            restart_source(migration, reporter, &spec, &driver).await?;
        }
        Ok::<_, Failure>(driver.decision())
    };
    let failure = match recover.await {
        Ok(decision) => return Ok(decision),
        Err(failure) => failure,
    };
    let message = format!("the source may be down, and cannot be brought back yet: {failure}");
    migration.warn("SourceDown", &message).await;
    reporter.commit(RunEvent::Waiting(message)).await?;
    Err(Failure::transient(failure))
}

/// Where to look for what this run has marked. The status can be forged, so it says no more than that.
pub async fn stopped_namespaces(
    migration: &MigrationContext,
    reporter: &Reporter,
    spec: &MigrationSpec,
) -> Result<Vec<String>> {
    let mut namespaces = reporter.status().await?.cutover().namespaces;
    // A status that has been lost must not leave the source down.
    if namespaces.is_empty() && Decision::of(&migration.last_seen()) != Decision::Open {
        let lenient = MigrationSpec { skip_deleted_namespaces: None, ..spec.clone() };
        if let Ok((scope, _)) =
            settled(migration.shared.resolve_scope(&lenient, migration.namespace()).await)?
        {
            namespaces.extend(scope.namespaces);
        }
    }
    namespaces.retain(|namespace| migration.may_touch(namespace));
    Ok(namespaces)
}

/// Fails only where another try might do better.
fn settled<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(failure) if failure.is_transient() => Err(failure),
        outcome => Ok(outcome),
    }
}

async fn recover(migration: &MigrationContext, namespaces: &[String]) -> Result<Cutover> {
    let decision = Decision::of(&migration.read().await?.unwrap_or_else(|| migration.last_seen()));
    let marks =
        if decision == Decision::Open { source_marks(migration, namespaces).await? } else { Vec::new() };
    Cutover::recover(decision, &migration.author(), &marks).map_err(Failure::permanent)
}

async fn source_marks(migration: &MigrationContext, namespaces: &[String]) -> Result<Vec<Mark>> {
    let source = migration.shared.source.briefly();
    try_join_all(namespaces.iter().map(|namespace| read_mark(&source, namespace))).await
}

async fn restart_source(
    migration: &MigrationContext,
    reporter: &Reporter,
    spec: &MigrationSpec,
    driver: &Driver<'_>,
) -> Result<()> {
    migration.creations.close();
    migration.creations.wait().await;
    let has_new_volumes = swap::settle(migration, reporter, spec).await?;
    let source = migration.shared.source.once();
    let workloads = Workloads::discover(&source).await?;
    let restart = async |namespace: &String| {
        let run = driver.record_for(Side::Source, namespace);
        let workloads = workloads.for_cutover(namespace, &migration.uid);
        // Neither waits for the other, or for its failure.
        let (homecoming, is_back) = tokio::join!(workloads.call_services_back(), workloads.roll_back(&run));
        Ok((is_back?.then(|| namespace.clone()), homecoming?))
    };
    let restarted = join_all(driver.namespaces().map(restart)).await;
    let (restarted, homecomings): (Vec<_>, Vec<_>) = restarted.into_iter().collect::<Result<_>>()?;
    let restarted: Vec<_> = restarted.into_iter().flatten().collect();
    if has_new_volumes {
        reporter.cutover(CutoverEvent::Entered(CutoverPhase::Starting));
    } else if !restarted.is_empty() {
        reporter.cutover(CutoverEvent::SourceStarted { after_a_brief_stop: spec.brief_stop });
    }
    // A sender would keep a volume from the pod that is coming back.
    sweep_source(migration, &[]).await?;
    let (patience, source) =
        (migration.shared.config().cutover.downtime_limit, migration.shared.source.briefly());
    let bridges = try_join_all(homecomings.into_iter().map(|one| one.finish(&source, patience)));
    tokio::try_join!(release_claims(migration, &restarted, Afterwards::Started), bridges).map(drop)
}

pub async fn release_claims(
    migration: &MigrationContext,
    namespaces: impl IntoIterator<Item = &String>,
    afterwards: Afterwards,
) -> Result<()> {
    let (source, warnings) = (migration.shared.source.briefly(), RefCell::new(Vec::new()));
    let note = |report| {
        if let Report::Warning(warning) = report {
            warnings.borrow_mut().push(warning);
        }
    };
    let workloads = Workloads::discover(&source).await?.reporting_to(&note);
    let releases = namespaces
        .into_iter()
        .map(async |namespace| workloads.within(namespace).release_claims(afterwards).await);
    let released = join_all(releases).await;
    for warning in warnings.take() {
        migration.warn("ClaimRetained", &warning).await;
    }
    released.into_iter().collect()
}

/// Settles the source of a run that has ended for good, and says where that leaves the application,
/// should the run have failed.
pub async fn describe_end(
    migration: &MigrationContext,
    reporter: &Reporter,
    spec: &MigrationSpec,
    decision: Decision,
    is_cancelled: bool,
) -> Result<Option<String>> {
    const PAST_RETURN: &str = "the source stays stopped, since the destination is now the active side and may have \
        taken writes. To go on, run `drover activate` there. To go back with those writes, cut over from there. To \
        lose them, run `drover deactivate` there, and then `drover activate --force` at the source";
    let (cutover, namespaces) =
        (reporter.status().await?.cutover(), stopped_namespaces(migration, reporter, spec).await?);
    if decision == Decision::Switched {
        // A hold that outlived its run would keep a person from starting the destination.
        let driver = Driver::new(migration, reporter, spec, Cutover::SWITCHED, &namespaces);
        let unfinished = namespaces.iter().filter(|_| cutover.phase != CutoverPhase::Done);
        for handed in
            join_all(unfinished.map(|one| driver.ask_one(Side::Source, Request::HandOver, one))).await
        {
            drop(settled(handed)?);
        }
        if is_cancelled {
            migration.warn("CancelledAfterSwitch", PAST_RETURN).await;
        }
        return Ok(Some(PAST_RETURN.to_owned()));
    }
    if cutover.stops == 0 {
        return Ok((spec.cutover && !spec.dry_run).then(|| "the source was not touched".to_owned()));
    }
    let marks = settled(source_marks(migration, &namespaces).await)?.unwrap_or_default();
    let is_replaced =
        |mark: &&Mark| mark.active == Active::Elsewhere && !mark.is_about_another_part(&spec.selectors);
    Ok(Some(match marks.iter().find(is_replaced) {
        Some(mark) => format!("the source stays stopped, since {}", mark.describe_handover()),
        None => "the source was stopped, and has been started again".to_owned(),
    }))
}
