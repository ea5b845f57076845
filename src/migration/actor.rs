//! The migration actor. It drives one Migration's [lifecycle], and is the only writer of its status.

use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::Mutex;
use tracing::{info, warn};

use super::context::MigrationContext;
use super::run::lifecycle;
use super::status::{Get, Load, Notice, Reporter, RunEvent, RunStatus, Save};
use crate::cluster::Severity;
use crate::supervision::{Failure, Result, Supervisor, run_actor, spawn};
use crate::telemetry::TOTALS;

const SAVE_EVERY: Duration = Duration::from_millis(500);

pub struct MigrationActor {
    migration: Rc<MigrationContext>,
    supervisor: Supervisor,
    /// Why this actor is only to finalize the run.
    given_up: Option<Failure>,
    status: RunStatus,
    /// Counts the events recorded.
    revision: u64,
    /// The revision last saved. Holding it keeps writes in order.
    saved: Rc<Mutex<u64>>,
}

impl MigrationActor {
    /// Returns once nothing is left to do for this Migration.
    pub async fn supervise(migration: Rc<MigrationContext>) {
        let supervisor = migration.shared.supervisor("migration", migration.reference.path());
        let run = async |given_up: Option<Failure>| {
            let (migration, supervisor, (status, saved)) =
                (migration.clone(), supervisor.clone(), Default::default());
            run_actor(Self { migration, supervisor, given_up, status, revision: 0, saved }).await;
            Ok(())
        };
        // The actor ends the run itself, so only its own repeated panics get this far.
        if let Err(failure) = supervisor.run(async || run(None).await).await {
            supervisor.clone().sustain(async || run(Some(failure.clone())).await).await;
        }
    }

    fn save_if_idle(&mut self, context: &mut Context<Self>) {
        if self.saved.try_lock().is_ok_and(|saved| *saved < self.revision) {
            let warn =
                |saved: Result<()>| saved.unwrap_or_else(|failure| warn!(%failure, "progress not saved"));
            context.spawn(fut::wrap_future(self.save()).map(move |saved, _, _| warn(saved)));
        }
    }

    fn save(&self) -> impl Future<Output = Result<()>> + use<> {
        let (migration, saved, revision) = (self.migration.clone(), self.saved.clone(), self.revision);
        let status = self.status.to_api(Timestamp::now());
        async move {
            let mut saved = saved.lock().await;
            if *saved < revision {
                migration.store.briefly().write_status(&migration.uid, json!(status)).await?;
                *saved = revision;
            }
            Ok(())
        }
    }

    fn announce(&self, Notice { severity, reason, message }: Notice) {
        match severity {
            // The command of a local run says it better.
            Severity::Warning if !self.migration.is_local() => warn!("{message}"),
            _ => info!("{message}"),
        }
        let migration = self.migration.clone();
        // Not in this actor's context, so that the last event is not lost with it.
        spawn(async move { migration.publish(severity, &reason.to_string(), &message).await });
    }
}

impl Actor for MigrationActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(SAVE_EVERY, Self::save_if_idle);
        let (migration, reporter) = (self.migration.clone(), Reporter::new(context.address()));
        let lifecycle = lifecycle(migration, reporter, self.supervisor.clone(), self.given_up.take());
        context.spawn(lifecycle.into_actor(self).map(|(), _, context| context.stop()));
    }
}

impl Handler<RunEvent> for MigrationActor {
    type Result = ();

    fn handle(&mut self, event: RunEvent, _: &mut Context<Self>) {
        self.revision += 1;
        if let RunEvent::Object(_, outcome) = &event {
            TOTALS.objects.get_or_create(&[("outcome", outcome.label())]).inc();
        }
        if let Some(notice) = self.status.record(event, Timestamp::now()) {
            self.announce(notice);
        }
    }
}

impl Handler<Save> for MigrationActor {
    type Result = ResponseActFuture<Self, Result<()>>;

    fn handle(&mut self, _: Save, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.save().into_actor(self))
    }
}

impl Handler<Load> for MigrationActor {
    type Result = ();

    fn handle(&mut self, Load(status): Load, _: &mut Context<Self>) {
        self.status = status;
    }
}

impl Handler<Get> for MigrationActor {
    type Result = MessageResult<Get>;

    fn handle(&mut self, _: Get, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.status.clone())
    }
}
