//! Storage that both clusters reach: no data moves, only the volume's description. Either cluster
//! could then delete the one disk, so both must retain it.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use serde_json::json;

use super::unfit::withhold_unparkable_owners;
use crate::api::{CopyState, Kind, Object, RECLAIM_POLICY, keys};
use crate::apply::{Applied, Change, claim_users};
use crate::cluster::{Cluster, Dependents};
use crate::migration::context::RunContext;
use crate::migration::status::Outcome;
use crate::plan::safeguard::own_policy;
use crate::plan::{Inventory, Item, Links, Step, pods};
use crate::supervision::{Failure, Result};

pub async fn reattach_all(run: &RunContext, inventory: &mut Inventory) -> Result<()> {
    let claims: Vec<Item> = inventory.bound_claims().cloned().collect();
    let outcomes =
        stream::iter(&claims).map(|claim| reattach(run, claim)).buffered(run.config().limits.volumes);
    let mut failures = HashMap::new();
    for (claim, outcome) in claims.iter().zip(outcomes.collect::<Vec<_>>().await) {
        if let Err(failure) = outcome {
            failures.insert(&claim.source_uid, failure.to_string());
            inventory.hold_back_users(&run.planner, &claim.source, "could not be reattached");
        } else if !run.spec().force_start
            && let Some(pod) = claim_users(&run.clusters.source(), &claim.source).await?.first()
        {
            let pod = pod.name();
            let reason = format!(
                "is still mounted at the source by pod {pod}; stop that and run `drover activate`, or set spec.forceStart"
            );
            inventory.hold_back_users(&run.planner, &claim.source, &reason);
            let reason = format!("claim {} {reason}", claim.source.name);
            withhold_unparkable_owners(run, inventory, claim, &reason).await?;
        }
    }
    inventory.fail_where(|item| failures.get(&item.source_uid).cloned());
    Ok(())
}

/// Readies the destination for the claim, which is then applied with the other objects.
async fn reattach(run: &RunContext, claim: &Item) -> Result<()> {
    let volume = shared_volume(run, claim).await?;
    let reference = volume.reference(&Kind::VOLUME);
    let item = run.planner.item(&Kind::VOLUME, volume.clone()).map_err(Failure::permanent)?;
    retain(&run.clusters.source(), &volume).await?;
    carry_class(run, &item).await?;
    remove_replaced_claim(run, claim).await?;
    let blame = |cause| format!("its volume, {}: {cause}", reference.name);
    match run.apply(item).await.map_err(|failure| failure.reword(blame))? {
        Applied::Skipped(reason) | Applied::Kept { reason, .. } => Err(Failure::permanent(blame(reason))),
        Applied::Present { change, note, .. } => {
            let (unchanged, transformed_by) = (change == Change::Unchanged, String::new());
            run.reporter.unplanned(reference, Outcome::Migrated { unchanged, note, transformed_by });
            Ok(())
        }
    }
}

/// The volume of a bound claim, if the destination can reach it.
pub async fn shared_volume(run: &RunContext, claim: &Item) -> Result<Object> {
    let reference = Kind::VOLUME.named(claim.volume.as_deref().unwrap_or_default());
    let volume = run.clusters.source().get(&reference).await?;
    let Some(volume) = volume.filter(|volume| volume.text("/spec/claimRef/uid") == claim.source_uid) else {
        return Err(Failure::permanent(format!("{reference} is no longer bound to it; run again")));
    };
    if let Some(reason) = pods::node_local_reason(&volume) {
        return Err(Failure::permanent(format!(
            "its volume is {reason}, which the destination cannot reach; set spec.includeVolumes to copy the data"
        )));
    }
    if !run.clusters.remote.cluster_wide_pair().shared_storage {
        return Err(Failure::permanent(
            "its data was not copied; set spec.includeVolumes, or, if both clusters reach the same volumes, \
             the pair's spec.sharedStorage",
        ));
    }
    if !run.clusters.destination(None).may_create("", "persistentvolumes", None).await? {
        return Err(Failure::permanent(
            "the pair's credentials may not create PersistentVolumes; set spec.adminClusterPair, or copy the data",
        ));
    }
    Ok(volume)
}

/// Without its class, a claim cannot be resized.
async fn carry_class(run: &RunContext, volume: &Item) -> Result<()> {
    let desired = volume.desired.unpack();
    let class = Kind::STORAGE_CLASS.named(desired.text("/spec/storageClassName"));
    if class.name.is_empty() || !run.planner.is_admin {
        return Ok(());
    }
    if let Some(found) = run.clusters.source().get(&class).await? {
        let item = run.planner.item(&Kind::STORAGE_CLASS, found).map_err(Failure::permanent)?;
        run.apply(item).await?;
    }
    Ok(())
}

/// Removes a claim of ours that is bound to another volume, if that loses nothing.
async fn remove_replaced_claim(run: &RunContext, claim: &Item) -> Result<()> {
    let target = &claim.target;
    let (destination, cluster_wide) = (run.clusters.destination_of(target), run.clusters.destination(None));
    let Some(live) = destination.get(target).await? else { return Ok(()) };
    let Step::Refuse(refusal) = run.planner.decide(claim, &Links::Unknown, Some(&live)) else {
        return Ok(());
    };
    let has_own_data = CopyState::is_a_copy(&live) || live.annotation(keys::STARTED).is_some();
    if !run.planner.is_ours(claim, &live) || (has_own_data && !run.planner.may_overwrite(target)) {
        return Err(Failure::permanent(refusal));
    }
    if let Some(pod) = claim_users(&destination, target).await?.first() {
        let pod = pod.name();
        return Err(Failure::permanent(format!(
            "it must be replaced, but pod {pod} uses it on the destination; stop that"
        )));
    }
    let old = Kind::VOLUME.named(live.text("/spec/volumeName"));
    let old_volume = if old.name.is_empty() { None } else { cluster_wide.get(&old).await? };
    let old_volume = old_volume.filter(|volume| volume.text("/spec/claimRef/uid") == live.uid());
    if let Some(volume) = &old_volume {
        retain(&cluster_wide, volume).await?;
    }
    destination.delete(&Kind::CLAIM, &live, Dependents::Keep).await?;
    let patience = run.config().timeouts.request;
    destination.wait_until(target, patience, |claim| claim.is_none()).await?;
    if old_volume.is_some() {
        let is_free = |volume: &Object| volume.text("/status/phase") != "Bound";
        cluster_wide.wait_until(&old, patience, |volume| volume.is_none_or(is_free)).await?;
    }
    Ok(())
}

/// Returns only once the server has confirmed it. A webhook could have changed it back.
async fn retain(cluster: &Cluster, volume: &Object) -> Result<()> {
    let policy = own_policy(volume);
    if policy == "Retain" {
        return Ok(());
    }
    let patch = json!({
        "metadata": {"uid": volume.uid(), "annotations": {keys::RECLAIM_POLICY: policy, keys::OWN_RECLAIM_POLICY: null}},
        "spec": {"persistentVolumeReclaimPolicy": "Retain"},
    });
    let (name, reference) = (cluster.name(), volume.reference(&Kind::VOLUME));
    match cluster.patch(&reference, &patch).await?.text(RECLAIM_POLICY) {
        "Retain" => Ok(()),
        _ => Err(Failure::permanent(format!("{name} would not make {reference} Retain; find out why"))),
    }
}
