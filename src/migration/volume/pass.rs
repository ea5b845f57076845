//! One pass over a claim, and its retries.
//!
//! When a mover dies, or the link between them, the attempt fails. Its permits are given back, and
//! after a back-off the next attempt starts new movers, or adopts the old pair if both still run.
//! The destination's own files say how far the data has come, so nothing that arrived is sent again.

use futures::future::{OptionFuture, select_all};
use futures::{StreamExt, stream};

use super::commands::{Pass, PassResult, Priority};
use super::destination_claim::ensure_destination_claim;
use super::snapshot::Snapshot;
use super::state::Volume;
use super::{guard, record, room, snapshot, source_pods, transfer};
use crate::api::{Object, State, keys};
use crate::apply::claim_users;
use crate::migration::claim::Claim;
use crate::migration::movers::{Movers, control};
use crate::migration::status::VolumeEvent;
use crate::supervision::{Cause, Permit, Result, Share, faults};

pub async fn make(volume: &mut Volume, pass: &Pass) -> Result<PassResult> {
    let claim = volume.claim.clone();
    let mut snapshot = if let Pass::Copy { snapshot, .. } = pass { snapshot.clone() } else { None };
    // A claim that only its pod can mount is read from a snapshot.
    if snapshot.is_none()
        && claim.storage.mounts_once
        && !claim_users(&claim.run.clusters.source, &claim.item.source).await?.is_empty()
    {
        if claim.storage.method.is_none() && matches!(pass, Pass::Warm) {
            claim.enter(State::Pending, "Waiting for its one pod to stop");
            return Ok(PassResult::Deferred);
        }
        snapshot = snapshot::take(&claim).await?;
    }
    let attempt = async |volume: &mut Volume| match pass {
        Pass::Confirm { .. } => confirm(volume, pass, snapshot.as_ref()).await,
        _ => copy(volume, pass, snapshot.as_ref()).await,
    };
    let Some(snapshot) = &snapshot else { return with_retries(volume, Some(pass), attempt).await };
    let passed = async {
        // Wait with no permit, since a snapshot may take hours to be ready.
        snapshot::expose(&claim, snapshot).await?;
        with_retries(volume, Some(pass), attempt).await
    };
    let (result, released) = (passed.await, snapshot::release(&claim, snapshot).await);
    result.and_then(|result| released.map(|()| result))
}

/// Each attempt holds the permits that `pass` needs, and none is held through a back-off.
pub async fn with_retries<T>(
    volume: &mut Volume,
    pass: Option<&Pass>,
    attempt: impl AsyncFn(&mut Volume) -> Result<T>,
) -> Result<T> {
    let (claim, supervisor) = (volume.claim.clone(), volume.supervisor.clone());
    let link = volume.batch.link.clone().filter(|_| !matches!(pass, Some(Pass::Confirm { .. })));
    let mut restarts = supervisor.restarts();
    loop {
        // Take the run's own permit first, so as not to hold a shared one while waiting.
        let link = supervisor.awaiting(OptionFuture::from(link.as_ref().map(Share::acquire)));
        let link = volume.stand_by_until(link).await;
        // Spare movers count against the limits, so a pass that takes them over takes their permits too.
        if volume.permits.is_empty() {
            volume.permits = acquire(&claim, pass.map_or(Priority::Ordinary, Pass::priority)).await;
        }
        let work = async {
            faults::panic_if_asked("volume", &claim.item.source.name);
            attempt(volume).await
        };
        let failure = match supervisor.attempt(work).await {
            Ok(output) => return Ok(output),
            Err(failure) => failure,
        };
        drop((link, std::mem::take(&mut volume.permits)));
        if failure.is_transient() {
            claim.report(VolumeEvent::Delayed(format!("Will try again: {failure}")));
        }
        // Progress is the bytes done: a busy volume would keep raising the bytes sent, in a pass that never ends.
        restarts.back_off(failure, volume.traffic.bytes_done).await?;
    }
}

async fn acquire(Claim { run, node, .. }: &Claim, priority: Priority) -> Vec<Permit> {
    let share = match priority {
        Priority::Ordinary => run.volume_permits(),
        Priority::Urgent => run.volume_permits().urgent(),
        Priority::Reserved(reserved) => {
            let shares = [reserved, run.volume_permits().urgent()];
            return vec![select_all(shares.iter().map(|share| Box::pin(share.acquire()))).await.0];
        }
    };
    let on_node = node.as_ref().map(|node| share.of(&run.clusters.settings.pools.nodes.of(node)));
    stream::iter(on_node.iter().chain([&share])).then(Share::acquire).collect().await
}

async fn copy(volume: &mut Volume, pass: &Pass, snapshot: Option<&Snapshot>) -> Result<PassResult> {
    let (claim, priority, is_warm) = (volume.claim.clone(), pass.priority(), matches!(pass, Pass::Warm));
    claim.enter(State::InProgress, "Starting the movers");
    let live = match ensure_destination_claim(&claim, matches!(priority, Priority::Reserved(_))).await? {
        Ok(live) => live,
        Err(reason) => return Ok(PassResult::Skipped(reason)),
    };
    // A pass that cannot wait is spared the checks that an earlier one has just made.
    let needs_vetting = !volume.is_vetted || matches!(priority, Priority::Ordinary);
    if needs_vetting {
        volume.shortfall = room::await_disk(&claim, &live).await?;
    }
    let (movers, users) = start_movers(volume, snapshot).await?;
    if needs_vetting {
        guard::check_contents(&claim, &movers.receiver).await?;
        room::make(&claim, &movers, live.annotation(keys::COPY_CHECKPOINT).is_none()).await?;
        if volume.shortfall.is_none() {
            volume.shortfall = room::await_filesystem(&claim).await?;
        }
    }
    let reading = transfer::run(volume, &movers, &live, users, pass, snapshot).await?;
    volume.is_vetted = true;
    if reading.staged.is_none() {
        record::store_checkpoint(&claim, &reading.outcome.checkpoint).await?;
        if !is_warm {
            control::tidy(&claim, &movers.receiver).await?;
        }
    }
    let is_settled = matches!(pass, Pass::Final { .. }) || (pass.confirms() && reading.changed.is_none());
    let progress = match &reading.staged {
        _ if is_warm => "Warm",
        Some(_) => "Staged",
        None => "Copied, and waiting for the namespace's other claims",
    };
    volume.reading = Some(reading.clone());
    if reading.is_by_journal && claim.run.spec().cutover {
        keep_for_a_recheck(volume, movers);
    } else {
        let may_recur = !is_settled || claim.keeps_its_movers();
        keep_or_dismiss(volume, movers, pass, snapshot.is_none() && may_recur).await?;
    }
    claim.enter(State::InProgress, progress);
    Ok(PassResult::Read(reading.into()))
}

async fn confirm(volume: &mut Volume, pass: &Pass, snapshot: Option<&Snapshot>) -> Result<PassResult> {
    let (claim, Some(mut reading)) = (volume.claim.clone(), volume.reading.clone()) else {
        return Ok(PassResult::Deferred);
    };
    claim.enter(State::InProgress, "Looking for changes since it was read");
    let (movers, _) = start_movers(volume, snapshot).await?;
    reading.changed = control::confirm(&claim, &movers.sender, &reading.outcome.checkpoint).await?;
    keep_or_dismiss(volume, movers, pass, snapshot.is_none()).await?;
    Ok(PassResult::Read(reading.into()))
}

pub async fn recheck(volume: &mut Volume) -> Result<Option<String>> {
    let Some(reading) = volume.reading.as_ref().filter(|reading| reading.is_by_journal) else {
        return Ok(None);
    };
    control::confirm(&volume.claim, &Movers::sender_of(&volume.claim), &reading.outcome.checkpoint).await
}

/// The cutover removes the receiver as it starts the application.
fn keep_for_a_recheck(volume: &mut Volume, movers: Movers) {
    volume.spare_movers = vec![movers.sender];
    volume.permits.clear();
}

/// Also gives the pods that may write to what the sender reads.
async fn start_movers(volume: &mut Volume, snapshot: Option<&Snapshot>) -> Result<(Movers, Vec<Object>)> {
    volume.spare_movers.clear();
    let kept = &volume.claim.run.migration.shared.kept_movers;
    volume.journal.permits.extend(kept.take(&Movers::sender_of(&volume.claim).pod));
    let users =
        if snapshot.is_none() { source_pods::settled_users(&volume.claim).await? } else { Vec::new() };
    let ask_for_room = || volume.batch.room_wanted.send_replace(());
    let name = snapshot.map(|snapshot| &*snapshot.name);
    let started = Movers::start(&volume.claim, name, users.first(), ask_for_room).await;
    if started.as_ref().is_err_and(|failure| failure.cause() == Some(Cause::QuotaExceeded)) {
        ask_for_room();
    }
    Ok((started?, users))
}

/// A receiver that holds a stage stays for the commit, whatever becomes of its sender.
async fn keep_or_dismiss(volume: &mut Volume, movers: Movers, pass: &Pass, may_recur: bool) -> Result<()> {
    let receiver = Some(movers.receiver).filter(|_| !volume.is_staged());
    volume.spare_movers = [movers.sender].into_iter().chain(receiver).collect();
    let (claim, is_warm) = (&volume.claim, matches!(pass, Pass::Warm));
    // A waiting sender would keep the application from a claim that mounts only once.
    let may_wait =
        is_warm || claim.keeps_its_movers() || !(claim.is_independent || claim.storage.mounts_once);
    if !(may_recur && may_wait) {
        return volume.dismiss_movers().await;
    }
    if is_warm || claim.keeps_its_movers() || matches!(pass.priority(), Priority::Reserved(_)) {
        // These movers are needed for a stop, a hold or the next run, so they make way for no other run.
        volume.permits.clear();
    }
    Ok(())
}
