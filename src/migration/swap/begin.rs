//! The first half of a swap: its record, the deletions, and the point of no return.

use std::collections::HashSet;
use std::rc::Rc;

use futures::future::try_join_all;
use serde_json::json;

use super::removal::{remove_set, to_their_ends};
use crate::api::{CopyState, Kind, Object, RECLAIM_POLICY, Reclass, keys};
use crate::cluster::{Cluster, Dependents, Query};
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::plan::swap::{self, Side, Swap, VOLUME};
use crate::plan::{pods, reclass, safeguard, select};
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Cause, Failure, Result, spawn};

/// An object has 256 KiB for all its annotations.
const LARGEST_RECORD: usize = 200 << 10;

/// The application must be stopped, and the copies complete. It carries on if the run is cancelled, so that
/// [`settle`](super::settle) cannot overtake it.
pub async fn begin(run: &RunContext, asked: &Reclass, claims: Vec<Rc<Claim>>) -> Result<()> {
    let (own, asked) = (run.urgent(), asked.clone());
    let work = async move { take_steps(&own, &asked, &claims).await };
    spawn(run.migration.creations.track_future(work)).await.map_err(Failure::transient)?
}

/// Finds out whether the server would take back what a swap deletes.
pub async fn dry_run(cluster: &Cluster, swap: &Swap) -> Result<()> {
    let refused = |kind: &Kind, object: &Object, cause: Failure| {
        cause.reword(|cause| {
            format!("{} could not be made again: {cause}; allow that", object.reference(kind))
        })
    };
    let claim = swap.manifest(Side::New, &[]);
    match cluster.dry_run_creation(&Kind::CLAIM, &claim).await {
        // It takes the room of the temporary claim.
        Err(error) if error.refusal() == Some(Cause::QuotaExceeded) => {}
        tried => tried.map_err(|error| refused(&Kind::CLAIM, &claim, error.into()))?,
    }
    for set in &swap.sets {
        let tried = cluster.dry_run_creation(&Kind::STATEFUL_SET, &swap::followed(set, [swap])).await;
        tried.map_err(|error| refused(&Kind::STATEFUL_SET, set, error.into()))?;
    }
    if json!(swap).to_string().len() > LARGEST_RECORD {
        return Err(Failure::permanent(format!(
            "{} and its StatefulSet are too large to be recorded on a volume; shorten their annotations",
            swap.reference()
        )));
    }
    Ok(())
}

async fn take_steps(run: &RunContext, asked: &Reclass, claims: &[Rc<Claim>]) -> Result<()> {
    let (cluster, Some(namespace)) = (run.clusters.source(), run.planner.namespaces.first()) else {
        return Ok(());
    };
    let (pods, sets) = (Query::within(&Kind::POD, namespace), Query::within(&Kind::STATEFUL_SET, namespace));
    let (home, finished) = (Kind::NAMESPACE.named(namespace), |pod: Object| {
        select::is_finished(&Kind::POD, &pod).then(|| pod.uid().to_owned())
    });
    let (home, sets, finished) =
        tokio::try_join!(cluster.get(&home), cluster.list(&sets), cluster.list_as(&pods, finished))?;
    let home = home.unwrap_or_default();
    let mut swaps = try_join_all(claims.iter().map(|claim| draft(&cluster, asked, claim, &sets))).await?;
    to_their_ends(swaps.iter_mut().map(|swap| record(&cluster, swap, &home, &run.migration.uid))).await?;
    die_if_asked("recorded");

    // A StatefulSet that was started without its claim would make an empty one, so it goes first.
    to_their_ends(swap::sets_of(&swaps).into_iter().map(|set| remove_set(&cluster, set))).await?;
    die_if_asked("orphaned");
    let delete = async |swap: &Swap| Ok(cluster.delete(&Kind::CLAIM, &swap.claim, Dependents::Keep).await?);
    to_their_ends(swaps.iter().map(delete)).await?;
    die_if_asked("deleted");

    // No pod can mount a deleted claim, so if none has come so far, the copies stay true.
    check_unused(&swaps, &cluster.list(&pods).await?, &HashSet::from_iter(finished))?;
    for swap in &swaps {
        let volume = volume_of(&cluster, &swap.copy).await?;
        cluster.patch(&swap.volume(Side::New), &swap.reservation(&volume)).await?;
        die_if_asked("reserved");
    }
    Ok(())
}

async fn draft(
    cluster: &Cluster,
    asked: &Reclass,
    Claim { item, .. }: &Claim,
    sets: &[Object],
) -> Result<Swap> {
    let (claim, copy) = tokio::try_join!(cluster.get(&item.source), cluster.get(&item.target))?;
    let claim = claim.filter(|claim| claim.uid() == item.source_uid && !claim.is_terminating());
    let is_fit = |copy: &Object| {
        CopyState::is_whole(copy) && !copy.is_terminating() && reclass::is_as_asked(asked, copy)
    };
    let Some((claim, copy)) = claim.zip(copy.filter(is_fit)) else {
        return Err(Failure::permanent(format!(
            "{} or its copy, {}, was changed or deleted meanwhile; delete the copy, and run again",
            item.source, item.target.name
        )));
    };
    let swap = Swap::new(asked, claim, copy, sets);
    dry_run(cluster, &swap).await.map(|()| swap)
}

/// Also makes both volumes `Retain`. The old one is safeguarded as for any stop, so an activation can find it too.
async fn record(cluster: &Cluster, swap: &mut Swap, namespace: &Object, run: &str) -> Result<()> {
    let (old, new) = tokio::try_join!(volume_of(cluster, &swap.claim), volume_of(cluster, &swap.copy))?;
    if let Some(other) = new.label(keys::SWAPPED_BY) {
        return Err(Failure::permanent(format!(
            "volume {} has the record of a swap that was never ended, by the run with UID {other}; cancel that run",
            new.name()
        )));
    }
    let patches = [safeguard::retention(&old, &swap.claim, namespace), swap.record(&old, &new, run)];
    for (side, patch) in [Side::Old, Side::New].into_iter().zip(patches) {
        let volume = swap.volume(side);
        if cluster.patch(&volume, &patch).await?.text(RECLAIM_POLICY) != "Retain" {
            return Err(Failure::permanent(format!(
                "admission keeps {volume} from being Retain; allow that"
            )));
        }
    }
    Ok(())
}

/// A claim can name any volume. Only the volume's own word binds the two.
async fn volume_of(cluster: &Cluster, claim: &Object) -> Result<Object> {
    let volume = cluster.get(&Kind::VOLUME.named(claim.text(VOLUME))).await?;
    volume.filter(|volume| volume.text("/spec/claimRef/uid") == claim.uid()).ok_or_else(|| {
        let claim = claim.reference(&Kind::CLAIM);
        Failure::permanent(format!(
            "{claim} names a volume that is not bound to it; mend that, and run again"
        ))
    })
}

/// `finished` has the UIDs of the pods that had ended before the swap.
fn check_unused(swaps: &[Swap], pods: &[Object], finished: &HashSet<String>) -> Result<()> {
    for pod in pods.iter().filter(|pod| pod.label(keys::MOVER).is_none() && !finished.contains(pod.uid())) {
        if let Some(swap) = swaps.iter().find(|swap| pods::uses_claim(pod, swap.claim.name())) {
            return Err(Failure::permanent(format!(
                "pod {} was started on {} during the swap; pause whatever starts it, and run again",
                pod.name(),
                swap.reference()
            )));
        }
    }
    Ok(())
}
