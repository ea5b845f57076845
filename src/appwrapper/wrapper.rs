//! One unfinished AppWrapper: its place in the queue, and its status, of which this is the only writer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use actix::Addr;
use jiff::Timestamp;
use tracing::info;

use super::Shared;
use super::queue::{QueueActor, Want};
use super::queue_handle::{QueueHandle, name_of};
use super::queue_order::Candidate;
use super::record::Record;
use super::seen::Seen;
use super::unwrap::Contents;
use crate::api::{Kind, Object, ObjectRef, WrapperState, WrapperStatus, keys};
use crate::cluster::Severity;
use crate::controller::Updates;
use crate::supervision::{Failure, Result};

/// It outlives any restart of the wrapper's task.
pub struct Wrapper {
    pub shared: Rc<Shared>,
    pub reference: ObjectRef,
    pub uid: String,
    pub queue: QueueHandle,
    /// Ahead of the watch, which lags behind this daemon's own writes.
    pub record: RefCell<Record>,
    saved: RefCell<Option<WrapperStatus>>,
    pub saves: Cell<u64>,
    pub updates: Updates<Seen>,
}

impl Wrapper {
    pub fn register(shared: &Rc<Shared>, queue: &Addr<QueueActor>, updates: Updates<Seen>) -> Self {
        let object = Object::from(updates.borrow().clone());
        let wrapper = Self {
            shared: shared.clone(),
            reference: object.reference(&Kind::APP_WRAPPER),
            uid: object.uid().to_owned(),
            queue: QueueHandle::register(queue, &object),
            record: RefCell::new(Record::of(&object)),
            saved: RefCell::new(object.parse("status").ok()),
            saves: Cell::new(0),
            updates,
        };
        wrapper.record.borrow_mut().inherit(&object);
        if let Some(contents) =
            Contents::of(&object).ok().filter(|contents| contents.spec.cluster_pairs.is_empty())
        {
            wrapper.claim_place(&object, &contents);
        }
        wrapper
    }

    /// Never returns, but for a failure: releasing the hold starts the task over.
    pub async fn stay_held(&self) -> Result<()> {
        self.queue.want(Want::Nothing);
        self.record.borrow_mut().note("Queueing", "Held", "it is held; `drover activate` releases it");
        self.save().await?;
        std::future::pending().await
    }

    /// Tells the queue what the record calls for: a share, a place in the queue, or nothing.
    pub fn claim_place(&self, object: &Object, contents: &Contents) {
        let candidate = self.candidate(object, contents);
        let status = &mut self.record.borrow_mut().0;
        status.systempriority =
            candidate.system_priority(&self.shared.config().appwrappers, Timestamp::now());
        self.queue.want(match status.canrun {
            true => Want::ToKeepRunning(candidate),
            false if is_held(object) || status.state.is_final() => Want::Nothing,
            false => Want::ToRun(candidate),
        });
    }

    pub fn candidate(&self, object: &Object, contents: &Contents) -> Candidate {
        Candidate {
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
        let Self { shared, reference, uid, .. } = self;
        Box::pin(shared.cluster.publish_event(reference, uid, Severity::Warning, reason, message)).await;
    }

    /// Writes the record, if it has changed. The error is always transient.
    pub async fn save(&self) -> Result<()> {
        let status = self.record.borrow().0.clone();
        if self.saved.borrow().as_ref() == Some(&status) {
            return Ok(());
        }
        Box::pin(self.write(status)).await
    }

    async fn write(&self, status: WrapperStatus) -> Result<()> {
        let permits = self.shared.settings.pools.applies.share(self.reference.namespace());
        let cluster = self.shared.cluster.limited(permits);
        let mut written = cluster.write_status(&self.reference, &self.uid, &status).await;
        if written.as_ref().is_err_and(|error| error.code() == Some(422))
            && status.totalmemory > i32::MAX.into()
        {
            // MCAD's own CRD has only 32 bits for it.
            let capped = WrapperStatus { totalmemory: i32::MAX.into(), ..status.clone() };
            written = cluster.write_status(&self.reference, &self.uid, capped).await;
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
