//! Whether the source can be stopped, and brought back.

use std::time::Duration;

use futures::future::try_join_all;

use super::context::{Preflight, check_for};
use super::operators::check_operators;
use super::writers::{check_jobs, check_parked_copies, check_pods, check_writers};
use crate::activation::Workloads;
use crate::api::{Check, Finding, Kind, Object};
use crate::cluster::Persist;
use crate::plan::application::Application;
use crate::plan::hindrances::is_rolling_out;
use crate::plan::needs::guards_a_restart;
use crate::plan::pods;
use crate::supervision::Result;

/// For a rollout that is going well to end.
const ROLLOUT: Duration = Duration::from_secs(30);

pub async fn check_source(checks: &Preflight<'_>) -> Result<()> {
    let (source, run) = (checks.clusters.source(), checks.run);
    let workloads = run.workloads(&source);
    for namespace in &run.planner.namespaces {
        let workloads = workloads.for_cutover(namespace, &run.migration.uid);
        let (listing, drovers) = workloads.list_all_but_drover().await?;
        let application =
            Application::new(checks.inventory.within(namespace), &listing, &run.planner.registry);
        check_operators(checks, namespace, &listing, &application).await?;
        if run.spec().stops_the_source() {
            for item in checks.inventory.within(namespace).filter(|item| drovers.contains(&item.source_uid)) {
                let problem =
                    "this run's own process is in it, and must outlast the stop; annotate it skip-resource";
                checks.block(Check::Writers, &item.source, problem);
            }
            check_pods(checks, &listing, &application);
            check_jobs(checks, &listing, &application);
            if run.spec().cutover {
                check_writers(checks, &workloads, &listing, &application);
                check_parked_copies(checks, &workloads, namespace, &listing, &application).await?;
            }
            check_webhooks(checks, &listing, &application);
            let dry_run = |(kind, workload): &(Kind, Object)| {
                dry_run_stop(checks, &workloads, kind.clone(), workload.clone())
            };
            let running = workloads.running(&listing, &application);
            try_join_all(running.iter().map(|(kind, one)| check_rollout(checks, kind, one))).await?;
            dry_run_safeguard(checks, &workloads, namespace, &running).await?;
            try_join_all(running.into_iter().map(dry_run)).await?;
        }
    }
    Ok(())
}

/// A stop would finish a rollout that is held or stuck: upgrade a database, say, or end the only pods that work.
async fn check_rollout(checks: &Preflight<'_>, kind: &Kind, workload: &Object) -> Result<()> {
    let is_settled =
        |live: Option<&Object>| live.is_none_or(|live| !is_rolling_out(kind, live, checks.run.spec()));
    if is_settled(Some(workload)) {
        return Ok(());
    }
    let (reference, is_waived) =
        (workload.reference(kind), checks.spec.waive_checks.contains(&Check::Rollout));
    if checks.spec.dry_run
        || is_waived
        || !is_settled(checks.clusters.source().wait_until(&reference, ROLLOUT, is_settled).await?.as_ref())
    {
        let problem = "some of its pods are of an earlier template, and would come back with the latest; finish its \
                       rollout, or undo that";
        checks.block(Check::Rollout, reference, problem);
    }
    Ok(())
}

/// Checks the webhooks that are served from the namespace, and so may lose their backend.
fn check_webhooks(checks: &Preflight<'_>, listing: &[(Kind, Object)], application: &Application) {
    for (kind, webhook) in listing.iter().filter(|(kind, _)| kind.is_webhook()) {
        if application.has(webhook) {
            let problem = "it is switched off at the source with its backend, and stays so; serve it from elsewhere, if the source still needs it";
            checks.report(Finding::warning(Check::Admission, webhook.reference(kind), problem));
        } else if webhook.items("/webhooks").iter().any(guards_a_restart) {
            let problem = "once its backend had stopped, it could refuse the writes that bring the source back; cut over from \
                           the admin namespace, or have it ignore failures";
            checks.block(Check::Admission, webhook.reference(kind), problem);
        }
    }
}

async fn dry_run_safeguard(
    checks: &Preflight<'_>,
    workloads: &Workloads<'_>,
    namespace: &str,
    running: &[&(Kind, Object)],
) -> Result<()> {
    match workloads.safeguard(running, Persist::DryRun).await {
        Ok(claims) => {
            let is_used = |claim: &Object| running.iter().any(|(_, one)| pods::uses_claim(one, claim.name()));
            for claim in claims.iter().filter(|claim| claim.is_terminating() && is_used(claim)) {
                let problem = "it has been deleted, and only its pod keeps it, so a stop would end it; make its volume \
                               Retain, and create the claim again";
                checks.block(Check::Volume, claim.reference(&Kind::CLAIM), problem);
            }
        }
        Err(failure) if failure.is_transient() => return Err(failure),
        Err(failure) => checks.block(check_for(failure.cause()), Kind::NAMESPACE.named(namespace), failure),
    }
    Ok(())
}

async fn dry_run_stop(
    checks: &Preflight<'_>,
    workloads: &Workloads<'_>,
    kind: Kind,
    workload: Object,
) -> Result<()> {
    let tried = if kind.is(&Kind::POD) { Ok(()) } else { workloads.dry_run_stop(&kind, &workload).await };
    if let Err(failure) = tried {
        let check = check_for(failure.cause());
        let remedy =
            if check == Check::Rights { "let the daemon update it" } else { "exempt Drover's parking" };
        let problem = format!("it could not be stopped: {failure}; {remedy}");
        checks.block(check, workload.reference(&kind), problem);
    }
    Ok(())
}
