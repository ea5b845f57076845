//! The volume actor: makes one pass over one claim.
//!
//! An actor exists only while it holds a permit. The destination claim's annotations record how
//! far its data has come, and running movers are adopted, so a restart loses nothing.

use std::rc::Rc;

use actix::prelude::*;
use futures::future::select_all;
use tracing::{Instrument, info_span};

use super::attempt::{attempt, confirm};
use super::claim::Volume;
use super::{comeback, snapshot};
use crate::supervision::{Blueprint, Failure, Permit, Share, Worker, faults, supervise};

#[derive(Clone)]
pub enum Pass {
    /// Of a claim that is being copied back to. It sends nothing.
    Inspection,
    /// A head start for a later one.
    Warm,
    /// With `confirms`, it also proves by itself whether the source kept still.
    Copy { turn: Turn, confirms: bool },
    /// Finds out whether the source has changed since the last. It sends nothing.
    Confirmation { turn: Turn },
}

/// How a pass comes by its permit.
#[derive(Clone)]
pub enum Turn {
    Ordinary,
    /// Ahead of those, since it is worth less the longer it waits.
    Urgent,
    /// While the application is held or stopped. It can always use the permit in this share.
    Reserved(Share),
}

impl Pass {
    pub fn turn(&self) -> &Turn {
        match self {
            Self::Inspection | Self::Warm => &Turn::Ordinary,
            Self::Copy { turn, .. } | Self::Confirmation { turn } => turn,
        }
    }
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

/// A failure shows in the volume's entry.
pub async fn make_pass(volume: &Rc<Volume>, pass: Pass) {
    let span = info_span!("volume", claim = %volume.claim.source.path());
    let retries = volume.run.subject.shared.settings.retries.clone();
    let work = async {
        // With no permit, since a snapshot may take hours to be ready.
        snapshot::expose(volume).await?;
        supervise(volume.claim.source.path(), PassBlueprint { volume: volume.clone(), pass }, retries).await
    };
    if let Err(failure) = work.instrument(span).await.and(snapshot::release(volume).await) {
        volume.fail(&failure);
    }
}

impl Blueprint for PassBlueprint {
    type Worker = VolumeActor;

    /// Takes the narrowest permit first, so as not to sit on a wide one.
    async fn build(&mut self) -> VolumeActor {
        let Volume { run, node, .. } = &*self.volume;
        let (nodes, mut permits) = (&run.subject.shared.settings.pools.nodes, Vec::new());
        if let Some(link) = run.link.as_ref().filter(|_| !matches!(self.pass, Pass::Confirmation { .. })) {
            permits.push(link.acquire().await);
        }
        let urgent = run.volume_permits().urgent();
        match self.pass.turn() {
            Turn::Reserved(reserve) => {
                permits.push(select_all([reserve, &urgent].map(|share| Box::pin(share.acquire()))).await.0);
            }
            turn => {
                let share = if matches!(turn, Turn::Urgent) { urgent } else { run.volume_permits() };
                if let Some(node) = node {
                    permits.push(share.of(&nodes.of(node)).acquire().await);
                }
                permits.push(share.acquire().await);
            }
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
    const ROLE: &'static str = "volume";
    type Output = ();

    fn work(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Result<(), Failure>> {
        faults::panic_if_asked("volume", &self.volume.claim.source.name);
        match self.pass.clone() {
            Pass::Inspection => Box::pin(fut::wrap_future(comeback::inspect(self.volume.clone()))),
            Pass::Confirmation { .. } => Box::pin(fut::wrap_future(confirm(self.volume.clone()))),
            pass => Box::pin(fut::wrap_future(attempt(self.volume.clone(), pass))),
        }
    }
}
