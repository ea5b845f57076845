//! The volume actor: makes one pass over one claim.
//!
//! An actor exists only while it holds a permit. The destination claim's annotations record how
//! far its data has come, and running movers are adopted, so a restart loses nothing.

use std::rc::Rc;

use actix::prelude::*;
use futures::future::select_all;
use tracing::{Instrument, info_span};

use super::attempt::attempt;
use super::claim::Volume;
use super::{comeback, snapshot};
use crate::api::State;
use crate::supervision::{Blueprint, Failure, Permit, Share, Worker, faults, supervise};

#[derive(Clone)]
pub enum Pass {
    /// Of a claim that is being copied back to. It sends nothing.
    Inspection,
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
    let retries = volume.run.subject.shared.settings.retries.clone();
    let outcome =
        supervise(volume.claim.source.path(), PassBlueprint { volume: volume.clone(), pass }, retries);
    let outcome = outcome.instrument(span).await.and(snapshot::release(volume).await);
    outcome.inspect_err(|failure| volume.enter(State::Failed, &failure.to_string()))
}

impl Blueprint for PassBlueprint {
    type Worker = VolumeActor;

    /// Takes the narrowest permit first, so as not to sit on a wide one.
    async fn build(&mut self) -> VolumeActor {
        let Volume { run, node, .. } = &*self.volume;
        let (nodes, mut permits) = (&run.subject.shared.settings.pools.nodes, Vec::new());
        if let Some(link) = &run.link {
            permits.push(link.acquire().await);
        }
        if let Pass::Final { reserve } = &self.pass {
            let urgent = run.volume_permits().urgent();
            permits.push(select_all([reserve, &urgent].map(|share| Box::pin(share.acquire()))).await.0);
        } else {
            if let Some(node) = node {
                permits.push(run.volume_permits().of(&nodes.of(node)).acquire().await);
            }
            permits.push(run.volume_permits().acquire().await);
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
            pass => Box::pin(fut::wrap_future(attempt(self.volume.clone(), pass))),
        }
    }
}
