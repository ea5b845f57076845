//! The second half of a swap, which finishes or undoes it from its record alone. Every step is safe to repeat.

use super::removal::{PATIENCE, await_departure, remove_claim, to_their_ends};
use crate::api::{Kind, MigrationSpec, Object, keys};
use crate::cluster::{Cluster, ClusterError, Query};
use crate::migration::context::MigrationContext;
use crate::migration::status::{Reporter, RunEvent};
use crate::plan::swap::{self, Side, Standing, Swap, VOLUME};
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Failure, Result};

/// Returns once every claim is bound to a volume with whole data, and every StatefulSet is back, still parked.
/// Says whether the run has moved any claim.
pub async fn settle(migration: &MigrationContext, reporter: &Reporter, spec: &MigrationSpec) -> Result<bool> {
    // Either may have been edited since the swap began.
    let status = reporter.status().await?.reclass();
    if spec.reclass.is_none() && status.is_none() {
        return Ok(false);
    }
    let (cluster, mut status) = (migration.shared.source.briefly(), status.unwrap_or_default());
    let swaps = read_records(migration, &cluster).await?;
    let sets = swap::sets_of(&swaps);

    let sides =
        to_their_ends(swaps.iter().map(|swap| put_claim_back(migration, &cluster, swap, &sets))).await?;
    let settled: Vec<_> = swaps.iter().zip(sides).collect();
    let moved = || settled.iter().filter(|(_, side)| *side == Side::New).map(|(swap, _)| *swap);
    die_if_asked("rebound");
    for set in sets {
        let followed = swap::followed(set, moved());
        put_set_back(&cluster, set, &followed).await?;
        status.stateful_sets.extend((followed.at("/spec") != set.at("/spec")).then(|| set.name().to_owned()));
    }
    status.claims.extend(moved().map(|swap| (swap.claim.name().to_owned(), swap.outcome())));
    let has_moved_any = !status.claims.is_empty();
    reporter.commit(RunEvent::Reclass(status)).await?;
    to_their_ends(settled.iter().map(|(swap, side)| conclude(&cluster, swap, *side))).await?;
    die_if_asked("concluded");
    Ok(has_moved_any)
}

async fn read_records(migration: &MigrationContext, cluster: &Cluster) -> Result<Vec<Swap>> {
    let query = Query::all(&Kind::VOLUME).labelled(format!("{}={}", keys::SWAPPED_BY, migration.uid));
    let mut volumes = cluster.list(&query).await?;
    volumes.retain(|volume| migration.may_touch(volume.text("/spec/claimRef/namespace")));
    let read = |volume: &Object| {
        Swap::of(volume).ok_or_else(|| {
            Failure::permanent(format!(
                "the record of the swap on volume {} cannot be read; put its claim back by hand, and then take the \
                 label {} off the volume",
                volume.name(),
                keys::SWAPPED_BY
            ))
        })
    };
    volumes.iter().map(read).collect()
}

/// Gives the volume that it is on.
async fn put_claim_back(
    migration: &MigrationContext,
    cluster: &Cluster,
    swap: &Swap,
    sets: &[&Object],
) -> Result<Side> {
    let (reference, new_volume) = (swap.reference(), swap.volume(Side::New));
    let (live, new_volume) = tokio::try_join!(cluster.get(&reference), cluster.get(&new_volume))?;
    let standing = swap.standing(&new_volume.unwrap_or_default(), live.as_ref());
    if matches!(standing, Standing::On(Side::New) | Standing::Due(Side::New)) {
        remove_claim(cluster, &swap.copy).await?;
    }
    let side = match standing {
        Standing::On(side) => side,
        Standing::Usurped => {
            return Err(Failure::permanent(format!(
                "somebody has made {reference} anew, without its data, which is in {}; delete that claim, and this \
                 run puts the right one back",
                swap.volume(Side::Old)
            )));
        }
        Standing::Due(side) => {
            if let Some(live) = &live {
                remove_claim(cluster, live).await?;
            }
            match create_claim(cluster, swap, side, sets).await {
                Err(failure) if side == Side::New && !failure.is_transient() => {
                    migration
                        .warn("SwapUndone", &format!("{reference} keeps its old volume: {failure}"))
                        .await;
                    create_claim(cluster, swap, Side::Old, sets).await.map(|()| Side::Old)?
                }
                created => created.map(|()| side)?,
            }
        }
    };
    let volume = swap.volume(side);
    let is_bound = |live: Option<&Object>| {
        live.is_some_and(|live| live.text("/status/phase") == "Bound" && live.text(VOLUME) == volume.name)
    };
    let live = cluster.wait_until(&reference, PATIENCE, is_bound).await?;
    if !is_bound(live.as_ref()) {
        return Err(Failure::transient(format!("{reference} is not bound to {volume} yet; see its events")));
    }
    // No run goes on from the copy of a claim that has been made again.
    if side == Side::Old && live.is_some_and(|live| live.uid() != swap.claim.uid()) {
        remove_claim(cluster, &swap.copy).await?;
    }
    give_fields_back(cluster, &Kind::CLAIM, &swap.claim).await.map(|()| side)
}

async fn create_claim(cluster: &Cluster, swap: &Swap, side: Side, sets: &[&Object]) -> Result<()> {
    let reference = swap.volume(side);
    let Some(volume) = cluster.get(&reference).await?.filter(|volume| swap.is_named_by(volume)) else {
        return Err(Failure::permanent(format!(
            "{reference} has gone, or been given to another claim than {}; restore it",
            swap.claim.name()
        )));
    };
    if !volume.at("/spec/claimRef/uid").is_null() {
        cluster.patch(&reference, &swap.reservation(&volume)).await?;
    }
    // A binder that has not seen that would refuse the claim, and look again only much later.
    let is_free = |volume: Option<&Object>| volume.is_none_or(|one| one.text("/status/phase") == "Available");
    cluster.wait_until(&reference, PATIENCE, is_free).await?;
    create(cluster, &Kind::CLAIM, &swap.manifest(side, sets)).await
}

async fn put_set_back(cluster: &Cluster, set: &Object, followed: &Object) -> Result<()> {
    let kind = &Kind::STATEFUL_SET;
    match cluster.get(&set.reference(kind)).await?.filter(|live| live.uid() == set.uid()) {
        Some(live) if !live.is_terminating() => return Ok(()),
        Some(live) => await_departure(cluster, kind, &live).await?,
        None => {}
    }
    create(cluster, kind, followed).await?;
    give_fields_back(cluster, kind, set).await
}

async fn create(cluster: &Cluster, kind: &Kind, object: &Object) -> Result<()> {
    cluster.await_quota(kind, object).await;
    Ok(cluster.create_if_absent(kind, object).await.map(drop)?)
}

async fn give_fields_back(cluster: &Cluster, kind: &Kind, original: &Object) -> Result<()> {
    let edit = |live: &mut Object| {
        if live.uid() != original.uid() {
            swap::give_fields_back(live, original);
        }
        Ok::<_, ClusterError>(())
    };
    Ok(cluster.modify(&original.reference(kind), edit).await.map(drop)?)
}

/// An old volume that has its claim again stays safeguarded, until the start releases it.
async fn conclude(cluster: &Cluster, swap: &Swap, side: Side) -> Result<()> {
    let old = cluster.get(&swap.volume(Side::Old)).await?.filter(|old| swap.is_named_by(old));
    if let Some(old) = old.filter(|_| side == Side::New) {
        cluster.patch(&swap.volume(Side::Old), &swap.retirement(&old)).await?;
    }
    Ok(cluster.patch(&swap.volume(Side::New), &swap.conclusion(side)).await.map(drop)?)
}
