//! A plan's deletions. Each object is judged once more, since it may have been started meanwhile.

use futures::future::OptionFuture;
use futures::{StreamExt, stream};
use tracing::info;

use crate::api::{CopyState, Kind, Object, keys};
use crate::cluster::{Cluster, Dependents, Query};
use crate::migration::claim::Claim;
use crate::migration::context::{Clusters, RunContext};
use crate::migration::movers::{Movers, control};
use crate::migration::planning::judge_orphan;
use crate::migration::status::{Outcome, RunEvent};
use crate::mover::Contents;
use crate::plan::{ClaimUsage, Deletion, Item, Planner, Purge, RunPlan, pods};
use crate::supervision::{Result, try_each};

const RETIRED: &str =
    "gone from the source, so no failover starts its copy, and no failback takes that along";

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

pub async fn purge(run: &RunContext, plan: &RunPlan) {
    let RunContext { clusters, reporter, .. } = run;
    let purge = async |orphan: &Deletion| {
        let source = orphan.source.clone();
        match purge_one(run, plan, orphan).await {
            Ok(Purge::Leave) => {}
            Ok(Purge::Delete) => reporter.tell(RunEvent::Object(source, Outcome::Purged)),
            Ok(Purge::Retire) => reporter.unplanned(source, Outcome::Skipped(RETIRED.to_owned())),
            Ok(Purge::Spare(reason) | Purge::SpareAndMark(reason)) => {
                reporter.unplanned(source, Outcome::Skipped(format!("not purged: {reason}")))
            }
            Err(failure) => reporter.unplanned(source, Outcome::Failed(format!("not purged: {failure}"))),
        }
    };
    let (claims, others): (Vec<_>, Vec<_>) =
        plan.purges.iter().partition(|orphan| orphan.target.kind.is(&Kind::CLAIM));
    stream::iter(claims).for_each_concurrent(run.config().limits.volumes, purge).await;
    stream::iter(others).for_each_concurrent(clusters.parallelism(), purge).await;
}

async fn purge_one(run: &RunContext, plan: &RunPlan, orphan: &Deletion) -> Result<Purge> {
    let RunContext { clusters, planner, .. } = run;
    let (Deletion { source, target, uid, .. }, mut verdict) = (orphan, orphan.verdict.clone());
    let (destination, namespace) = (clusters.destination_of(target), source.namespace());
    if verdict == Purge::Delete
        && let Some(live) = destination.get(target).await?
    {
        if live.uid() != uid {
            return Ok(Purge::Leave);
        }
        verdict = planner.purge(&target.kind, &live, namespace, &plan.inventory.presence[namespace]);
        verdict = judge_orphan(clusters, planner, target, verdict).await?;
        if verdict == Purge::Delete && target.kind.is(&Kind::CLAIM) && !planner.may_overwrite(target) {
            let written = first_write(run, &live).await?;
            verdict = planner.purge_claim(target, &ClaimUsage { written, ..ClaimUsage::default() });
        }
        if verdict == Purge::Delete {
            // Otherwise its dependents are judged one by one.
            let takes_only_pods = pods::owns_only_pods(&target.kind)
                && !plan.owners.contains(uid)
                && !owns_a_claim(&destination, &live).await?;
            let dependents = if takes_only_pods { Dependents::Delete } else { Dependents::Keep };
            destination.delete(&target.kind, &live, dependents).await?;
            info!(object = %target, "purged");
        }
    }
    let mark = match verdict {
        Purge::SpareAndMark(_) => keys::STARTED,
        Purge::Retire => keys::RETIRED,
        _ => return Ok(verdict),
    };
    let annotate = |live: &mut Object| {
        live.annotate(mark, "true");
        Ok(())
    };
    destination.modify(target, annotate).await.map(|_| verdict)
}

async fn owns_a_claim(destination: &Cluster, owner: &Object) -> Result<bool> {
    let is_owned = |claim: Object| claim.owners().iter().any(|one| one.uid == owner.uid()).then_some(());
    let claims = Query::within(&Kind::CLAIM, owner.namespace().unwrap_or_default());
    Ok(!destination.list_as(&claims, is_owned).await?.is_empty())
}

/// A file in the claim that no pass has put there. Whatever wrote it may have left no other trace.
async fn first_write(run: &RunContext, live: &Object) -> Result<Option<String>> {
    let state = CopyState::of(live);
    // A reattached volume is `Retain`, and outlives its claim.
    if live.text("/status/phase") != "Bound" || state == Some(CopyState::Reattached) {
        return Ok(None);
    }
    let target = live.reference(&Kind::CLAIM);
    run.reporter.commit(RunEvent::MoverNamespace(target.namespace().to_owned())).await?;
    let claim = Claim::on_destination(run, Item::plain(target, live));
    let inspect = async || {
        // A cutover holds the one that it has reserved for its final pass.
        let permits = run.volume_permits();
        let _permit = OptionFuture::from((!run.spec().cutover).then(|| permits.acquire())).await;
        let receiver = Movers::start_lone_receiver(&claim).await?;
        let contents = control::inspect(&claim, &receiver, live.annotation(keys::COPY_CHECKPOINT)).await;
        receiver.clear().await.and(contents)
    };
    let contents = run.migration.shared.supervisor("volume", claim.item.target.path()).run(inspect).await;
    match contents.map_err(|failure| failure.about("its files could not be looked at"))? {
        Contents::Written { path } => Ok(Some(path)),
        Contents::Empty | Contents::Untouched | Contents::Unfinished => Ok(None),
    }
}
