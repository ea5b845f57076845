//! What is done however a run ends: bring back or release the application, remove the movers, say
//! how it ended, and only then let the Migration go.

use std::time::Duration;

use tracing::info;

use crate::api::{Kind, MigrationSpec, is_final};
use crate::cluster::Cluster;
use crate::handover::Decision;
use crate::migration::context::MigrationContext;
use crate::migration::rules::Rules;
use crate::migration::status::{RehearsalEvent, Reporter, RunEvent, RunStatus};
use crate::migration::{bridging, cutover, movers, reclass, rehearsal};
use crate::supervision::{Cause, Failure, Result};

/// With a destination that does not answer.
const PATIENCE: Duration = Duration::from_secs(15);

pub enum Ending {
    /// The run reached its end, or a failure that no retry could mend.
    Finished(Box<RunStatus>, Option<Failure>),
    /// The run kept failing or was called off, and left only what it had saved.
    GivenUp(Failure),
    Cancelled,
    /// Somebody will carry on later: this daemon's successor, or Stork.
    Suspended,
}

pub async fn finalize(
    migration: &MigrationContext,
    reporter: &Reporter,
    rules: &Rules,
    ending: &Ending,
) -> Result<()> {
    // If somebody has stripped the finalizer, what was last seen still says what to undo.
    let stored = migration.read().await?.unwrap_or_else(|| migration.last_seen());
    let spec: MigrationSpec = stored.parse("spec").unwrap_or_default();
    let (status, failure) = match ending {
        Ending::Finished(status, failure) if !is_final(&stored) => ((**status).clone(), failure.clone()),
        Ending::GivenUp(failure) => (RunStatus::stored(&stored), Some(failure.clone())),
        _ => (RunStatus::stored(&stored), None),
    };
    let (cleanup, mover_namespaces) = (status.rule_cleanup().clone(), status.mover_namespaces().to_vec());
    reporter.load(status);

    if is_final(&stored) {
        if !mover_namespaces.is_empty() {
            sweep_destination(migration, &spec, &mover_namespaces).await?;
            reporter.commit(RunEvent::MoverNamespaces(Vec::new())).await?;
        }
        return migration.set_finalizer(false).await;
    }
    let decision = cutover::roll_back_unless_switched(migration, reporter).await?;
    let rule_failure = match rules.clean_up(&spec, cleanup).await {
        Err(failure) if failure.is_transient() => return Err(failure),
        outcome => outcome.err(),
    };
    if let Some(failure) = &rule_failure {
        migration.warn("PostRuleFailed", &format!("the application may still be held: {failure}")).await;
    }
    if matches!(ending, Ending::Suspended) {
        return Ok(());
    }
    let is_cancelled = matches!(ending, Ending::Cancelled);
    let whereabouts = cutover::describe_end(migration, reporter, &spec, decision, is_cancelled).await?;
    if spec.bridge && !spec.dry_run {
        settle_bridges(migration, reporter, &spec, decision, failure.is_some() || is_cancelled).await?;
    }
    let mut swept = Ok(());
    if !mover_namespaces.is_empty() {
        movers::sweep_source(migration, &[]).await?;
        let meanwhile = failure.as_ref().and(whereabouts.as_ref()).map(|news| format!("; {news}"));
        let what = || format!("its movers to leave the destination{}", meanwhile.unwrap_or_default());
        swept = reporter.waiting_for(what, sweep_destination(migration, &spec, &mover_namespaces)).await;
        if swept.is_ok() {
            reporter.tell(RunEvent::MoverNamespaces(Vec::new()));
        }
    }
    let leftover =
        if spec.rehearsal.is_some() { clear_rehearsal(migration, reporter, &spec).await? } else { None };
    reclass::take_stock(migration, reporter, &spec).await?;
    if is_cancelled {
        info!("cancelled");
    } else {
        keep_report(migration, reporter).await?;
        // A dead destination delays its own clean-up, but not the final status.
        let mut causes: Vec<_> =
            failure.iter().chain(&rule_failure).chain(&leftover).map(Failure::to_string).collect();
        // Say first where the application is, so that a long cause cannot crowd it out of the status.
        let is_outdated = failure.as_ref().and_then(Failure::cause) == Some(Cause::SourceRestarted);
        if let Some((first, whereabouts)) = causes.first_mut().zip(whereabouts.filter(|_| !is_outdated)) {
            *first = format!("{whereabouts}. The cause: {first}");
        }
        reporter.commit(RunEvent::Ended((!causes.is_empty()).then(|| causes.join("; then ")))).await?;
    }
    swept?;
    migration.set_finalizer(false).await
}

/// What cannot be done on the destination is left for a person, since calls do not wait for it.
async fn settle_bridges(
    migration: &MigrationContext,
    reporter: &Reporter,
    spec: &MigrationSpec,
    decision: Decision,
    has_failed: bool,
) -> Result<()> {
    if decision != Decision::Switched {
        bridging::abandon(migration, spec, None).await?;
    } else if !has_failed {
        return Ok(());
    }
    let settle = async {
        let destination = reconnect(migration, spec)
            .await?
            .ok_or(Failure::permanent("no credentials lead there any more"))?;
        let destination = destination.impatient(PATIENCE);
        match decision {
            Decision::Switched => cutover::let_calls_go(migration, reporter, spec, &destination).await,
            _ => bridging::abandon(migration, spec, Some(&destination)).await,
        }
    };
    match settle.await {
        // Calls would be held for good.
        Err(failure) if failure.is_transient() && decision == Decision::Switched => return Err(failure),
        Err(failure) => {
            let message = format!(
                "its bridges could not be settled on the destination: {failure}; see `drover get bridges -A` on both sides"
            );
            migration.warn("BridgesLeft", &message).await;
        }
        Ok(()) => {}
    }
    Ok(())
}

/// Gives what keeps the copy from going, if no further try would help.
async fn clear_rehearsal(
    migration: &MigrationContext,
    reporter: &Reporter,
    spec: &MigrationSpec,
) -> Result<Option<Failure>> {
    if reporter.status().await?.rehearsal_namespaces().is_empty() {
        return Ok(None);
    }
    let clear = async {
        let gone = || Failure::permanent("no credentials lead to the destination any more");
        rehearsal::clear(migration, &reconnect(migration, spec).await?.ok_or_else(gone)?.briefly()).await
    };
    match reporter.waiting_for(|| "the copy to be removed".to_owned(), clear).await {
        Err(failure) if failure.is_transient() && !migration.is_local() => Err(failure),
        Err(failure) => {
            let failure = failure.about("its copy may be left");
            migration.warn("RehearsalLeft", &failure.to_string()).await;
            Ok(Some(failure))
        }
        Ok(()) => {
            reporter.tell(RunEvent::Rehearsal(RehearsalEvent::Removed));
            Ok(None)
        }
    }
}

/// A run does not fail for want of room for its report.
async fn keep_report(migration: &MigrationContext, reporter: &Reporter) -> Result<()> {
    let Some(report) = reporter.status().await?.overflow() else { return Ok(()) };
    match report.store(&migration.shared.source, &migration.store.holder, &migration.uid).await {
        Ok(pages) => reporter.tell(RunEvent::Reported(pages)),
        Err(failure) => {
            migration.warn("ReportLost", &format!("only the status lists the objects: {failure}")).await
        }
    }
    Ok(())
}

/// Keeps failing for as long as the pair exists and the movers cannot be reached.
async fn sweep_destination(
    migration: &MigrationContext,
    spec: &MigrationSpec,
    namespaces: &[String],
) -> Result<()> {
    if spec.reclass.is_some() {
        return movers::sweep_source(migration, &[]).await;
    }
    let abandon = async |why: &str| {
        let message =
            format!("movers may be left in {} on the destination, since {why}", namespaces.join(", "));
        migration.warn("MoversLeft", &message).await;
        Ok(())
    };
    let Some(destination) = reconnect(migration, spec).await? else {
        return abandon("no credentials lead there any more").await;
    };
    match movers::sweep_destination(migration, &destination.briefly(), namespaces, &[]).await {
        // A person is waiting, and the next run sweeps too.
        Err(failure) if migration.shared.local.is_some() => abandon(&failure.to_string()).await,
        swept => swept.map_err(|failure| {
            failure.reword(|cause| {
                format!("movers are left on the destination; delete the pair to abandon them: {cause}")
            })
        }),
    }
}

async fn reconnect(migration: &MigrationContext, spec: &MigrationSpec) -> Result<Option<Cluster>> {
    let shared = &migration.shared;
    if let Some(local) = &shared.local {
        return Ok(local.destination.clone().map(|destination| destination.cluster));
    }
    let reference = Kind::CLUSTER_PAIR.at(migration.namespace(), &spec.cluster_pair);
    let Some(pair) = shared.source.once().get(&reference).await? else { return Ok(None) };
    match shared.pairing.connect(&pair, Duration::ZERO).await {
        Ok(connection) => Ok(Some(connection.cluster)),
        Err(failure) if failure.is_transient() => Err(failure),
        Err(_) => Ok(None),
    }
}
