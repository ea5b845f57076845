//! The volume actor: makes one pass over one claim.
//!
//! An actor exists only while it holds a permit. The destination claim's annotations record how
//! far its data has come, and running movers are adopted, so a restart loses nothing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use actix::prelude::*;
use futures::{StreamExt, stream};
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::movers::Movers;
use super::survey::{self, Usage};
use super::{guard, room, transfer};
use crate::api::{Consistency, Kind, NetworkPath, Object, State, VolumeEntry, keys};
use crate::apply::{Applied, Order, claim_users};
use crate::cluster::{Cluster, ClusterError};
use crate::migration::ledger::Fact;
use crate::migration::lifecycle::Subject;
use crate::migration::run::Run;
use crate::mover::{PassReport, PassRequest, Progress};
use crate::plan::Item;
use crate::plan::placement::Consumer;
use crate::supervision::{Blueprint, Failure, Permit, Share, Worker, faults, supervise};

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    /// No pre rule, so nothing would be gained by a second.
    Only,
    Warm,
    /// While the pre rule holds the application.
    Final,
}

/// What outlives the actors of one claim.
pub struct Volume {
    pub(super) run: Rc<Run>,
    pub(super) claim: Rc<Item>,
    pub(super) consumer: Consumer,
    /// The limits that a pass takes a permit from, narrowest first, so as not to sit on a wide one.
    limits: Vec<Share>,
    entry: RefCell<VolumeEntry>,
    /// Files that changed during the last pass.
    changed: Cell<u64>,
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

impl Blueprint for PassBlueprint {
    type Worker = VolumeActor;

    async fn build(&mut self) -> VolumeActor {
        let _permits = stream::iter(&self.volume.limits).then(Share::acquire).collect().await;
        VolumeActor { volume: self.volume.clone(), pass: self.pass, _permits }
    }

    fn progress(&self) -> u64 {
        self.volume.entry.borrow().bytes_sent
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
        let (volume, pass) = (self.volume.clone(), self.pass);
        Box::pin(fut::wrap_future(async move { volume.attempt(pass).await }))
    }
}

impl Volume {
    pub fn new(run: &Rc<Run>, claim: Item, usage: &Usage, bytes_sent: u64) -> Rc<Self> {
        let entry = VolumeEntry {
            persistent_volume_claim: claim.source.name.clone(),
            namespace: claim.source.namespace.clone().unwrap_or_default(),
            volume: claim.volume.clone().unwrap_or_default(),
            bytes_sent,
            ..Default::default()
        };
        let Subject { shared, uid, .. } = &*run.subject;
        let on_node = usage.node_of(&claim.source.name).map(|node| shared.permits_of_node(node).share(uid));
        Rc::new(Self {
            limits: run.link.iter().cloned().chain(on_node).chain([shared.volumes.share(uid)]).collect(),
            consumer: usage.consumer_of(&claim.source.name),
            run: run.clone(),
            claim: Rc::new(claim),
            entry: entry.into(),
            changed: Cell::new(0),
        })
    }

    pub fn is_block(&self) -> bool {
        self.claim.desired.unpack().text("/spec/volumeMode") == "Block"
    }

    pub fn allows(&self, access_mode: &str) -> bool {
        self.claim.desired.unpack().items("/spec/accessModes").contains(&access_mode.into())
    }

    pub fn announce(&self) {
        self.enter(State::Pending, "Waiting for its turn");
    }

    pub async fn copy(self: &Rc<Self>, pass: Pass) -> Result<(), Failure> {
        if self.entry.borrow().status == State::Skipped {
            return Ok(());
        }
        let span = info_span!("volume", claim = %self.claim.source.path());
        let outcome = supervise(PassBlueprint { volume: self.clone(), pass }, self.run.config().retry);
        outcome.instrument(span).await.inspect_err(|failure| self.enter(State::Failed, &failure.to_string()))
    }

    /// Only once the hold is known to have lasted may a copy be called `Held`.
    pub async fn finish_after_hold(&self, held: &BTreeSet<String>) -> Result<(), Failure> {
        let VolumeEntry { namespace, status, consistency, .. } = self.entry.borrow().clone();
        if status == State::Skipped {
            return Ok(());
        }
        if consistency == Some(Consistency::Live) && held.contains(&namespace) && self.changed.get() == 0 {
            self.annotate(|claim| claim.annotate(keys::COPY_CONSISTENCY, &Consistency::Held.to_string()))
                .await?;
            self.report(|entry| entry.consistency = Some(Consistency::Held));
        }
        self.report(|entry| entry.status = State::Successful);
        Ok(())
    }

    async fn attempt(&self, pass: Pass) -> Result<(), Failure> {
        self.enter(State::InProgress, "Starting the movers");
        let Some(claim) = self.claim_there().await? else { return Ok(()) };
        let source_users = async || claim_users(&self.here(), &self.claim.source).await;
        let users = source_users().await?;
        let movers = Movers::start(self, users.first()).await?;
        let checkpoint = claim.annotation(keys::COPY_CHECKPOINT).map(str::to_owned);
        // Drover's own unfinished pass leaves a volume written, and a final pass follows a warm one.
        if claim.annotation(keys::COPY_STATE) != Some(keys::COPY_INCOMPLETE) && pass != Pass::Final {
            guard::check_contents(self, &movers, checkpoint.as_deref()).await?;
        }
        if pass != Pass::Final {
            room::make(self, &movers, checkpoint.is_none()).await?;
        }
        guard::mark_incomplete(self, &claim).await?;

        self.enter(
            State::InProgress,
            if pass == Pass::Final { "Copying the last changes" } else { "Copying" },
        );
        let request = PassRequest {
            checkpoint,
            verify: self.run.spec().verify && pass != Pass::Warm,
            bandwidth_limit: self.run.spec().bytes_per_second(),
            allow_empty_source: self.run.planner.may_overwrite(&self.claim.target),
            ..Default::default()
        };
        let report = self.transfer(&movers, request).await?;
        let was_idle =
            users.is_empty() && report.changed_during_pass == 0 && source_users().await?.is_empty();
        let consistency = if was_idle { Consistency::Stopped } else { Consistency::Live };
        let claim = self.mark_complete(&report, consistency).await?;
        self.changed.set(report.changed_during_pass);
        self.report(|entry| entry.consistency = Some(consistency));
        if pass == Pass::Warm {
            self.enter(State::InProgress, "Waiting for the pre rule");
            return Ok(());
        }
        let reason = describe(&report, self.match_reclaim_policy(&claim).await?);
        movers.remove().await?;
        self.enter(if pass == Pass::Only { State::Successful } else { State::InProgress }, &reason);
        Ok(())
    }

    /// Creates or converges the destination's claim. `None` if it is to be left alone.
    pub(super) async fn claim_there(&self) -> Result<Option<Object>, Failure> {
        guard::check_unused(self).await?;
        if let Applied::Skipped(reason) =
            self.run.applier(&self.claim.target).apply(Order::new(self.claim.clone())).await?
        {
            self.enter(State::Skipped, &reason);
            return Ok(None);
        }
        self.there().get(&self.claim.target).await?.ok_or_else(vanished).map(Some)
    }

    async fn transfer(&self, movers: &Movers<'_>, request: PassRequest) -> Result<PassReport, Failure> {
        let (started, sent_before) = (Instant::now(), self.entry.borrow().bytes_sent);
        let show = |progress: Progress, path: NetworkPath| {
            self.report(|entry| {
                (entry.bytes_total, entry.bytes_done) = (progress.bytes_total, progress.bytes_done);
                entry.bytes_sent = sent_before.saturating_add(progress.bytes_sent);
                entry.bytes_per_second =
                    (progress.bytes_sent as f64 / started.elapsed().as_secs_f64()) as u64;
                entry.transport = Some(path);
            });
        };
        let known_path = self.entry.borrow().transport;
        tokio::select! {
            report = transfer::pass(self, movers, request, known_path, show) => report,
            pod = survey::wanted_elsewhere(self, &movers.senders_node), if !self.allows("ReadWriteMany") => {
                movers.remove().await?;
                Err(Failure::transient(format!("pod {pod} needs the volume on another node, so the mover follows it")))
            }
        }
    }

    async fn mark_complete(&self, report: &PassReport, consistency: Consistency) -> Result<Object, Failure> {
        self.annotate(|claim| {
            claim.annotate(keys::COPY_STATE, keys::COPY_COMPLETE);
            claim.annotate(keys::COPY_CHECKPOINT, &report.checkpoint);
            claim.annotate(keys::COPY_CONSISTENCY, &consistency.to_string());
        })
        .await
    }

    async fn annotate(&self, edit: impl Fn(&mut Object)) -> Result<Object, Failure> {
        let edit = |claim: &mut Object| {
            edit(claim);
            Ok::<_, Failure>(())
        };
        self.there().modify(&self.claim.target, edit).await?.ok_or_else(vanished)
    }

    /// Gives the new volume the reclaim policy of the old, or says why not.
    async fn match_reclaim_policy(&self, claim: &Object) -> Result<Option<String>, Failure> {
        const POLICY: &str = "/spec/persistentVolumeReclaimPolicy";
        let source = Kind::VOLUME.named(self.claim.volume.as_deref().unwrap_or_default());
        let Some(source) = self.here().get(&source).await? else { return Ok(None) };
        // The claim is the pair's word, and the credentials may be an administrator's.
        let edit = |volume: &mut Object| {
            let is_its_claim = volume.text("/spec/claimRef/uid") == claim.uid()
                && Some(volume.text("/spec/claimRef/namespace")) == self.claim.target.namespace.as_deref();
            if is_its_claim {
                volume.set(POLICY, source.at(POLICY).clone());
            }
            Ok::<_, ClusterError>(())
        };
        let target = Kind::VOLUME.named(claim.text("/spec/volumeName"));
        match self.run.destination.cluster_wide().modify(&target, edit).await {
            Ok(_) => Ok(None),
            Err(error) if error.is_forbidden() => Ok(Some(format!(
                "its reclaim policy is its class's and not necessarily {}, since the pair may not change volumes",
                source.text(POLICY)
            ))),
            Err(error) => Ok(Some(format!("its reclaim policy was not set: {error}"))),
        }
    }

    pub(super) fn here(&self) -> Cluster {
        self.run.subject.shared.source.once()
    }

    pub(super) fn there(&self) -> Cluster {
        self.run.destination.cluster.once()
    }

    fn enter(&self, status: State, reason: &str) {
        self.report(|entry| (entry.status, entry.reason) = (status, reason.to_owned()));
    }

    fn report(&self, edit: impl FnOnce(&mut VolumeEntry)) {
        let mut entry = self.entry.borrow_mut();
        edit(&mut entry);
        self.run.reporter.tell(Fact::Volume(entry.clone()));
    }
}

pub(super) fn vanished() -> Failure {
    Failure::transient("the destination's claim was deleted during the copy")
}

fn describe(report: &PassReport, policy_note: Option<String>) -> String {
    let changed = report.changed_during_pass;
    let notes = [
        Some("Volume migrated successfully".to_owned()),
        (changed > 0).then(|| format!("{changed} files changed while they were read")),
        (report.skipped_count > 0)
            .then(|| format!("{} skipped: {}", report.skipped_count, report.skipped.join(", "))),
        policy_note,
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
