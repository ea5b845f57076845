//! Pausing what would start the source again, where the spec gives leave. A rollback resumes it.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use crate::api::{Kind, Object, ObjectRef, keys};
use crate::cluster::{Cluster, Query};
use crate::migration::context::RunContext;
use crate::migration::rivals::{self, Controller};
use crate::migration::status::CutoverEvent;
use crate::plan::handoff::Destination;
use crate::plan::{Inventory, gitops, select, selectors};
use crate::supervision::{Failure, Result, spawn};

/// From the top down, so that none undoes the pause of the next. Returns once none is in the middle of a sync, with
/// those that must stay paused. Without leave, those are the ones that the user has paused.
pub async fn pause_gitops(
    run: &RunContext,
    inventory: &Inventory,
    stopping: &[String],
) -> Result<Vec<ObjectRef>> {
    let controllers = rivals::find_gitops(run, inventory).await?.controllers;
    let was_paused = |one: &Controller| gitops::is_paused(&one.reference.kind, &one.resource);
    if !run.spec().pause_git_ops {
        let all = controllers.into_iter().filter(|one| one.workload.is_some() && was_paused(one));
        return Ok(all.map(|one| one.reference).collect());
    }
    let (source, mut handoffs, mut all) = (run.clusters.source(), Vec::new(), Vec::new());
    let context = run.migration.last_seen().annotation(keys::DESTINATION_CONTEXT).map(str::to_owned);
    let destination = Destination {
        server: run.clusters.remote.cluster.server().trim_end_matches('/'),
        context: context.as_deref(),
        spec: run.spec(),
    };
    for controller @ Controller { reference, role, .. } in controllers.iter().rev() {
        let namespaces: BTreeSet<_> =
            stopping.iter().filter(|name| role.namespaces.contains(*name)).cloned().collect();
        // The checks have refused one that is out of reach, unless they were waived.
        if !run.migration.may_reach(reference.namespace()) {
            continue;
        }
        let Some(paused) = pause(run, reference, &namespaces).await? else { continue };
        // Flux leaves the conditions of a suspended resource as they were.
        let is_at_work = |live: &Object| {
            gitops::is_syncing(live) || gitops::is_reconciling(live) && !was_paused(controller)
        };
        let is_idle = |live: Option<&Object>| !live.is_some_and(is_at_work);
        let idle = source.wait_until(reference, run.config().cutover.job_timeout, is_idle);
        if !is_idle(run.reporter.waiting_for(|| format!("{reference} to end its sync"), idle).await?.as_ref())
        {
            return Err(Failure::permanent(format!(
                "{reference} was still syncing after cutover.job_timeout, and could start the source again; end that sync"
            )));
        }
        handoffs.push(destination.handoff(&reference.kind, &paused, role));
        all.push(reference.clone());
    }
    handoffs.reverse();
    if run.spec().cutover {
        run.reporter.cutover(CutoverEvent::Paused(handoffs));
    }
    Ok(all)
}

/// Gives them, once their pods have gone.
pub async fn stop_operators(run: &RunContext, namespaces: &[String]) -> Result<Vec<ObjectRef>> {
    let (source, mut all) = (run.clusters.source(), Vec::new());
    for (kind, operator) in rivals::find_operators(run).await? {
        let reference = operator.reference(&kind);
        pause(run, &reference, &namespaces.iter().cloned().collect()).await?;
        let runs = |pod: &Object| {
            selectors::selects(operator.at("/spec/selector"), pod.at("/metadata/labels"))
                && !select::is_finished(&Kind::POD, pod)
        };
        let (pods, patience) = (Query::within(&Kind::POD, reference.namespace()), run.downtime_limit());
        if source.wait_until_all(&pods, patience, |pods| !pods.iter().any(runs)).await?.iter().any(runs) {
            return Err(Failure::permanent(format!(
                "the operator, {reference}, did not stop; pause whatever keeps it running"
            )));
        }
        all.push(reference);
    }
    Ok(all)
}

/// One that has been resumed may not have acted yet, and would after the switch.
pub async fn confirm(source: &Cluster, paused: &[ObjectRef]) -> Result<()> {
    let confirm = async |controller: &ObjectRef| {
        let is_active =
            |live: Object| !gitops::is_paused(&controller.kind, &live) || gitops::is_syncing(&live);
        if source.get(controller).await?.is_some_and(is_active) {
            return Err(Failure::permanent(format!(
                "{controller} was resumed in mid-cutover, and would start the source again; pause whatever resumes it, and run again"
            )));
        }
        Ok(())
    };
    try_join_all(paused.iter().map(confirm)).await.map(drop)
}

/// Carries on if the run is cancelled, so that resuming it cannot overtake this.
async fn pause(
    run: &RunContext,
    controller: &ObjectRef,
    namespaces: &BTreeSet<String>,
) -> Result<Option<Object>> {
    let (own, controller, namespaces) = (run.clone(), controller.clone(), namespaces.clone());
    let work = async move {
        let (source, mut paused) = (own.clusters.source().briefly(), None);
        for namespace in &namespaces {
            paused =
                own.workloads(&source).for_cutover(namespace, &own.migration.uid).pause(&controller).await?;
        }
        Ok(paused)
    };
    spawn(run.migration.creations.track_future(work)).await.map_err(Failure::transient)?
}
