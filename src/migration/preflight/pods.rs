//! A workload is accepted even if its pods will not be, so they are tried apart.

use std::collections::BTreeMap;

use super::context::Preflight;
use crate::api::{Check, Finding, Kind, Object};
use crate::plan::{Item, hindrances, pods};
use crate::supervision::{Cause, Result, try_each};

pub fn check_unmoved_data(checks: &Preflight<'_>) {
    for (item, workload) in checks.workloads() {
        if let Some(finding) = hindrances::unmoved_data(&item.source, &workload, checks.spec) {
            checks.report(finding);
        }
    }
}

/// A CronJob's copy learns through its status which slot the source ran last.
pub async fn check_slots(checks: &Preflight<'_>) -> Result<()> {
    let timers = checks.inventory.items.iter().filter(|item| item.target.kind.is(&Kind::CRON_JOB));
    let first_of_each: BTreeMap<_, _> = timers.map(|item| (item.target.namespace(), item)).collect();
    for (namespace, item) in first_of_each.into_iter().filter(|_| checks.spec.cutover) {
        if !checks
            .destination_of(&item.target)
            .may("patch", "batch", "cronjobs/status", Some(namespace))
            .await?
        {
            let problem = "the pair may not patch cronjobs/status, so its last slot could run on both sides; make the \
                           pair again with `drover pair`, as an administrator";
            checks.block(Check::Rights, &item.source, problem);
        }
    }
    Ok(())
}

/// A Deployment that is created paused gets no ReplicaSet, and so no pod.
pub async fn check_rollouts(checks: &Preflight<'_>) -> Result<()> {
    let is_paused = |(item, workload): &(&Item, Object)| hindrances::is_paused(&item.source.kind, workload);
    for (item, _) in checks.workloads().filter(is_paused) {
        let copy = checks.destination_of(&item.target).get_if_allowed(&item.target).await?;
        if copy.is_none_or(|copy| copy.annotation("deployment.kubernetes.io/revision").is_none()) {
            checks.report(Finding::new(
                checks.if_started(),
                Check::Rollout,
                &item.source,
                hindrances::PAUSED,
            ));
        }
    }
    Ok(())
}

pub async fn dry_run_pods(checks: &Preflight<'_>) -> Result<()> {
    let samples = checks.workloads().filter_map(|(item, workload)| Some((item, pods::sample(&workload, 0)?)));
    try_each(samples, checks.clusters.parallelism(), |(item, pod)| dry_run_pod(checks, item, pod)).await
}

async fn dry_run_pod(checks: &Preflight<'_>, item: &Item, mut pod: Object) -> Result<()> {
    pod.set("/metadata/namespace", checks.namespace_to_try(item.target.namespace()));
    // Classes have a check of their own, and may be yet to arrive.
    for field in ["priorityClassName", "priority", "preemptionPolicy", "runtimeClassName", "overhead"] {
        pod.remove(&format!("/spec/{field}"));
    }
    loop {
        let Err(error) = checks.destination_of(&item.target).dry_run_creation(&Kind::POD, &pod).await else {
            return Ok(());
        };
        // The pod's ServiceAccount may be yet to arrive too.
        let lacks_account = error.refusal() == Some(Cause::AccountMissing);
        let had_one =
            ["serviceAccountName", "serviceAccount"].map(|field| pod.remove(&format!("/spec/{field}")));
        match (lacks_account, had_one) {
            (false, _) => return checks.refused(item, "its pods", error),
            (true, [None, None]) => {
                let problem =
                    "its pods could not be tried, since the namespace has no account yet; plan again";
                checks.report(Finding::unchecked(Check::Admission, &item.source, problem));
                return Ok(());
            }
            (true, _) => {}
        }
    }
}
