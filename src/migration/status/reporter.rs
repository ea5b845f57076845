//! The way to the migration actor, for steps and actors that know nothing else of it.

use std::time::Duration;

use actix::prelude::*;

use super::events::{CutoverEvent, Outcome};
use super::{RunEvent, RunStatus};
use crate::api::ObjectRef;
use crate::supervision::{Failure, Result};

/// A wait that is shorter than this is not worth a write of the status.
const NOTICEABLE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Reporter {
    events: Recipient<RunEvent>,
    saves: Recipient<Save>,
    loads: Recipient<Load>,
    gets: Recipient<Get>,
}

#[derive(Message)]
#[rtype("Result<()>")]
pub struct Save;

/// Puts this in the place of the status.
#[derive(Message)]
#[rtype("()")]
pub struct Load(pub RunStatus);

#[derive(Message)]
#[rtype("RunStatus")]
pub struct Get;

impl Reporter {
    pub fn new<A>(actor: Addr<A>) -> Self
    where
        A: Actor<Context = Context<A>> + Handler<RunEvent> + Handler<Save> + Handler<Load> + Handler<Get>,
    {
        let (events, saves) = (actor.clone().recipient(), actor.clone().recipient());
        Self { events, saves, loads: actor.clone().recipient(), gets: actor.recipient() }
    }

    pub fn load(&self, status: RunStatus) {
        self.loads.do_send(Load(status));
    }

    pub fn tell(&self, event: RunEvent) {
        self.events.do_send(event);
    }

    /// Returns once the event is in the stored status, where a restarted daemon will find it.
    pub async fn commit(&self, event: RunEvent) -> Result<()> {
        self.tell(event);
        self.save().await
    }

    pub async fn save(&self) -> Result<()> {
        self.saves.send(Save).await.map_err(Failure::transient)?
    }

    /// With every event told so far.
    pub async fn status(&self) -> Result<RunStatus> {
        self.gets.send(Get).await.map_err(Failure::transient)
    }

    pub fn cutover(&self, event: CutoverEvent) {
        self.tell(RunEvent::Cutover(event));
    }

    /// Reports on an object that was not among those planned.
    pub fn unplanned(&self, object: ObjectRef, outcome: Outcome) {
        self.tell(RunEvent::Planned(1));
        self.tell(RunEvent::Object(object, outcome));
    }

    /// Says why the run is waiting, but only if it has to wait.
    pub async fn waiting_for<T>(&self, what: impl FnOnce() -> String, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        if let Ok(outcome) = tokio::time::timeout(NOTICEABLE, &mut wait).await {
            return outcome;
        }
        self.tell(RunEvent::Waiting(format!("waiting for {}", what())));
        wait.await
    }
}
