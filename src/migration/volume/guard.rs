//! Keeps a copy from overwriting a destination that has taken writes.
//!
//! Three things are checked, since any one can miss it: the workloads and pods that use the
//! claim, the marks that activation leaves, and the files themselves.

use futures::future::try_join_all;

use super::record::{refusal, vanished};
use crate::activation::read_mark_if_allowed;
use crate::api::{Active, CopyState, Kind, Object, ObjectRef, OnConflict, keys};
use crate::apply::claim_users;
use crate::cluster::{Cluster, Query};
use crate::migration::claim::Claim;
use crate::migration::movers::{MoverPod, Movers, control};
use crate::migration::usage::started_workloads;
use crate::mover::Contents;
use crate::plan::park::{Switches, WORKLOADS};
use crate::plan::{overwrite_entry, pods};
use crate::supervision::{Failure, Result};

/// Refuses a claim that has been in use, unless told to by name. Then it stops its users. Gives the claim,
/// if there is one.
pub async fn check_unused(claim: &Claim) -> Result<Option<Object>> {
    let (planner, target, destination) = (&claim.run.planner, &claim.item.target, claim.destination());
    let live = destination.get(target).await?.unwrap_or_default();
    check_it_is_another_disk(claim, &live).await?;
    let mut started = started_workloads(&claim.run.clusters, planner, &destination, target, false).await?;
    // This side has handed over, so only workloads that are running now block the copy.
    if !started.is_empty() && has_handed_over(claim).await? {
        started = started_workloads(&claim.run.clusters, planner, &destination, target, true).await?;
    }
    if is_a_strangers(claim, &live) {
        return match started.first().filter(|_| planner.on_conflict != OnConflict::Skip) {
            Some(user) => Err(Failure::permanent(describe_stranger(user))),
            None if planner.on_conflict == OnConflict::Skip => Ok(Some(live)),
            None => await_idle(claim, false).await.map(|()| Some(live)),
        };
    }
    let is_marked = live.annotation(keys::STARTED).is_some() && !is_an_original(claim, &live).await?;
    if is_marked || !started.is_empty() {
        let unnamed = started.iter().chain([target]).filter(|object| !planner.may_overwrite(object));
        let unnamed: Vec<_> = unnamed.map(overwrite_entry).collect();
        if !unnamed.is_empty() {
            return Err(refusal("it has been started on the destination", &unnamed.join(", ")));
        }
    }
    try_join_all(started.iter().map(|workload| park(claim, workload))).await?;
    await_idle(claim, !started.is_empty()).await.map(|()| Some(live).filter(|live| !live.uid().is_empty()))
}

/// Whether the destination's claim is somebody else's, and the spec does not say in both ways that it may be lost.
pub fn is_a_strangers(claim: &Claim, live: &Object) -> bool {
    let planner = &claim.run.planner;
    let is_given_up =
        planner.on_conflict == OnConflict::Overwrite && planner.may_overwrite(&claim.item.target);
    !live.uid().is_empty() && !planner.is_ours(&claim.item, live) && !is_given_up
}

pub fn describe_stranger(user: &ObjectRef) -> String {
    format!(
        "the destination has a claim of that name that no run from this source put there, and {user} uses it; map the \
         namespace to another, or if that is a fresh install of this application, uninstall it"
    )
}

async fn await_idle(claim: &Claim, has_parked_its_users: bool) -> Result<()> {
    let (target, destination) = (&claim.item.target, claim.destination());
    let holder = |pods: &[Object]| pods.iter().find(|pod| pods::holds_claim(pod, &target.name)).cloned();
    let is_settled =
        |pods: &[Object]| holder(pods).is_none_or(|pod| !has_parked_its_users && !pod.is_terminating());
    let query = Query::within(&Kind::POD, target.namespace());
    let patience = claim.run.config().timeouts.mover_start;
    match holder(&destination.wait_until_all(&query, patience, is_settled).await?) {
        Some(pod) => Err(Failure::permanent(format!(
            "pod {} uses the claim on the destination; stop it there, with `drover deactivate` or by hand",
            pod.name()
        ))),
        None => Ok(()),
    }
}

/// Just before a commit, for an application that somebody has started by hand during the pass.
pub async fn check_still_unused(claim: &Claim, is_staged: bool) -> Result<()> {
    let target = &claim.item.target;
    if let Some(pod) = claim_users(&claim.destination(), target).await?.first() {
        let finding = format!(
            "pod {} was started on the destination's claim during the copy, and may have written data",
            pod.name()
        );
        return Err(refusal(&finding, &overwrite_entry(target)));
    }
    // A cutover has looked just before its stop, and must not add a walk to its downtime.
    if is_staged && !claim.run.spec().cutover {
        check_contents(claim, &Movers::receiver_of(claim)).await?;
    }
    Ok(())
}

async fn park(claim: &Claim, workload: &ObjectRef) -> Result<()> {
    let park = |object: &mut Object| {
        let switches = Switches::of(&workload.kind, object, &claim.run.planner.registry);
        switches.map_err(Failure::permanent)?.park(object);
        object.remove_annotation(keys::STARTED);
        Ok(())
    };
    claim.destination().modify(workload, park).await.map(drop)
}

/// Refuses a volume that holds anything but what passes have put there.
pub async fn check_contents(claim: &Claim, receiver: &MoverPod) -> Result<()> {
    let target = &claim.item.target;
    if claim.run.planner.may_overwrite(target) {
        return Ok(());
    }
    // Only now is a claim that waits for its first pod bound.
    let live = claim.destination().get(target).await?.ok_or_else(vanished)?;
    let is_unfinished = matches!(CopyState::of(&live), Some(CopyState::Incomplete | CopyState::Committing));
    if claim.is_block() && is_unfinished {
        return check_never_started_by_hand(claim).await;
    }
    // A new disk may hold anything: an encrypted one reads as noise.
    if live.annotation(keys::COPY_BLANK).is_some() && was_provisioned_empty(&live) {
        return Ok(());
    }
    let example = match control::inspect(claim, receiver, live.annotation(keys::COPY_CHECKPOINT)).await? {
        Contents::Empty | Contents::Untouched => return Ok(()),
        Contents::Unfinished if is_unfinished => return Ok(()),
        Contents::Unfinished => "a part of some other copy".to_owned(),
        Contents::Written { path } => path,
    };
    let finding =
        format!("the destination's volume holds data that no migration put there, such as {example}");
    if live.annotation(keys::COPY_CHECKPOINT).is_none()
        && !is_unfinished
        && !claim.item.was_copied_from(&live)
    {
        return Err(Failure::permanent(format!(
            "{finding}, which may be somebody else's; make volume {} Retain, and then delete the claim there, so that \
             the next run gives it another",
            live.text("/spec/volumeName")
        )));
    }
    Err(refusal(&finding, &overwrite_entry(target)))
}

/// A volume that is named after a claim's UID cannot be older than the claim.
fn was_provisioned_empty(live: &Object) -> bool {
    live.text("/spec/volumeName").ends_with(live.uid()) && live.at("/spec/dataSourceRef").is_null()
}

/// A half-written device does not say who wrote the rest, so its workloads must. Any operator's might use it.
async fn check_never_started_by_hand(claim: &Claim) -> Result<()> {
    let (registry, target) = (&claim.run.planner.registry, &claim.item.target);
    let served = claim.run.clusters.served_by_destination.kinds().filter(|served| served.namespaced);
    for kind in served.map(|served| served.preferred()) {
        let is_an_operators = registry.registration(kind).is_some();
        if !is_an_operators && !WORKLOADS.iter().any(|workload| workload.is(kind)) {
            continue;
        }
        let was_started = |one: &Object| {
            one.annotation(keys::PARKED).is_some()
                && (is_an_operators || pods::uses_claim(one, &target.name))
                && Switches::of(kind, one, registry).is_ok_and(|all| all.were_turned_by_hand(one))
        };
        let query = Query::within(kind, target.namespace());
        if let Some(one) = claim.destination().list_if_allowed(&query).await?.into_iter().find(was_started) {
            let finding =
                format!("{} has been started on it by hand, and may have written data", one.reference(kind));
            return Err(refusal(&finding, &overwrite_entry(target)));
        }
    }
    Ok(())
}

/// Nothing overrides this: the receiver would be writing to the source's data.
async fn check_it_is_another_disk(claim: &Claim, live: &Object) -> Result<()> {
    let read = async |cluster: &Cluster, name: &str| {
        cluster.get_if_allowed(&Kind::VOLUME.named(name)).await.map(Option::unwrap_or_default)
    };
    let mut is_the_same = CopyState::of(live) == Some(CopyState::Reattached);
    if let (Some(old), Some(new)) = (&claim.item.volume, live.at("/spec/volumeName").as_str()) {
        let new = read(claim.run.clusters.remote.cluster_wide(), new).await?;
        is_the_same |= pods::are_one_disk(&read(&claim.source(), old).await?, &new);
    }
    if is_the_same {
        return Err(Failure::permanent(
            "the destination's claim is the source's own disk, reattached; to make a copy, delete that claim first",
        ));
    }
    Ok(())
}

/// Whether the destination's namespace says that its applications have gone elsewhere.
async fn has_handed_over(claim: &Claim) -> Result<bool> {
    let mark = read_mark_if_allowed(&claim.destination(), claim.destination_namespace()).await?;
    Ok(mark.active == Active::Elsewhere)
}

/// Whether this claim of the destination is an original that is being copied back to.
pub async fn is_an_original(claim: &Claim, live: &Object) -> Result<bool> {
    let was_in_use = live.annotation(keys::STARTED).is_some()
        || matches!(CopyState::of(live), None | Some(CopyState::Pending));
    Ok(was_in_use && claim.item.was_copied_from(live) && has_handed_over(claim).await?)
}
