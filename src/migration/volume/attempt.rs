//! One attempt at one pass over a claim.

use std::rc::Rc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::actor::{Pass, Turn};
use super::claim::{Reading, Volume};
use super::movers::Movers;
use super::transfer::{self, Setback};
use super::{guard, record, room, survey};
use crate::activation::staged::receiver_spec;
use crate::api::{Consistency, CopyState, NetworkPath, Object, Staged, State, VolumeEntry, WholeCopy, keys};
use crate::apply::claim_users;
use crate::config::Config;
use crate::mover::{MoverError, PassReport, PassRequest, Progress, SourceState};
use crate::plan::pods;
use crate::supervision::Failure;
use crate::telemetry::TOTALS;

/// A commit replays every layer, so a copy that is kept warm for hours begins its stage afresh.
const MOST_LAYERS: u32 = 32;

pub async fn attempt(volume: Rc<Volume>, pass: Pass) -> Result<(), Failure> {
    let volume = &*volume;
    volume.enter(State::InProgress, "Starting the movers");
    let Some(claim) = volume.claim_there().await? else { return Ok(()) };
    // A pass that cannot wait is spared the checks that an earlier one has just made.
    let is_vetted = !matches!(pass.turn(), Turn::Ordinary) && volume.landing.borrow().is_some();
    if !is_vetted {
        room::await_disk(volume, &claim).await?;
    }
    let (movers, users) = start_movers(volume).await?;
    if !is_vetted {
        guard::check_contents(volume, &movers.receiver).await?;
        room::make(volume, &movers, claim.annotation(keys::COPY_CHECKPOINT).is_none()).await?;
    }
    let reading = copy(volume, &movers, &claim, users, &pass).await?;
    volume.landing.replace(Some(movers.receivers_pod.text("/spec/nodeName").to_owned()));
    let (is_warm, is_staged) = (matches!(pass, Pass::Warm), reading.staged.is_some());
    if !is_staged {
        record::store_checkpoint(volume, &reading.outcome.checkpoint).await?;
        if !is_warm {
            transfer::tidy(volume, &movers.receiver).await?;
        }
    }
    let is_settled = matches!(pass, Pass::Copy { confirms: true, .. }) && reading.changed.is_none();
    volume.reading.replace(Some(reading));
    leave(volume, movers, is_warm || (!is_settled && volume.keeps_sender())).await?;
    let news = if is_warm {
        "Warm"
    } else if is_staged {
        "Staged"
    } else {
        "Copied, and waiting for the namespace's other claims"
    };
    volume.enter(State::InProgress, news);
    Ok(())
}

/// Looks at the source again, for any change since the last pass read it.
pub async fn confirm(volume: Rc<Volume>) -> Result<(), Failure> {
    let Some(reading) = volume.reading.borrow().clone() else { return Ok(()) };
    volume.enter(State::InProgress, "Looking for changes since it was read");
    let (movers, _) = start_movers(&volume).await?;
    let changed = transfer::confirm(&volume, &movers.sender, &reading.outcome.checkpoint).await?;
    volume.reading.replace(Some(Reading { changed, ..reading }));
    leave(&volume, movers, volume.keeps_sender()).await
}

/// Also gives the pods that may write to what the sender reads.
async fn start_movers(volume: &Volume) -> Result<(Movers<'_>, Vec<Object>), Failure> {
    volume.idle_movers.forget(&volume.claim.source_uid);
    let is_live = volume.snapshot.borrow().is_none();
    let users = if is_live { survey::settled_users(volume).await? } else { Vec::new() };
    match Movers::start(volume, users.first()).await {
        Err(failure) if failure.to_string().contains("exceeded quota") => {
            volume.idle_movers.dismiss_all().await.and(Err(failure))
        }
        started => Ok((started?, users)),
    }
}

/// A receiver that holds a stage stays for the commit, whatever becomes of its sender.
async fn leave(volume: &Volume, movers: Movers<'_>, are_wanted_again: bool) -> Result<(), Failure> {
    let Movers { sender, receiver, .. } = movers;
    let spare = [Some(sender), Some(receiver).filter(|_| !volume.is_staged())];
    volume.idle_movers.keep(&volume.claim.source_uid, spare.into_iter().flatten().collect());
    // The next pass reads another snapshot, or none.
    if are_wanted_again && volume.snapshot.borrow().is_none() {
        return Ok(());
    }
    volume.idle_movers.dismiss(&volume.claim.source_uid).await
}

/// `None` for a pass in place: there is no whole copy to protect, or no wish to.
fn staging(volume: &Volume, movers: &Movers<'_>, claim: &Object) -> Option<Staged> {
    let is_whole = CopyState::is_whole(claim) && claim.annotation(keys::STARTED).is_none();
    (volume.stages_over(claim) && is_whole).then(|| Staged {
        round: volume.run.round.clone(),
        receiver: receiver_spec(&movers.receivers_pod),
        outcome: None,
    })
}

async fn copy(
    volume: &Volume,
    movers: &Movers<'_>,
    claim: &Object,
    mut users: Vec<Object>,
    pass: &Pass,
) -> Result<Reading, Failure> {
    let (spec, is_idle) = (volume.run.spec(), users.is_empty() && !volume.has_outside_writer.get());
    let (snapshot, staged) = (volume.snapshot.borrow().clone(), staging(volume, movers, claim));
    let time = snapshot.as_ref().map_or_else(Timestamp::now, |snapshot| snapshot.time);
    let is_spent = |last: &mut Reading| matches!(pass, Pass::Warm) && last.layers >= MOST_LAYERS;
    volume.reading.borrow_mut().take_if(|last| staged.is_none() || last.staged.is_none() || is_spent(last));
    let below = volume.reading.borrow().clone();
    let request = PassRequest {
        checkpoint: match &below {
            Some(below) => Some(below.outcome.checkpoint.clone()),
            None => claim.annotation(keys::COPY_CHECKPOINT).map(str::to_owned),
        },
        source: match &snapshot {
            Some(snapshot) if volume.storage.is_frozen && has_stayed_mounted(volume).await? => {
                SourceState::frozen(snapshot.asked.elapsed(), &volume.mount)
            }
            Some(_) => SourceState::Snapshot,
            None if is_idle => SourceState::Stopped,
            None => SourceState::Live,
        },
        confirm: matches!(pass, Pass::Copy { confirms: true, .. }),
        verify: spec.verify && !matches!(pass, Pass::Warm),
        bandwidth_limit: bandwidth(volume, pass, &volume.run.config()),
        allow_empty_source: volume.run.planner.may_overwrite(&volume.claim.target),
        waive_ownership: spec.waive_ownership,
        stage: staged.is_some(),
        ..Default::default()
    };
    match &staged {
        Some(staged) => record::mark_staged(volume, staged.clone(), CopyState::Complete).await?,
        None => record::mark_incomplete(volume, claim).await?,
    }
    let is_a_repeat = !matches!(pass.turn(), Turn::Ordinary);
    volume.enter(State::InProgress, if is_a_repeat { "Copying the last changes" } else { "Copying" });
    let report = match send(volume, movers, pass, request).await {
        Ok(report) => report,
        Err(setback) => return Err(recover(volume, claim, setback).await?),
    };
    volume.skipped.borrow_mut().recur(report.skipped);
    if snapshot.is_none() {
        users.extend(claim_users(&volume.here(), &volume.claim.source).await?);
    }
    let consistency = match snapshot {
        Some(_) => Consistency::Snapshot,
        None if is_idle && users.is_empty() => Consistency::Stopped,
        None if volume.is_independent => Consistency::Independent,
        None => Consistency::Live,
    };
    let (time, instant) = (time.strftime("%FT%TZ").to_string(), volume.run.round.clone());
    let is_of_every_claim = spec.selectors.is_empty() && spec.exclude_selectors.is_empty();
    Ok(Reading {
        outcome: WholeCopy { checkpoint: report.checkpoint, consistency, time, instant, is_of_every_claim },
        layers: below.map_or(0, |below| below.layers) + 1,
        changed: report.changed,
        staged,
        users,
    })
}

/// From before its snapshot was taken until now.
async fn has_stayed_mounted(volume: &Volume) -> Result<bool, Failure> {
    let users = claim_users(&volume.here(), &volume.claim.source).await?;
    Ok(!volume.mount.is_empty() && pods::mount_of(&volume.claim.source.name, &users) == volume.mount)
}

fn bandwidth(volume: &Volume, pass: &Pass, config: &Config) -> Option<u64> {
    match pass.turn() {
        Turn::Reserved(_) => volume.run.spec().bytes_per_second(),
        Turn::Ordinary | Turn::Urgent => volume.run.bandwidth(config),
    }
}

async fn send(
    volume: &Volume,
    movers: &Movers<'_>,
    pass: &Pass,
    request: PassRequest,
) -> Result<PassReport, Setback> {
    let (started, VolumeEntry { bytes_sent, transport, .. }) = (Instant::now(), volume.entry());
    let show = |progress: Progress, path: NetworkPath| {
        volume.report(|entry| {
            (entry.bytes_total, entry.bytes_done) = (progress.bytes_total, progress.bytes_done);
            let so_far = bytes_sent.saturating_add(progress.bytes_sent);
            TOTALS.bytes_sent.inc_by(so_far.saturating_sub(std::mem::replace(&mut entry.bytes_sent, so_far)));
            // A later pass that has little to send says nothing of the link.
            if progress.bytes_sent >= bytes_sent.min(8 << 20) {
                entry.bytes_per_second =
                    (progress.bytes_sent as f64 / started.elapsed().as_secs_f64()) as u64;
            }
            entry.transport = Some(path);
        });
    };
    let (settings, limit) = (&volume.run.subject.shared.settings, request.bandwidth_limit);
    tokio::select! {
        () = settings.become_such(|config| bandwidth(volume, pass, config) != limit) => Err(Setback::NewBandwidth),
        report = transfer::pass(volume, movers, request, transport, show) => report,
        pod = survey::wanted_elsewhere(volume, &movers.senders_node), if volume.snapshot.borrow().is_none() => Err(Setback::WantedElsewhere(pod)),
    }
}

/// Puts right what a failed pass can, and says whether to try again.
async fn recover(volume: &Volume, claim_before: &Object, setback: Setback) -> Result<Failure, Failure> {
    match setback {
        Setback::BeforeStart(failure) => record::restore(volume, claim_before).await.map(|()| failure),
        Setback::NewBandwidth => Ok(Failure::transient("limits.volume_bandwidth has changed")),
        Setback::WantedElsewhere(pod) => {
            Movers::sender_of(volume).delete().await?;
            Ok(Failure::transient(format!(
                "pod {pod} needs the volume on another node, so the mover follows it"
            )))
        }
        Setback::Mover(error @ MoverError::SourceChanged { .. }) => {
            let has_users = !claim_users(&volume.here(), &volume.claim.source).await?.is_empty();
            volume.has_outside_writer.set(!has_users && volume.allows("ReadWriteMany"));
            let is_explained = has_users || volume.has_outside_writer.get();
            Ok(if is_explained { Failure::transient(error) } else { Failure::permanent(error) })
        }
        Setback::Mover(error @ MoverError::CannotStage { .. }) => {
            // The same block may be in several layers, and one alone may fit.
            if volume.reading.take().is_some() {
                return Ok(Failure::transient(error));
            }
            record::annotate(volume, |claim| claim.remove_annotation(keys::COPY_STAGE)).await?;
            Ok(Failure::permanent(format!(
                "{error}; the destination keeps its last whole state. Enlarge the claim, or let it be torn while it is \
                 written: pass --in-place, or set stageChanges to false"
            )))
        }
        Setback::Mover(error) => {
            if error.precedes_any_write() {
                record::restore(volume, claim_before).await?;
            }
            let shortfall =
                volume.shortfall.borrow().iter().map(|note| format!("; {note}")).collect::<String>();
            Ok(transfer::failure(volume, error).reword(|cause| cause + &shortfall))
        }
    }
}
