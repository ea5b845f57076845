//! Keeps a copy from overwriting a destination that has taken writes.
//!
//! There are three witnesses, since any one can miss it: the workloads and pods that use the
//! claim, the marks that activation leaves, and the files themselves.

use futures::future::try_join_all;

use super::claim::{Volume, vanished};
use super::end::End;
use super::movers::Movers;
use super::{comeback, transfer};
use crate::api::{CopyState, Kind, Object, ObjectRef, keys};
use crate::apply::claim_users;
use crate::cluster::{Cluster, Query};
use crate::migration::run::Run;
use crate::mover::Contents;
use crate::plan::park::{Switches, WORKLOADS};
use crate::plan::{overwrite_entry, pods, select};
use crate::supervision::Failure;

/// Refuses a claim that has been in use, unless told to by name. Then it stops its users.
pub async fn check_unused(volume: &Volume) -> Result<(), Failure> {
    let (planner, target, there) = (&volume.run.planner, &volume.claim.target, volume.there());
    let claim = there.get(target).await?.unwrap_or_default();
    check_it_is_another_disk(volume, &claim).await?;
    let mut started = started_workloads(&volume.run, &there, target, true).await?;
    // That a side once ran is no reason to spare it, when it has since handed over.
    if !started.is_empty() && comeback::is_stale_side(volume).await? {
        started = started_workloads(&volume.run, &there, target, false).await?;
    }
    let is_marked = claim.annotation(keys::STARTED).is_some() && !comeback::is_due(volume, &claim).await?;
    if is_marked || !started.is_empty() {
        let unnamed = started.iter().chain([target]).filter(|object| !planner.may_overwrite(object));
        let unnamed: Vec<_> = unnamed.map(overwrite_entry).collect();
        if !unnamed.is_empty() {
            return Err(refusal("it has been started on the destination", &unnamed.join(", ")));
        }
    }
    try_join_all(started.iter().map(|workload| park(volume, workload))).await?;

    let holder = |pods: &[Object]| pods.iter().find(|pod| pods::holds_claim(pod, &target.name)).cloned();
    let is_settled =
        |pods: &[Object]| holder(pods).is_none_or(|pod| started.is_empty() && !pod.is_terminating());
    let query = Query::within(&Kind::POD, target.namespace.as_deref().unwrap_or_default());
    match holder(&there.wait_until_all(&query, volume.run.config().timeouts.mover_start, is_settled).await?) {
        Some(pod) => Err(Failure::permanent(format!(
            "pod {} uses the claim on the destination; stop it there, with `drover deactivate` or by hand",
            pod.name()
        ))),
        None => Ok(()),
    }
}

/// Just before a commit, for an application that somebody has started by hand during the pass.
pub async fn check_still_unused(volume: &Volume) -> Result<(), Failure> {
    let target = &volume.claim.target;
    if let Some(pod) = claim_users(&volume.there(), target).await?.first() {
        let finding = format!(
            "pod {} was started on the destination's claim during the copy, and may have written data",
            pod.name()
        );
        return Err(refusal(&finding, &overwrite_entry(target)));
    }
    // A cutover has looked just before its stop, and must not add a walk to its downtime.
    if volume.is_staged() && !volume.run.spec().cutover {
        check_contents(volume, &Movers::receiver_of(volume)).await?;
    }
    Ok(())
}

/// The destination's workloads that use the claim, and are running or, with `ever`, have run.
pub async fn started_workloads(
    run: &Run,
    there: &Cluster,
    target: &ObjectRef,
    ever: bool,
) -> Result<Vec<ObjectRef>, Failure> {
    let list = async |kind: &Kind| {
        let started = |workload: Object| {
            let is_on =
                Switches::of(kind, &workload, &run.planner.registry).is_ok_and(|all| all.are_on(&workload));
            let is_live = !select::is_replica(kind, &workload) && !select::is_finished(kind, &workload);
            let has_run = is_on || (ever && workload.annotation(keys::STARTED).is_some());
            (is_live && has_run && pods::uses_claim(&workload, &target.name))
                .then(|| workload.reference(kind))
        };
        there
            .list_as_if_served(&Query::within(kind, target.namespace.as_deref().unwrap_or_default()), started)
            .await
    };
    let kinds = WORKLOADS.iter().filter(|kind| kind.group != "keda.sh" && !kind.is(&Kind::APP_WRAPPER));
    match try_join_all(kinds.filter_map(|kind| run.served_there.preferred(kind.id())).map(list)).await {
        Err(error) if error.is_forbidden() => Err(Failure::permanent(format!(
            "{error}; any workload might be using the claim, so let the pair's account list that kind"
        ))),
        started => Ok(started?.concat()),
    }
}

async fn park(volume: &Volume, workload: &ObjectRef) -> Result<(), Failure> {
    let park = |object: &mut Object| {
        Switches::of(&workload.kind, object, &volume.run.planner.registry)
            .map_err(Failure::permanent)?
            .park(object);
        object.remove_annotation(keys::STARTED);
        Ok(())
    };
    volume.there().modify(workload, park).await.map(drop)
}

/// Refuses a volume that holds anything but what passes have put there.
pub async fn check_contents(volume: &Volume, receiver: &End) -> Result<(), Failure> {
    let target = &volume.claim.target;
    if volume.run.planner.may_overwrite(target) {
        return Ok(());
    }
    // Only now is a claim that waits for its first pod bound.
    let claim = volume.there().get(target).await?.ok_or_else(vanished)?;
    let is_unfinished = matches!(CopyState::of(&claim), Some(CopyState::Incomplete | CopyState::Committing));
    if volume.is_block() && is_unfinished {
        return check_never_started_by_hand(volume).await;
    }
    // A new disk may hold anything: an encrypted one reads as noise.
    if claim.annotation(keys::COPY_BLANK).is_some() && was_provisioned_empty(&claim) {
        return Ok(());
    }
    let example = match transfer::inspect(volume, receiver, claim.annotation(keys::COPY_CHECKPOINT)).await? {
        Contents::Empty | Contents::Untouched => return Ok(()),
        Contents::Unfinished if is_unfinished => return Ok(()),
        Contents::Unfinished => "a part of some other copy".to_owned(),
        Contents::Written { path } => path,
    };
    let finding =
        format!("the destination's volume holds data that no migration put there, such as {example}");
    Err(refusal(&finding, &overwrite_entry(target)))
}

/// A volume that is named after a claim's UID cannot be older than the claim.
fn was_provisioned_empty(claim: &Object) -> bool {
    claim.text("/spec/volumeName").ends_with(claim.uid()) && claim.at("/spec/dataSourceRef").is_null()
}

/// A half-written device does not say who wrote the rest, so its workloads must. Any operator's might use it.
async fn check_never_started_by_hand(volume: &Volume) -> Result<(), Failure> {
    let (registry, target) = (&volume.run.planner.registry, &volume.claim.target);
    for kind in
        volume.run.served_there.kinds().filter(|served| served.namespaced).map(|served| served.preferred())
    {
        let is_an_operators = registry.registration(kind).is_some();
        if !is_an_operators && !WORKLOADS.iter().any(|workload| workload.is(kind)) {
            continue;
        }
        let was_started = |one: &Object| {
            one.annotation(keys::PARKED).is_some()
                && (is_an_operators || pods::uses_claim(one, &target.name))
                && Switches::of(kind, one, registry).is_ok_and(|all| all.were_turned_by_hand(one))
        };
        let query = Query::within(kind, target.namespace.as_deref().unwrap_or_default());
        if let Some(one) = volume.there().list_if_allowed(&query).await?.into_iter().find(was_started) {
            let finding =
                format!("{} has been started on it by hand, and may have written data", one.reference(kind));
            return Err(refusal(&finding, &overwrite_entry(target)));
        }
    }
    Ok(())
}

pub fn check_unmarked(volume: &Volume, claim: &Object) -> Result<(), Failure> {
    let target = &volume.claim.target;
    if claim.annotation(keys::STARTED).is_some() && !volume.run.planner.may_overwrite(target) {
        return Err(refusal("it has been started on the destination", &overwrite_entry(target)));
    }
    Ok(())
}

/// Nothing overrides this: the receiver would be writing to the source's data.
async fn check_it_is_another_disk(volume: &Volume, claim: &Object) -> Result<(), Failure> {
    let read = async |cluster: &Cluster, name: &str| {
        cluster.get_if_allowed(&Kind::VOLUME.named(name)).await.map(Option::unwrap_or_default)
    };
    let mut is_the_same = CopyState::of(claim) == Some(CopyState::Reattached);
    if let (Some(old), Some(new)) = (&volume.claim.volume, claim.at("/spec/volumeName").as_str()) {
        let new = read(volume.run.destination.cluster_wide(), new).await?;
        is_the_same |= pods::are_one_disk(&read(&volume.here(), old).await?, &new);
    }
    if is_the_same {
        return Err(Failure::permanent(
            "the destination's claim is the source's own disk, reattached; to make a copy, delete that claim first",
        ));
    }
    Ok(())
}

fn refusal(finding: &str, entries: &str) -> Failure {
    Failure::permanent(format!(
        "{finding}, which may be newer than the source; to overwrite it anyway, add {entries} to spec.overwriteStarted"
    ))
}
