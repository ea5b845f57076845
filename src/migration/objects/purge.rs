//! A plan's deletions. Each object is judged once more, since it may have been started meanwhile.

use futures::{StreamExt, stream};
use tracing::info;

use crate::api::{Kind, keys};
use crate::cluster::Dependents;
use crate::migration::context::Clusters;
use crate::migration::planning::judge_orphan;
use crate::migration::status::{Outcome, Reporter, RunEvent};
use crate::plan::{Deletion, Inventory, Planner, Purge, RunPlan, pods};
use crate::supervision::{Result, try_each};

pub async fn withdraw(clusters: &Clusters, planner: &Planner, withdrawals: &[Deletion]) -> Result<()> {
    let withdraw = async |Deletion { source, target, .. }: &Deletion| {
        let destination = clusters.destination_of(target);
        if let Some(live) =
            destination.get(target).await?.filter(|live| planner.is_waiting_copy(source, live))
        {
            destination.delete(&target.kind, &live, Dependents::Delete).await?;
            info!(object = %target, "withdrawn, since it has finished at the source");
        }
        Ok(())
    };
    try_each(withdrawals, clusters.parallelism(), withdraw).await
}

pub async fn purge(clusters: &Clusters, planner: &Planner, reporter: &Reporter, plan: &RunPlan) {
    let purge = async |orphan: &Deletion| {
        let source = orphan.source.clone();
        match purge_one(clusters, planner, &plan.inventory, orphan).await {
            Ok(Purge::Leave) => {}
            Ok(Purge::Delete) => reporter.tell(RunEvent::Object(source, Outcome::Purged)),
            Ok(Purge::Spare(reason) | Purge::SpareAndMark(reason)) => {
                reporter.unplanned(source, Outcome::Skipped(format!("not purged: {reason}")))
            }
            Err(failure) => reporter.unplanned(source, Outcome::Failed(format!("not purged: {failure}"))),
        }
    };
    let is_a_claim = |orphan: &Deletion| orphan.target.kind.is(&Kind::CLAIM);
    for orphans in plan.purges.chunk_by(|one, next| is_a_claim(one) == is_a_claim(next)) {
        stream::iter(orphans).for_each_concurrent(clusters.parallelism(), purge).await;
    }
}

async fn purge_one(
    clusters: &Clusters,
    planner: &Planner,
    inventory: &Inventory,
    orphan: &Deletion,
) -> Result<Purge> {
    let (Deletion { source, target, uid, .. }, mut verdict) = (orphan, orphan.verdict.clone());
    let (destination, namespace) = (clusters.destination_of(target), source.namespace());
    if verdict == Purge::Delete
        && let Some(live) = destination.get(target).await?
    {
        if live.uid() != uid {
            return Ok(Purge::Leave);
        }
        verdict = planner.purge(&target.kind, &live, namespace, &inventory.presence[namespace]);
        verdict = judge_orphan(clusters, planner, target, verdict).await?;
        if verdict == Purge::Delete {
            // Its dependents are judged one by one. They may include claims that the source still has.
            let dependents =
                if pods::owns_only_pods(&target.kind) { Dependents::Delete } else { Dependents::Keep };
            destination.delete(&target.kind, &live, dependents).await?;
            info!(object = %target, "purged");
        }
    }
    if matches!(verdict, Purge::SpareAndMark(_)) {
        destination.annotate(target, keys::STARTED, Some("true")).await?;
    }
    Ok(verdict)
}
