//! What is done however a run ends: bring back or release the application, remove the movers, say
//! how it ended, and only then let the Migration go.

use std::time::Duration;

use tracing::info;

use super::actor::Reporter;
use super::ledger::{Fact, Ledger};
use super::lifecycle::{Ending, Subject, is_final};
use super::{cutover, rules, volume};
use crate::api::{Kind, MigrationSpec};
use crate::cluster::Cluster;
use crate::supervision::Failure;

pub async fn conclude(subject: &Subject, reporter: &Reporter, ending: &Ending) -> Result<(), Failure> {
    // If somebody has stripped the finalizer, what was last seen still says what to undo.
    let migration = subject.read().await?.unwrap_or_else(|| subject.last_seen());
    let spec: MigrationSpec = migration.parse("spec").unwrap_or_default();
    let (ledger, failure) = match ending {
        Ending::Finished(ledger, failure) if !is_final(&migration) => ((**ledger).clone(), failure.clone()),
        Ending::GivenUp(failure) => (Ledger::stored(&migration), Some(failure.clone())),
        _ => (Ledger::stored(&migration), None),
    };
    let (debts, mover_namespaces) = (ledger.debts().clone(), ledger.mover_namespaces().to_vec());
    reporter.open(ledger);

    if is_final(&migration) {
        if !mover_namespaces.is_empty() {
            sweep_destination(subject, &spec, &mover_namespaces).await?;
            reporter.commit(Fact::MoverNamespaces(Vec::new())).await?;
        }
        return subject.set_finalizer(false).await;
    }
    let aftermath = cutover::aftermath(subject, reporter, &spec, ending).await?;
    let unsettled = match rules::settle(subject, reporter, &spec, debts).await {
        Err(failure) if failure.is_transient() => return Err(failure),
        outcome => outcome.err(),
    };
    if let Some(failure) = &unsettled {
        subject.warn("PostRuleFailed", &format!("the application may still be held: {failure}")).await;
    }
    if matches!(ending, Ending::Suspended) {
        return Ok(());
    }
    let mut swept = Ok(());
    if !mover_namespaces.is_empty() {
        volume::sweep_source(subject).await?;
        let meanwhile = failure.as_ref().and(aftermath.as_ref()).map(|news| format!("; {news}"));
        let what = || format!("its movers to leave the destination{}", meanwhile.unwrap_or_default());
        swept = reporter.waiting_for(what, sweep_destination(subject, &spec, &mover_namespaces)).await;
        if swept.is_ok() {
            reporter.tell(Fact::MoverNamespaces(Vec::new()));
        }
    }
    if matches!(ending, Ending::Cancelled) {
        info!("cancelled");
    } else {
        keep_report(subject, reporter).await?;
        // A dead destination delays the clean-up there, but not the news.
        let mut causes: Vec<_> = failure.iter().chain(&unsettled).map(Failure::to_string).collect();
        // In front, so that no long cause can crowd it out of the status.
        if let Some((first, aftermath)) =
            causes.first_mut().filter(|first| !first.ends_with(cutover::STARTED_AGAIN)).zip(aftermath)
        {
            *first = format!("{aftermath}. The cause: {first}");
        }
        reporter.commit(Fact::Ended((!causes.is_empty()).then(|| causes.join("; then ")))).await?;
    }
    swept?;
    subject.set_finalizer(false).await
}

/// A run does not fail for want of room for its report.
async fn keep_report(subject: &Subject, reporter: &Reporter) -> Result<(), Failure> {
    let Some(report) = reporter.consult(Ledger::clone).await?.overflow() else { return Ok(()) };
    match report.store(&subject.shared.source, &subject.store.holder, &subject.uid).await {
        Ok(pages) => reporter.tell(Fact::Reported(pages)),
        Err(failure) => {
            subject.warn("ReportLost", &format!("only the status lists the objects: {failure}")).await
        }
    }
    Ok(())
}

/// Keeps failing for as long as the pair exists and the movers cannot be reached.
async fn sweep_destination(
    subject: &Subject,
    spec: &MigrationSpec,
    namespaces: &[String],
) -> Result<(), Failure> {
    let abandon = async |why: &str| {
        let message =
            format!("movers may be left in {} on the destination, since {why}", namespaces.join(", "));
        subject.warn("MoversLeft", &message).await;
        Ok(())
    };
    let Some(destination) = reconnect(subject, spec).await? else {
        return abandon("no credentials lead there any more").await;
    };
    match volume::sweep_destination(subject, &destination.briefly(), namespaces).await {
        // A person is waiting, and the next run sweeps too.
        Err(failure) if subject.shared.local.is_some() => abandon(&failure.to_string()).await,
        swept => swept.map_err(|failure| {
            failure.reword(|cause| {
                format!("movers are left on the destination; delete the pair to abandon them: {cause}")
            })
        }),
    }
}

async fn reconnect(subject: &Subject, spec: &MigrationSpec) -> Result<Option<Cluster>, Failure> {
    let shared = &subject.shared;
    if let Some(local) = &shared.local {
        return Ok(local.destination.clone().map(|destination| destination.cluster));
    }
    let reference = Kind::CLUSTER_PAIR.at(subject.namespace(), &spec.cluster_pair);
    let Some(pair) = shared.source.once().get(&reference).await? else { return Ok(None) };
    match shared.pairing.connect(&pair, Duration::ZERO).await {
        Ok(connection) => Ok(Some(connection.cluster)),
        Err(failure) if failure.is_transient() => Err(failure),
        Err(_) => Ok(None),
    }
}
