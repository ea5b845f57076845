//! The volume actor: makes one pass over one claim.
//!
//! An actor exists only while it holds a permit. The destination claim's annotations record how
//! far its data has come, and running movers are adopted, so a restart loses nothing.

use std::rc::Rc;

use actix::prelude::*;
use futures::future::select_all;
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::claim::Volume;
use super::movers::Movers;
use super::transfer::{self, Setback};
use super::{guard, record, room, survey};
use crate::api::{Consistency, CopyState, NetworkPath, Object, State, VolumeEntry, keys};
use crate::apply::claim_users;
use crate::migration::lifecycle::Subject;
use crate::mover::{MoverError, PassReport, PassRequest, Progress, SourceState};
use crate::supervision::{Blueprint, Failure, Permit, Share, Worker, faults, supervise};

#[derive(Clone)]
pub enum Pass {
    /// No pre rule, so nothing would be gained by a second.
    Only,
    Warm,
    /// While the application is held or stopped. It can always use the permit in `reserve`.
    Final {
        reserve: Share,
    },
}

struct PassBlueprint {
    volume: Rc<Volume>,
    pass: Pass,
}

struct VolumeActor {
    volume: Rc<Volume>,
    pass: Pass,
    _permits: Vec<Permit>,
}

pub async fn make_pass(volume: &Rc<Volume>, pass: Pass) -> Result<(), Failure> {
    if volume.entry().status == State::Skipped {
        return Ok(());
    }
    let span = info_span!("volume", claim = %volume.claim.source.path());
    let outcome = supervise(PassBlueprint { volume: volume.clone(), pass }, volume.run.config().retry);
    outcome.instrument(span).await.inspect_err(|failure| volume.enter(State::Failed, &failure.to_string()))
}

impl Blueprint for PassBlueprint {
    type Worker = VolumeActor;

    /// Takes the narrowest permit first, so as not to sit on a wide one.
    async fn build(&mut self) -> VolumeActor {
        let Volume { run, node, .. } = &*self.volume;
        let (Subject { shared, uid, .. }, mut permits) = (&*run.subject, Vec::new());
        if let Some(link) = &run.link {
            permits.push(link.acquire().await);
        }
        if let Pass::Final { reserve } = &self.pass {
            let urgent = shared.volumes.urgent_share(uid);
            permits.push(select_all([reserve, &urgent].map(|share| Box::pin(share.acquire()))).await.0);
        } else {
            if let Some(node) = node {
                permits.push(shared.nodes.of(node).share(uid).acquire().await);
            }
            permits.push(shared.volumes.share(uid).acquire().await);
        }
        VolumeActor { volume: self.volume.clone(), pass: self.pass.clone(), _permits: permits }
    }

    /// Not the bytes sent, which a busy volume would keep raising though its pass never ends.
    fn progress(&self) -> u64 {
        self.volume.entry().bytes_done
    }

    async fn retrying(&mut self, failure: &Failure) {
        self.volume.report(|entry| entry.reason = format!("Will try again: {failure}"));
    }
}

impl Actor for VolumeActor {
    type Context = Context<Self>;
}

impl Worker for VolumeActor {
    type Output = ();

    fn work(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Result<(), Failure>> {
        faults::panic_if_asked("volume", &self.volume.claim.source.name);
        Box::pin(fut::wrap_future(attempt(self.volume.clone(), self.pass.clone())))
    }
}

async fn attempt(volume: Rc<Volume>, pass: Pass) -> Result<(), Failure> {
    let (volume, is_final) = (&*volume, matches!(pass, Pass::Final { .. }));
    volume.enter(State::InProgress, "Starting the movers");
    let Some(claim) = volume.claim_there().await? else { return Ok(()) };
    // A final pass spares the application the wait for checks that a warm one has just made.
    let is_vetted = is_final && volume.landing.borrow().is_some();
    if !is_vetted {
        room::await_disk(volume, &claim).await?;
    }
    let mut users = survey::settled_users(volume).await?;
    let movers = Movers::start(volume, users.first()).await?;
    let checkpoint = claim.annotation(keys::COPY_CHECKPOINT).map(str::to_owned);
    if !is_vetted {
        // Drover's own unfinished pass leaves a volume written.
        if CopyState::of(&claim) != Some(CopyState::Incomplete) {
            guard::check_contents(volume, &movers, checkpoint.as_deref()).await?;
        }
        room::make(volume, &movers, checkpoint.is_none()).await?;
    }

    let (spec, is_idle) = (volume.run.spec(), users.is_empty() && !volume.has_outside_writer.get());
    let request = PassRequest {
        checkpoint,
        source: if is_idle { SourceState::Stopped } else { SourceState::Live },
        verify: spec.verify && !matches!(pass, Pass::Warm),
        bandwidth_limit: spec.bytes_per_second(),
        allow_empty_source: volume.run.planner.may_overwrite(&volume.claim.target),
        waive_ownership: spec.waive_ownership,
        ..Default::default()
    };
    record::mark_incomplete(volume, &claim).await?;
    volume.enter(State::InProgress, if is_final { "Copying the last changes" } else { "Copying" });
    let report = match send(volume, &movers, request).await {
        Ok(report) => report,
        Err(setback) => return Err(recover(volume, &claim, setback).await?),
    };
    users.extend(claim_users(&volume.here(), &volume.claim.source).await?);
    let consistency = if is_idle && users.is_empty() { Consistency::Stopped } else { Consistency::Live };
    let claim = record::mark_complete(volume, &report.checkpoint, consistency).await?;
    volume.landing.replace(Some(movers.receivers_node.clone()));
    volume.quiet_users.replace((report.changed_during_pass == 0).then_some(users));
    if matches!(pass, Pass::Warm) {
        volume.enter(State::InProgress, if spec.cutover { "Warm" } else { "Waiting for the pre rule" });
        return Ok(());
    }
    let reason = describe(volume, &report, record::match_reclaim_policy(volume, &claim).await?);
    movers.remove().await?;
    // A final pass is done only once its hold is known to have lasted.
    volume.enter(if is_final { State::InProgress } else { State::Successful }, &reason);
    Ok(())
}

async fn send(volume: &Volume, movers: &Movers<'_>, request: PassRequest) -> Result<PassReport, Setback> {
    let (started, VolumeEntry { bytes_sent, transport, .. }) = (Instant::now(), volume.entry());
    let show = |progress: Progress, path: NetworkPath| {
        volume.report(|entry| {
            (entry.bytes_total, entry.bytes_done) = (progress.bytes_total, progress.bytes_done);
            entry.bytes_sent = bytes_sent.saturating_add(progress.bytes_sent);
            entry.bytes_per_second = (progress.bytes_sent as f64 / started.elapsed().as_secs_f64()) as u64;
            entry.transport = Some(path);
        });
    };
    tokio::select! {
        report = transfer::pass(volume, movers, request, transport, show) => report,
        pod = survey::wanted_elsewhere(volume, &movers.senders_node) => Err(Setback::WantedElsewhere(pod)),
    }
}

/// Puts right what a failed pass can, and says whether to try again.
async fn recover(volume: &Volume, claim_before: &Object, setback: Setback) -> Result<Failure, Failure> {
    match setback {
        Setback::BeforeStart(failure) => record::restore(volume, claim_before).await.map(|()| failure),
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

fn describe(volume: &Volume, report: &PassReport, policy_note: Option<String>) -> String {
    let changed = report.changed_during_pass;
    let notes = [
        Some("Volume migrated successfully".to_owned()),
        (changed > 0).then(|| format!("{changed} files changed while they were read")),
        (report.skipped_count > 0)
            .then(|| format!("{} skipped: {}", report.skipped_count, report.skipped.join(", "))),
        policy_note,
        volume.shortfall.borrow().clone(),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
