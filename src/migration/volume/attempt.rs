//! One attempt at one pass over a claim.

use std::rc::Rc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::actor::Pass;
use super::claim::Volume;
use super::commit::Uncommitted;
use super::movers::Movers;
use super::snapshot::{self, Snapshot};
use super::transfer::{self, Setback};
use super::{guard, record, room, survey};
use crate::activation::staged::receiver_spec;
use crate::api::{Consistency, CopyState, NetworkPath, Object, Staged, State, VolumeEntry, WholeCopy, keys};
use crate::apply::claim_users;
use crate::config::Config;
use crate::mover::{MoverError, PassReport, PassRequest, Progress, SourceState};
use crate::supervision::Failure;
use crate::telemetry::TOTALS;

pub async fn attempt(volume: Rc<Volume>, pass: Pass) -> Result<(), Failure> {
    let (volume, is_final) = (&*volume, matches!(pass, Pass::Final { .. }));
    volume.enter(State::InProgress, "Starting the movers");
    let Some(claim) = volume.claim_there().await? else { return Ok(()) };
    // A final pass spares the application the wait for checks that a warm one has just made.
    let is_vetted = is_final && volume.landing.borrow().is_some();
    if !is_vetted {
        room::await_disk(volume, &claim).await?;
    }
    let source = Source::of(volume).await?;
    let movers = Movers::start(volume, source.users.first()).await?;
    if !is_vetted {
        vet(volume, &movers, &claim).await?;
    }
    let staged = staging(volume, &movers, &claim);
    // A stage is measured against the volume, so a warm one would save the final one nothing.
    let is_pointless = staged.is_some() && matches!(pass, Pass::Warm);
    let copied =
        if is_pointless { None } else { Some(copy(volume, &movers, &claim, source, &pass, &staged).await?) };
    volume.landing.replace(Some(movers.receivers_pod.text("/spec/nodeName").to_owned()));
    if let Some((outcome, report)) = copied {
        // One that was written in place is whole only together with its neighbours.
        if volume.run.spec().stages_changes() && !matches!(pass, Pass::Warm) {
            if staged.is_some() {
                movers.sender.delete().await?
            } else {
                movers.remove().await?
            }
            volume.report(|entry| entry.consistency = Some(outcome.consistency));
            volume.staged.replace(Some(Uncommitted { staged, outcome, report }));
            volume.enter(State::InProgress, "Staged");
            return Ok(());
        }
        let spec = volume.run.spec();
        let claim = if spec.stages_changes() && !spec.cutover {
            record::mark_warm(volume, &outcome.checkpoint).await?
        } else {
            record::mark_complete(volume, &outcome).await?
        };
        if !matches!(pass, Pass::Warm) {
            let reason = record::sum_up(volume, &claim, &report).await?;
            movers.remove().await?;
            // A final pass is done only once its hold is known to have lasted.
            volume.enter(if is_final { State::InProgress } else { State::Successful }, &reason);
            return Ok(());
        }
    }
    volume.enter(
        State::InProgress,
        if volume.run.spec().cutover { "Warm" } else { "Waiting for the pre rule" },
    );
    Ok(())
}

/// What a pass reads.
struct Source {
    snapshot: Option<Snapshot>,
    /// The pods that may write to it.
    users: Vec<Object>,
}

impl Source {
    async fn of(volume: &Volume) -> Result<Self, Failure> {
        let snapshot = volume.snapshot.borrow().clone();
        let users = match &snapshot {
            Some(snapshot) => snapshot::expose(volume, snapshot).await.map(|()| Vec::new())?,
            None => survey::settled_users(volume).await?,
        };
        Ok(Self { snapshot, users })
    }
}

/// Makes sure that the destination's volume may be written, and is large enough.
async fn vet(volume: &Volume, movers: &Movers<'_>, claim: &Object) -> Result<(), Failure> {
    let checkpoint = claim.annotation(keys::COPY_CHECKPOINT);
    // Drover's own unfinished pass leaves a volume written.
    if !matches!(CopyState::of(claim), Some(CopyState::Incomplete | CopyState::Committing)) {
        guard::check_contents(volume, movers, checkpoint).await?;
    }
    room::make(volume, movers, checkpoint.is_none()).await
}

/// `None` for a pass in place: there is no whole copy to protect, or no way to.
fn staging(volume: &Volume, movers: &Movers<'_>, claim: &Object) -> Option<Staged> {
    let is_whole =
        CopyState::of(claim) == Some(CopyState::Complete) && claim.annotation(keys::STARTED).is_none();
    (volume.run.spec().stages_changes() && is_whole && !volume.has_no_room_to_stage.get()).then(|| Staged {
        round: volume.run.round.clone(),
        receiver: receiver_spec(&movers.receivers_pod),
        outcome: None,
    })
}

async fn copy(
    volume: &Volume,
    movers: &Movers<'_>,
    claim: &Object,
    Source { snapshot, mut users }: Source,
    pass: &Pass,
    staged: &Option<Staged>,
) -> Result<(WholeCopy, PassReport), Failure> {
    let (spec, is_idle) = (volume.run.spec(), users.is_empty() && !volume.has_outside_writer.get());
    let time = snapshot.as_ref().map_or_else(Timestamp::now, |snapshot| snapshot.time);
    let request = PassRequest {
        checkpoint: claim.annotation(keys::COPY_CHECKPOINT).map(str::to_owned),
        source: match &snapshot {
            Some(snapshot) => SourceState::Snapshot { age: snapshot.asked.elapsed() },
            None if is_idle => SourceState::Stopped,
            None => SourceState::Live,
        },
        verify: spec.verify && !matches!(pass, Pass::Warm),
        bandwidth_limit: bandwidth(volume, pass, &volume.run.config()),
        allow_empty_source: volume.run.planner.may_overwrite(&volume.claim.target),
        waive_ownership: spec.waive_ownership,
        stage: staged.is_some(),
        ..Default::default()
    };
    match staged {
        Some(staged) => record::mark_staged(volume, staged.clone(), CopyState::Complete).await?,
        None => record::mark_incomplete(volume, claim).await?,
    }
    volume.enter(
        State::InProgress,
        match pass {
            _ if volume.has_no_room_to_stage.get() => "Copying in place, and torn until that ends",
            Pass::Final { .. } => "Copying the last changes",
            _ => "Copying",
        },
    );
    let report = match send(volume, movers, pass, request).await {
        Ok(report) => report,
        Err(setback) => return Err(recover(volume, claim, setback).await?),
    };
    let consistency = if snapshot.is_some() {
        movers.sender.delete().await?;
        Consistency::Snapshot
    } else {
        users.extend(claim_users(&volume.here(), &volume.claim.source).await?);
        if is_idle && users.is_empty() { Consistency::Stopped } else { Consistency::Live }
    };
    volume.quiet_users.replace((report.changed_during_pass == 0).then_some(users));
    let (checkpoint, time) = (report.checkpoint.clone(), time.strftime("%FT%TZ").to_string());
    Ok((WholeCopy { checkpoint, consistency, time }, report))
}

fn bandwidth(volume: &Volume, pass: &Pass, config: &Config) -> Option<u64> {
    match pass {
        Pass::Final { .. } => volume.run.spec().bytes_per_second(),
        Pass::Inspection | Pass::Only | Pass::Warm => volume.run.bandwidth(config),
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
            volume.has_no_room_to_stage.set(true);
            let note = format!("it was copied in place, and torn meanwhile, since {error}");
            volume
                .run
                .subject
                .warn(
                    "Torn",
                    &format!("{}: {error}, so it is torn until this pass ends", volume.claim.target),
                )
                .await;
            volume.notes.borrow_mut().push(note);
            Ok(Failure::transient(error))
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
