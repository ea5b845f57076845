//! What a stop would leave running, or would cut short.

use super::context::Preflight;
use crate::activation::{Workloads, read_mark};
use crate::api::{Check, Finding, Kind, Object, keys};
use crate::cluster::Query;
use crate::handover::{has_a_recorded_stop, has_left_apart};
use crate::plan::application::Application;
use crate::plan::pods;
use crate::supervision::Result;

pub fn check_pods(checks: &Preflight<'_>, listing: &[(Kind, Object)], application: &Application) {
    let is_waited_for = |pod: &Object| {
        let is_its_job = |job: &Object| pod.owners().iter().any(|owner| owner.uid == job.uid());
        !checks.spec.waive_checks.contains(&Check::Jobs)
            && listing.iter().any(|(kind, job)| application.must_wait_for(kind, job) && is_its_job(job))
    };
    for (kind, pod) in listing.iter().filter(|(kind, pod)| kind.is(&Kind::POD) && application.runs_in(pod)) {
        let is_outside = || !application.has(pod) && !pod.is_terminating() && !is_waited_for(pod);
        if let Some(claim) = application.claim_held_by(pod).filter(|_| is_outside()) {
            let problem = format!(
                "it uses claim {claim}, but does not move, so the run would not stop it; stop it, or include it"
            );
            checks.block(Check::Writers, pod.reference(kind), problem);
        } else if application.has(pod) && pod.text("/spec/priorityClassName").starts_with("system-") {
            let problem =
                "the cluster itself needs it, and so may the final pass or a rollback; leave it out";
            checks.block(Check::Writers, pod.reference(kind), problem);
        } else if pods::vanishes_before_it_stops(pod) {
            let problem = "it has no grace period, so it goes from the API before it has stopped, and the cutover \
                           must allow seconds for that; set terminationGracePeriodSeconds";
            checks.report(Finding::warning(Check::Writers, pod.reference(kind), problem));
        }
    }
}

pub fn check_jobs(checks: &Preflight<'_>, listing: &[(Kind, Object)], application: &Application) {
    let problem = if checks.spec.waive_checks.contains(&Check::Jobs) {
        "it is running, and the stop would cut it short; let it end first, if that matters"
    } else {
        "it is running, and the stop would wait for it for up to cutover.job_timeout; let it end first"
    };
    for (kind, job) in listing.iter().filter(|(kind, job)| application.must_wait_for(kind, job)) {
        checks.report(Finding::warning(Check::Jobs, job.reference(kind), problem));
    }
}

/// A workload that has no pod just now may have one after the switch.
pub fn check_writers(
    checks: &Preflight<'_>,
    workloads: &Workloads<'_>,
    listing: &[(Kind, Object)],
    application: &Application,
) {
    for (kind, workload, claim) in workloads.outside_writers(listing, application) {
        if !application.must_wait_for(kind, workload) {
            let problem = format!(
                "it writes to claim {claim}, but does not move, so it would go on doing that; stop it, or include it"
            );
            checks.block(Check::Writers, workload.reference(kind), problem);
        }
    }
}

/// A cutover starts what it brings, and cannot see whether the source of a parked copy runs.
pub async fn check_parked_copies(
    checks: &Preflight<'_>,
    workloads: &Workloads<'_>,
    namespace: &str,
    listing: &[(Kind, Object)],
    application: &Application,
) -> Result<()> {
    let mark = read_mark(&checks.clusters.source(), namespace).await?;
    let is_moving =
        |holder: &Object| checks.inventory.within(namespace).any(|item| item.source_uid == holder.uid());
    let holders = Query::within(&Kind::CONFIG_MAP, namespace).labelled(keys::HELD_POD);
    let holders = checks
        .clusters
        .source()
        .list_as(&holders, |one| is_moving(&one).then_some((Kind::CONFIG_MAP, one)))
        .await?;
    let parked = listing.iter().filter(|(kind, one)| application.has(one) && workloads.can_start(kind, one));
    for (kind, one) in
        parked.chain(&holders).filter(|(_, one)| has_left_apart(&mark, one.annotation(keys::STOPPED_FOR)))
    {
        let problem =
            "it was handed over earlier, and may run there; cut it over from there, or leave it out";
        checks.block(Check::Writers, one.reference(kind), problem);
    }
    let has_never_run = |(kind, copy): &&(Kind, Object)| {
        let is_untouched =
            [keys::STARTED, keys::FENCING_TOKEN].iter().all(|key| copy.annotation(key).is_none());
        keys::is_true(copy.annotation(keys::MIGRATED)) && is_untouched && workloads.can_start(kind, copy)
    };
    let copies = listing.iter().filter(has_never_run).filter(|(_, copy)| application.has(copy));
    for (kind, copy) in copies.filter(|(_, copy)| !has_a_recorded_stop(&mark, copy.annotation(keys::CUTOVER)))
    {
        let problem = "it is a parked copy, and nothing shows that its own source has stopped; cut over from there, \
                       or run `drover activate` here first";
        checks.block(Check::Writers, copy.reference(kind), problem);
    }
    Ok(())
}
