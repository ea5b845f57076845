//! The task of one unfinished AppWrapper.

use std::rc::Rc;

use actix::Addr;
use tracing::{Instrument, error, info_span};

use super::queue::{QueueActor, Request, Want};
use super::seen::{Seen, needs_reconciling};
use super::shared::Shared;
use super::unwrap::Contents;
use super::wrapper::Wrapper;
use super::{dispatch, remote};
use crate::api::{Object, WrapperState};
use crate::controller::{Reconciler, Updates};
use crate::supervision::{Failure, Result, Supervisor, faults};

pub struct Wrappers {
    pub shared: Rc<Shared>,
    pub queue: Addr<QueueActor>,
}

impl Reconciler<Seen> for Wrappers {
    fn needs_reconciling(&self, wrapper: &Object) -> bool {
        needs_reconciling(wrapper)
    }

    /// Registers before returning, so that the queue knows its reservation before it admits anybody.
    fn reconcile(self: Rc<Self>, updates: Updates<Seen>) -> impl Future<Output = ()> + 'static {
        let wrapper = Wrapper::register(&self.shared, &self.queue, updates);
        let span = info_span!("appwrapper", appwrapper = %wrapper.reference.path());
        supervise(wrapper).instrument(span)
    }

    fn all_seen(&self) {
        self.queue.do_send(Request::AllRegistered);
    }
}

async fn supervise(wrapper: Wrapper) {
    let supervisor =
        Supervisor::new("wrapper", wrapper.reference.path(), &wrapper.shared.settings.retries).forever();
    let run = async {
        let mut restarts = supervisor.restarts();
        while let Err(failure) = supervisor.attempt(work(&wrapper)).await {
            restarts.back_off(failure, wrapper.saves.get()).await?;
        }
        Ok::<_, Failure>(())
    };
    let mut updates = wrapper.updates.clone();
    tokio::select! {
        Err(failure) = run => error!(%failure, "stopped for good"),
        // End only once the watch agrees, or a stale event could start the wrapper again.
        _ = updates.wait_for(|seen| !seen.needs_reconciling) => {}
    }
}

/// Starts over whenever what is asked for changes.
async fn work(wrapper: &Wrapper) -> Result<()> {
    faults::panic_if_asked("wrapper", &wrapper.reference.name);
    let mut updates = wrapper.updates.clone();
    loop {
        let seen = updates.borrow_and_update().clone();
        let (before, object) = (seen.asked.clone(), Object::from(seen));
        let pursue = async {
            pursue(wrapper, object).await?;
            std::future::pending().await
        };
        tokio::select! {
            Err::<(), _>(failure) = pursue => return Err(failure),
            true = async { updates.wait_for(|now| now.asked != before).await.is_ok() } => {}
        }
    }
}

/// The error is always transient.
async fn pursue(wrapper: &Wrapper, object: Object) -> Result<()> {
    if object.is_terminating() {
        return Box::pin(remote::withdraw(wrapper, &object)).await.map_err(Failure::transient);
    }
    wrapper.record.borrow_mut().inherit(&object);
    if !wrapper.record.borrow().0.state.is_final() {
        match run(wrapper, object).await {
            Err(failure) if failure.is_transient() => return back_off(wrapper, failure).await,
            // To fail now would abandon its items, running.
            Err(failure) if wrapper.record.borrow().0.canrun => {
                let message =
                    format!("it keeps running, but is not watched until this is put right: {failure}");
                wrapper.record.borrow_mut().0.message.clone_from(&message);
                wrapper.warn("Invalid", &message).await;
                return wrapper.save().await;
            }
            Err(failure) => {
                wrapper.end(WrapperState::Failed, "ItemCreationFailure.", &failure.to_string()).await
            }
            Ok(()) => {}
        }
    }
    wrapper.queue.want(Want::Nothing);
    wrapper.save().await
}

/// A wrapper that cannot be dispatched just now must keep nothing from the others.
async fn back_off(wrapper: &Wrapper, failure: Failure) -> Result<()> {
    if !wrapper.record.borrow().0.canrun {
        wrapper.queue.want(Want::Nothing);
        let message = format!("will try again: {failure}");
        wrapper.record.borrow_mut().note("Backoff", "AppWrapperNotRunnable.", &message);
        wrapper.save().await?;
    }
    Err(failure)
}

/// Returns once the record has a final state.
async fn run(wrapper: &Wrapper, mut object: Object) -> Result<()> {
    let contents = Contents::of(&object)?;
    wrapper.record.borrow_mut().describe(&contents);
    let is_remote = {
        let status = &wrapper.record.borrow().0;
        // Where it is running counts for more than where it has since been asked to.
        !status.cluster_pair.is_empty() || (!status.canrun && !contents.spec.cluster_pairs.is_empty())
    };
    if is_remote {
        wrapper.queue.want(Want::Nothing);
        Box::pin(remote::run(wrapper, &object, &contents.spec.cluster_pairs)).await
    } else {
        // It is kept for as long as the wrapper runs, and the contents have the rest.
        object.retain_keys("", |field| field == "metadata");
        dispatch::run(wrapper, &object, &contents).await
    }
}
