//! The part of a pass in which data moves: what the movers are asked, and what is made of their answer.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::time::Instant;

use super::commands::{Pass, Priority, Reading};
use super::forecast::Forecast;
use super::snapshot::Snapshot;
use super::state::{Traffic, Volume};
use super::{record, source_pods};
use crate::activation::staged::receiver_spec;
use crate::api::{Consistency, CopyState, Evidence, Object, Staged, State, WholeCopy, keys};
use crate::apply::claim_users;
use crate::config::Config;
use crate::migration::claim::Claim;
use crate::migration::movers::Movers;
use crate::migration::movers::control::{self, PassError};
use crate::migration::status::VolumeEvent;
use crate::mover::{Journalling, MoverError, PassReport, PassRequest, Progress, SourceState};
use crate::plan::pods;
use crate::supervision::{Failure, Result};
use crate::telemetry::TOTALS;

/// A commit replays every layer, so a copy that is kept warm for hours begins its stage afresh.
const MOST_LAYERS: u32 = 32;

/// `live` is the destination's claim, and `users` the pods that have the source's.
pub async fn run(
    volume: &mut Volume,
    movers: &Movers,
    live: &Object,
    mut users: Vec<Object>,
    pass: &Pass,
    snapshot: Option<&Snapshot>,
) -> Result<Reading> {
    let (claim, round, is_warm) =
        (volume.claim.clone(), volume.batch.round.clone(), matches!(pass, Pass::Warm));
    let (spec, is_idle) = (claim.run.spec(), users.is_empty() && !volume.has_outside_writer);
    let time = snapshot.map_or_else(Timestamp::now, |snapshot| snapshot.time).strftime("%FT%TZ").to_string();
    let staged = stages_over(&claim, live).then(|| Staged {
        round: round.clone(),
        receiver: receiver_spec(&movers.receivers_pod),
        outcome: None,
    });
    let last = volume.reading.as_ref().map(|last| last.forecast);
    volume
        .reading
        .take_if(|last| staged.is_none() || last.staged.is_none() || (is_warm && last.layers >= MOST_LAYERS));
    let (checkpoint, layers) = match &volume.reading {
        Some(below) => (Some(below.outcome.checkpoint.clone()), below.layers + 1),
        None => (live.annotation(keys::COPY_CHECKPOINT).map(str::to_owned), 1),
    };
    let journalling = match snapshot {
        Some(_) => Journalling::Off,
        None => volume.journal.plan(&claim, movers, &users, pass),
    };
    let request = PassRequest {
        checkpoint,
        source: source_state(&claim, snapshot, is_idle).await?,
        confirm: pass.confirms(),
        verify: spec.verify && !is_warm,
        bandwidth_limit: bandwidth(&claim, pass, &claim.run.config()),
        allow_empty_source: claim.run.planner.may_overwrite(&claim.item.target),
        waive_ownership: spec.waive_ownership,
        stage: staged.is_some(),
        journalling,
        ..Default::default()
    };
    match &staged {
        Some(staged) => record::mark_staged(&claim, staged.clone(), CopyState::Complete).await?,
        None => record::mark_incomplete(&claim, live).await?,
    }
    let is_a_repeat = !matches!(pass.priority(), Priority::Ordinary);
    claim.enter(State::InProgress, if is_a_repeat { "Copying the last changes" } else { "Copying" });
    let (began, start) = (Instant::now(), Timestamp::now());
    let report = match send(&claim, &mut volume.traffic, movers, pass, request).await {
        Ok(report) => report,
        Err(error) => return Err(recover(volume, live, error).await?),
    };
    volume.journal.learn(&claim, movers, pass, &report);
    let below = volume.reading.as_ref().map_or(0, |below| below.bytes_staged);
    let bytes_staged = if staged.is_some() { below.saturating_add(report.progress.bytes_sent) } else { 0 };
    let forecast = Forecast::after(&claim, began.elapsed(), &report, snapshot.is_some(), bytes_staged);
    let could_have_a_journal =
        last.is_none() && journalling == Journalling::Off && volume.journal.is_worth_it(&claim);
    volume.skipped.recur(report.skipped);
    if snapshot.is_none() {
        users.extend(claim_users(&claim.source(), &claim.item.source).await?);
    }
    let consistency = match snapshot {
        Some(_) => Consistency::Snapshot,
        None if is_idle && users.is_empty() => Consistency::Stopped,
        None if claim.is_independent => Consistency::Independent,
        None => Consistency::Live,
    };
    let is_of_every_claim = spec.selectors.is_empty() && spec.exclude_selectors.is_empty();
    let checkpoint = report.checkpoint;
    Ok(Reading {
        outcome: WholeCopy { checkpoint, consistency, time, instant: round, is_of_every_claim },
        changed: report.changed,
        forecast,
        wants_another: !forecast.is_settled(last) || could_have_a_journal,
        is_by_journal: journalling == Journalling::Spend && report.walked_because.is_none(),
        users: users.iter().map(|pod| pod.uid().to_owned()).collect(),
        bytes_sent: volume.traffic.bytes_sent,
        staged,
        layers,
        bytes_staged,
        evidence: report.verified.map(control::contents).map(|contents| Evidence {
            source: contents.clone(),
            destination: contents,
            differences: 0,
            start_timestamp: Some(Time(start)),
            finish_timestamp: Some(Time(Timestamp::now())),
        }),
    })
}

/// Whether the pass is staged, to protect a whole copy. Otherwise it is written in place.
fn stages_over(claim: &Claim, live: &Object) -> bool {
    let is_counted_on = claim.item.was_copied_from(live) || live.annotation(keys::COPY_STANDBY).is_some();
    CopyState::is_whole(live)
        && live.annotation(keys::STARTED).is_none()
        && claim.run.spec().stage_changes.unwrap_or(is_counted_on)
}

async fn source_state(claim: &Claim, snapshot: Option<&Snapshot>, is_idle: bool) -> Result<SourceState> {
    let Some(snapshot) = snapshot else {
        return Ok(if is_idle { SourceState::Stopped } else { SourceState::Live });
    };
    if !claim.storage.is_frozen || claim.mount.is_empty() {
        return Ok(SourceState::Snapshot);
    }
    // The original must have stayed mounted from before the snapshot was taken until now.
    let users = claim_users(&claim.source(), &claim.item.source).await?;
    let has_stayed_mounted = pods::mount_of(&claim.item.source.name, &users) == claim.mount;
    Ok(if has_stayed_mounted {
        SourceState::frozen(snapshot.asked.elapsed(), &claim.mount)
    } else {
        SourceState::Snapshot
    })
}

fn bandwidth(claim: &Claim, pass: &Pass, config: &Config) -> Option<u64> {
    match pass.priority() {
        Priority::Reserved(_) => claim.run.spec().bytes_per_second(),
        Priority::Ordinary | Priority::Urgent => claim.run.bandwidth(config),
    }
}

async fn send(
    claim: &Claim,
    traffic: &mut Traffic,
    movers: &Movers,
    pass: &Pass,
    request: PassRequest,
) -> Result<PassReport, PassError> {
    let (started, before) = (Instant::now(), *traffic);
    let show = |Progress { bytes_total: total, bytes_done: done, bytes_sent, .. }, path| {
        let so_far = before.bytes_sent.saturating_add(bytes_sent);
        let newly_sent = so_far.saturating_sub(traffic.bytes_sent);
        *traffic = Traffic { bytes_sent: so_far, bytes_done: done, path: Some(path) };
        TOTALS.bytes_sent.inc_by(newly_sent);
        // A later pass that has little to send says nothing of the link.
        let rate = (bytes_sent >= before.bytes_sent.min(8 << 20))
            .then(|| (bytes_sent as f64 / started.elapsed().as_secs_f64()) as u64);
        claim.report(VolumeEvent::Progress { total, done, newly_sent, rate, path });
    };
    let (limit, node) = (request.bandwidth_limit, movers.senders_pod.text("/spec/nodeName"));
    let is_read_in_place = matches!(request.source, SourceState::Live | SourceState::Stopped);
    tokio::select! {
        () = claim.run.clusters.settings.become_such(|config| bandwidth(claim, pass, config) != limit) => Err(PassError::NewBandwidth),
        report = control::pass(claim, movers, request, before.path, show) => report,
        pod = source_pods::wanted_elsewhere(claim, node), if is_read_in_place => Err(PassError::WantedElsewhere(pod)),
    }
}

/// Puts right what a failed pass can, and says whether to try again.
async fn recover(volume: &mut Volume, live_before: &Object, error: PassError) -> Result<Failure> {
    let claim = &*volume.claim;
    match error {
        PassError::BeforeStart(failure) => record::restore(claim, live_before).await.map(|()| failure),
        PassError::NewBandwidth => Ok(Failure::transient("limits.volume_bandwidth has changed")),
        PassError::WantedElsewhere(pod) => {
            Movers::sender_of(claim).delete().await?;
            Ok(Failure::transient(format!(
                "pod {pod} needs the volume on another node, so the mover follows it"
            )))
        }
        PassError::Mover(error @ MoverError::SourceChanged { .. }) => {
            let has_users = !claim_users(&claim.source(), &claim.item.source).await?.is_empty();
            volume.has_outside_writer = !has_users && claim.allows("ReadWriteMany");
            let may_pass = has_users || volume.has_outside_writer;
            Ok(if may_pass { Failure::transient(error) } else { Failure::permanent(error) })
        }
        PassError::Mover(error @ MoverError::CannotStage { .. }) => {
            // The same block may be in several layers, and one alone may fit.
            if volume.reading.take().is_some() {
                return Ok(Failure::transient(error));
            }
            record::annotate(claim, |live| live.remove_annotation(keys::COPY_STAGE)).await?;
            Ok(Failure::permanent(format!(
                "{error}; the destination keeps its last whole state. Enlarge the claim, or let it be torn while it is \
                 written: pass --in-place, or set stageChanges to false"
            )))
        }
        PassError::Mover(error) => {
            if error.precedes_any_write() {
                record::restore(claim, live_before).await?;
            }
            let shortfall = volume.shortfall.iter().map(|note| format!("; {note}")).collect::<String>();
            Ok(control::failure(claim, error).reword(|cause| cause + &shortfall))
        }
    }
}
