//! The wrapper actor: one for each unfinished AppWrapper, and the only writer of its status.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use actix::prelude::*;
use jiff::Timestamp;
use serde_json::json;
use tracing::{Instrument, info, info_span};

use super::line::Ticket;
use super::queue::{QueueActor, Request, Want};
use super::record::Record;
use super::seat::{Seat, name_of};
use super::unwrap::Contents;
use super::{Shared, dispatch, remote};
use crate::api::{Kind, Object, ObjectRef, WrapperState, WrapperStatus, keys};
use crate::cluster::Severity;
use crate::roster::{Duty, Updates};
use crate::supervision::{Blueprint, Failure, Worker, faults, sustain};

pub struct Wrappers {
    pub shared: Rc<Shared>,
    pub queue: Addr<QueueActor>,
}

/// What outlives the actors of one wrapper.
pub struct Wrapper {
    pub shared: Rc<Shared>,
    pub reference: ObjectRef,
    pub uid: String,
    pub seat: Seat,
    /// Ahead of the watch, which lags behind this actor's own writes.
    pub record: RefCell<Record>,
    saved: RefCell<Option<WrapperStatus>>,
    saves: Cell<u64>,
    updates: Updates,
}

#[derive(Clone)]
struct WrapperActor(Rc<Wrapper>);

impl Duty for Wrappers {
    fn needs_tending(&self, wrapper: &Object) -> bool {
        needs_tending(wrapper)
    }

    /// Takes its seat before returning, so that the queue knows its reservation before it admits anybody.
    fn tend(self: Rc<Self>, updates: Updates) -> impl Future<Output = ()> + 'static {
        let object = updates.borrow().clone();
        let wrapper = Rc::new(Wrapper {
            shared: self.shared.clone(),
            reference: object.reference(&Kind::APP_WRAPPER),
            uid: object.uid().to_owned(),
            seat: Seat::take(&self.queue, &object),
            record: RefCell::new(Record::of(&object)),
            saved: RefCell::new(object.parse("status").ok()),
            saves: Cell::new(0),
            updates,
        });
        wrapper.record.borrow_mut().inherit(&object);
        if let Some(contents) =
            Contents::of(&object).ok().filter(|contents| contents.spec.cluster_pairs.is_empty())
        {
            wrapper.claim_place(&object, &contents);
        }
        let span = info_span!("appwrapper", appwrapper = %wrapper.reference.path());
        wrapper.see_through().instrument(span)
    }

    fn all_seen(&self) {
        self.queue.do_send(Request::AllSeated);
    }
}

impl Blueprint for WrapperActor {
    type Worker = Self;

    async fn build(&mut self) -> Self {
        self.clone()
    }

    fn progress(&self) -> u64 {
        self.0.saves.get()
    }
}

impl Actor for WrapperActor {
    type Context = Context<Self>;
}

impl Worker for WrapperActor {
    const ROLE: &'static str = "wrapper";
    type Output = ();

    fn work(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Result<(), Failure>> {
        faults::panic_if_asked("wrapper", &self.0.reference.name);
        Box::pin(fut::wrap_future(self.0.clone().work()))
    }
}

impl Wrapper {
    async fn see_through(self: Rc<Self>) {
        let mut updates = self.updates.clone();
        let actor = sustain(self.reference.path(), WrapperActor(self.clone()), &self.shared.settings.retries);
        tokio::select! {
            None = actor => {}
            // Not sooner than the watch agrees, or a stale event could start it again.
            _ = updates.wait_for(|wrapper| !needs_tending(wrapper)) => {}
        }
    }

    /// Starts over whenever what is asked for changes.
    async fn work(self: Rc<Self>) -> Result<(), Failure> {
        let mut updates = self.updates.clone();
        loop {
            let object = updates.borrow_and_update().clone();
            let asked = |wrapper: &Object| {
                let notes =
                    [keys::HELD, keys::FINISHED, keys::FINISHED_ITEMS].map(|key| wrapper.annotation(key));
                json!([wrapper.at("/metadata/generation"), notes, wrapper.is_terminating()])
            };
            let pursue = async {
                self.pursue(&object).await?;
                std::future::pending().await
            };
            tokio::select! {
                Err::<(), _>(failure) = pursue => return Err(failure),
                true = async { updates.wait_for(|now| asked(now) != asked(&object)).await.is_ok() } => {}
            }
        }
    }

    /// The error is always transient.
    async fn pursue(&self, object: &Object) -> Result<(), Failure> {
        if object.is_terminating() {
            return remote::withdraw(self, object).await.map_err(Failure::transient);
        }
        self.record.borrow_mut().inherit(object);
        if !self.record.borrow().0.state.is_final() {
            match self.run(object).await {
                Err(failure) if failure.is_transient() => return self.stand_aside(failure).await,
                // To fail now would abandon its items, running.
                Err(failure) if self.record.borrow().0.canrun => {
                    let message =
                        format!("it keeps running, but is not watched until this is put right: {failure}");
                    self.record.borrow_mut().0.message.clone_from(&message);
                    self.warn("Invalid", &message).await;
                    return self.save().await;
                }
                Err(failure) => {
                    self.end(WrapperState::Failed, "ItemCreationFailure.", &failure.to_string()).await
                }
                Ok(()) => {}
            }
        }
        self.seat.want(Want::Nothing);
        self.save().await
    }

    /// A wrapper that cannot be dispatched just now must keep nothing from the others.
    async fn stand_aside(&self, failure: Failure) -> Result<(), Failure> {
        if !self.record.borrow().0.canrun {
            self.seat.want(Want::Nothing);
            self.record.borrow_mut().note(
                "Backoff",
                "AppWrapperNotRunnable.",
                &format!("will try again: {failure}"),
            );
            self.save().await?;
        }
        Err(failure)
    }

    /// Never returns, but for a failure: releasing the hold starts the actor's work over.
    pub async fn stay_held(&self) -> Result<(), Failure> {
        self.seat.want(Want::Nothing);
        self.record.borrow_mut().note("Queueing", "Held", "it is held; `drover activate` releases it");
        self.save().await?;
        std::future::pending().await
    }

    /// Returns once the record has a final state.
    async fn run(&self, object: &Object) -> Result<(), Failure> {
        let contents = Contents::of(object)?;
        self.record.borrow_mut().describe(&contents);
        let is_remote = {
            let status = &self.record.borrow().0;
            // Where it is running counts for more than where it has since been asked to.
            !status.cluster_pair.is_empty() || (!status.canrun && !contents.spec.cluster_pairs.is_empty())
        };
        if is_remote {
            self.seat.want(Want::Nothing);
            remote::run(self, object, &contents.spec.cluster_pairs).await
        } else {
            dispatch::run(self, object, &contents).await
        }
    }

    /// Tells the queue what the record calls for: a share, a place in line, or nothing.
    pub fn claim_place(&self, object: &Object, contents: &Contents) {
        let ticket = self.ticket(object, contents);
        let status = &mut self.record.borrow_mut().0;
        status.systempriority = ticket.system_priority(&self.shared.config().appwrappers, Timestamp::now());
        self.seat.want(match status.canrun {
            true => Want::ToKeepRunning(ticket),
            false if is_held(object) || status.state.is_final() => Want::Nothing,
            false => Want::ToRun(ticket),
        });
    }

    pub fn ticket(&self, object: &Object, contents: &Contents) -> Ticket {
        Ticket {
            name: name_of(object),
            created: object.created(),
            priority: contents.spec.priority,
            slope: contents.spec.priorityslope,
            demand: contents.demand(&self.record.borrow().finished()),
        }
    }

    pub async fn end(&self, state: WrapperState, reason: &str, message: &str) {
        self.record.borrow_mut().end(state, reason, message);
        if state != WrapperState::Completed {
            self.warn(&state.to_string(), message).await;
        }
    }

    pub async fn warn(&self, reason: &str, message: &str) {
        info!(reason, "{message}");
        self.shared
            .cluster
            .publish_event(&self.reference, &self.uid, Severity::Warning, reason, message)
            .await;
    }

    /// Writes the record, if it has changed. The error is always transient.
    pub async fn save(&self) -> Result<(), Failure> {
        let status = self.record.borrow().0.clone();
        if self.saved.borrow().as_ref() == Some(&status) {
            return Ok(());
        }
        let permits =
            self.shared.settings.pools.applies.share(self.reference.namespace.as_deref().unwrap_or_default());
        let (cluster, mut body) = (self.shared.cluster.limited(permits), json!(status));
        let mut written = cluster.write_status(&self.reference, &self.uid, body.clone()).await;
        if written.as_ref().is_err_and(|error| error.to_string().contains("totalmemory")) {
            // MCAD's own CRD has only 32 bits for it.
            body["totalmemory"] = i32::MAX.into();
            written = cluster.write_status(&self.reference, &self.uid, body).await;
        }
        if !written.map_err(Failure::transient)? {
            return Err(Failure::transient("it has been deleted"));
        }
        self.saved.replace(Some(status));
        self.saves.update(|count| count + 1);
        Ok(())
    }
}

pub fn is_held(wrapper: &Object) -> bool {
    wrapper.annotation(keys::HELD) == Some("true")
}

fn needs_tending(wrapper: &Object) -> bool {
    if wrapper.is_terminating() {
        return wrapper.has_finalizer(keys::REMOTE_FINALIZER);
    }
    !wrapper.parse::<WrapperState>("status/state").is_ok_and(WrapperState::is_final)
}
