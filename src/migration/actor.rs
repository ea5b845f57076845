//! The migration actor. It owns the ledger, and is the only writer of its Migration's status.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::Mutex;
use tracing::{debug, info, warn};

use super::ledger::{Fact, Ledger, Notice};
use super::lifecycle::{Ending, Subject, is_final};
use super::{conclude, cutover, story};
use crate::api::Object;
use crate::cluster::Severity;
use crate::supervision::{Blueprint, Failure, Worker, faults};
use crate::telemetry::TOTALS;

const SAVE_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub enum Mission {
    Migrate,
    Conclude(Ending),
}

pub struct Assignment {
    subject: Rc<Subject>,
    mission: Mission,
    high_water: Rc<Cell<u64>>,
}

pub struct MigrationActor {
    subject: Rc<Subject>,
    mission: Mission,
    high_water: Rc<Cell<u64>>,
    ledger: Ledger,
    /// Counts the facts recorded.
    revision: u64,
    /// The revision last saved. Holding it keeps writes in order.
    saved: Rc<Mutex<u64>>,
}

/// How the steps of a run, and its other actors, tell the migration actor what has happened.
#[derive(Clone)]
pub struct Reporter(Addr<MigrationActor>);

#[derive(Message)]
#[rtype("Result<(), Failure>")]
struct Save;

#[derive(Message)]
#[rtype("()")]
struct Open(Ledger);

struct Consult<T>(Box<dyn FnOnce(&Ledger) -> T + Send>);

impl<T: 'static> Message for Consult<T> {
    type Result = T;
}

impl Assignment {
    pub fn new(subject: &Rc<Subject>, mission: Mission) -> Self {
        Self { subject: subject.clone(), mission, high_water: Rc::default() }
    }
}

impl Blueprint for Assignment {
    type Worker = MigrationActor;

    async fn build(&mut self) -> MigrationActor {
        MigrationActor {
            subject: self.subject.clone(),
            mission: self.mission.clone(),
            high_water: self.high_water.clone(),
            ledger: Ledger::default(),
            revision: 0,
            saved: Rc::default(),
        }
    }

    fn progress(&self) -> u64 {
        self.high_water.get()
    }
}

impl Actor for MigrationActor {
    type Context = Context<Self>;
}

impl Worker for MigrationActor {
    const ROLE: &'static str = "migration";
    type Output = Ending;

    fn work(&mut self, context: &mut Context<Self>) -> ResponseActFuture<Self, Result<Ending, Failure>> {
        faults::panic_if_asked("migration", &self.subject.reference.name);
        context.run_interval(SAVE_EVERY, Self::save_if_idle);
        let (subject, reporter) = (self.subject.clone(), Reporter(context.address()));
        match self.mission.clone() {
            Mission::Migrate => Box::pin(fut::wrap_future(migrate(subject, reporter))),
            Mission::Conclude(ending) => Box::pin(fut::wrap_future(async move {
                // Nobody else will clean up, so no failure here is final.
                conclude::conclude(&subject, &reporter, &ending).await.map_err(Failure::transient)?;
                Ok(ending)
            })),
        }
    }
}

async fn migrate(subject: Rc<Subject>, reporter: Reporter) -> Result<Ending, Failure> {
    let is_open = |migration: &Object| !is_final(migration) && !migration.is_terminating();
    let Some(migration) = subject.read().await?.filter(is_open) else { return Ok(Ending::Cancelled) };
    subject.set_finalizer(true).await?;
    reporter.open(if cutover::has_switched(&migration) {
        Ledger::stored(&migration)
    } else {
        Ledger::resumed(&migration)
    });
    let failure = match story::begin(&subject, &reporter, &migration).await {
        Err(failure) if failure.is_transient() => {
            reporter.commit(Fact::Waiting(format!("will try again: {failure}"))).await?;
            return Err(failure);
        }
        outcome => outcome.err(),
    };
    // No write of this actor's may still be on its way when the next writes the final status.
    if let Err(failure) = reporter.ask(Save).await? {
        debug!(%failure, "status not saved");
    }
    Ok(Ending::Finished(Box::new(reporter.consult(Ledger::clone).await?), failure))
}

impl MigrationActor {
    fn save_if_idle(&mut self, context: &mut Context<Self>) {
        if self.saved.try_lock().is_ok_and(|saved| *saved < self.revision) {
            let save = self.save();
            context.spawn(fut::wrap_future(async move {
                if let Err(failure) = save.await {
                    warn!(%failure, "progress not saved");
                }
            }));
        }
    }

    fn save(&self) -> impl Future<Output = Result<(), Failure>> + use<> {
        let (subject, saved, revision) = (self.subject.clone(), self.saved.clone(), self.revision);
        let status = self.ledger.status(Timestamp::now());
        async move {
            let mut saved = saved.lock().await;
            if *saved < revision {
                subject.store.briefly().write_status(&subject.uid, json!(status)).await?;
                *saved = revision;
            }
            Ok(())
        }
    }

    fn announce(&self, Notice { severity, reason, message }: Notice) {
        match severity {
            Severity::Normal => info!("{message}"),
            Severity::Warning => warn!("{message}"),
        }
        let subject = self.subject.clone();
        // Not in this actor's context, so that the last event is not lost with it.
        actix::spawn(async move {
            let Subject { shared, store, uid, .. } = &*subject;
            shared.source.publish_event(&store.holder, uid, severity, &reason.to_string(), &message).await;
        });
    }
}

impl Message for Fact {
    type Result = ();
}

impl Handler<Fact> for MigrationActor {
    type Result = ();

    fn handle(&mut self, fact: Fact, _: &mut Context<Self>) {
        self.revision += 1;
        if let Fact::Resource(_, outcome) = &fact {
            TOTALS.objects.get_or_create(&[("outcome", outcome.label())]).inc();
        }
        if let Some(notice) = self.ledger.record(fact, Timestamp::now()) {
            self.announce(notice);
        }
        self.high_water.set(self.high_water.get().max(self.ledger.progress()));
    }
}

impl Handler<Save> for MigrationActor {
    type Result = ResponseFuture<Result<(), Failure>>;

    fn handle(&mut self, _: Save, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.save())
    }
}

impl Handler<Open> for MigrationActor {
    type Result = ();

    fn handle(&mut self, Open(ledger): Open, _: &mut Context<Self>) {
        self.ledger = ledger;
    }
}

impl<T: 'static> Handler<Consult<T>> for MigrationActor {
    type Result = MessageResult<Consult<T>>;

    fn handle(&mut self, Consult(read): Consult<T>, _: &mut Context<Self>) -> Self::Result {
        MessageResult(read(&self.ledger))
    }
}

impl Reporter {
    pub fn open(&self, ledger: Ledger) {
        self.0.do_send(Open(ledger));
    }

    pub fn tell(&self, fact: Fact) {
        self.0.do_send(fact);
    }

    /// Returns once the fact is in the stored status, where a restarted daemon will find it.
    pub async fn commit(&self, fact: Fact) -> Result<(), Failure> {
        self.tell(fact);
        self.ask(Save).await?
    }

    /// Reads the ledger where it is, with every fact told so far, since a large run's is costly to copy.
    pub async fn consult<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Ledger) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        self.ask(Consult(Box::new(read))).await
    }

    /// Says why the run is waiting, but only if it has to wait.
    pub async fn waiting_for<T>(&self, what: impl FnOnce() -> String, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        if let Ok(outcome) = tokio::time::timeout(SAVE_EVERY, &mut wait).await {
            return outcome;
        }
        self.tell(Fact::Waiting(format!("waiting for {}", what())));
        wait.await
    }

    async fn ask<M>(&self, message: M) -> Result<M::Result, Failure>
    where
        M: Message<Result: Send> + Send + 'static,
        MigrationActor: Handler<M>,
    {
        self.0.send(message).await.map_err(Failure::transient)
    }
}
