//! A run's side of one volume actor. Dropping it stops the actor.

use std::rc::Rc;

use actix::{Handler, Message};
use tracing::info_span;

use super::actor::VolumeActor;
use super::commands::{
    Cancel, DismissMovers, Finish, KeepMovers, Pass, PassResult, Reading, Recheck, ReverseSync,
};
use super::state::{Batch, Volume};
use crate::api::{ObjectRef, State};
use crate::migration::claim::Claim;
use crate::supervision::{Child, Failure, Result};

pub struct VolumeHandle {
    pub claim: Rc<Claim>,
    /// As of the actor's last answer.
    pub reading: Option<Reading>,
    /// Why its claim on the destination is left alone.
    pub skipped: Option<String>,
    pub failure: Option<Failure>,
    actor: Child<VolumeActor>,
}

/// Cancels a command if its caller stops waiting for the answer.
struct Request<'a>(Option<&'a Child<VolumeActor>>);

impl VolumeHandle {
    pub fn start(claim: Rc<Claim>, batch: &Batch) -> Self {
        let span = info_span!("volume", claim = %claim.item.source.path());
        let actor =
            span.in_scope(|| Child::start(VolumeActor::new(Volume::new(claim.clone(), batch.clone()))));
        Self { claim, reading: None, skipped: None, failure: None, actor }
    }

    /// A failure is kept here and shown in the status, so that the other volumes can go on.
    pub async fn pass(&mut self, pass: Pass) {
        if self.skipped.is_some() || self.failure.is_some() {
            return;
        }
        match self.ask(pass).await {
            Ok(PassResult::Read(reading)) => self.reading = Some(*reading),
            Ok(PassResult::Deferred) => {}
            Ok(PassResult::Skipped(reason)) => {
                self.claim.enter(State::Skipped, &reason);
                self.skipped = Some(reason);
            }
            Err(failure) => self.fail(&failure),
        }
    }

    pub async fn finish(&mut self, command: Finish) -> Result<()> {
        self.ask(command).await.inspect_err(|failure| self.fail(failure))
    }

    pub async fn reverse_sync(&mut self, command: ReverseSync) -> Result<Option<String>> {
        self.ask(command).await.inspect_err(|failure| self.fail(failure))
    }

    pub async fn dismiss_movers(&self) -> Result<()> {
        self.ask(DismissMovers).await
    }

    pub async fn dismiss_movers_unless_kept(&self) -> Result<()> {
        if self.claim.keeps_its_movers() { Ok(()) } else { self.dismiss_movers().await }
    }

    pub async fn keep_movers(&self) -> Result<Vec<ObjectRef>> {
        self.ask(KeepMovers).await
    }

    pub async fn recheck(&self) -> Result<Option<String>> {
        self.ask(Recheck).await
    }

    pub fn fail(&mut self, failure: &Failure) {
        self.claim.enter(State::Failed, &failure.to_string());
        self.failure = Some(failure.clone());
    }

    pub fn is_staged(&self) -> bool {
        self.reading.as_ref().is_some_and(|reading| reading.staged.is_some())
    }

    pub fn has_a_whole_state_at_stake(&self) -> bool {
        self.is_staged() && !self.claim.is_independent
    }

    async fn ask<M, T: Send>(&self, command: M) -> Result<T>
    where
        M: Message<Result = Result<T>> + Send + 'static,
        VolumeActor: Handler<M>,
    {
        let mut request = Request(Some(&self.actor));
        let answer = self.actor.ask(command).await;
        request.0 = None;
        answer
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|actor| actor.tell(Cancel));
    }
}
