//! Starting actors so that they inherit their parent's lineage, and never outlive it.

use actix::prelude::*;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Failure, Result, spawn};

/// An actor in a task of its own. Dropping this stops it at once, without going through its mailbox.
pub struct Child<A: Actor> {
    address: Addr<A>,
    _task: AbortOnDropHandle<()>,
}

impl<A: Actor<Context = Context<A>>> Child<A> {
    pub fn start(actor: A) -> Self {
        let context = Context::new();
        let address = context.address();
        Self { address, _task: AbortOnDropHandle::new(spawn(context.into_future(actor).in_current_span())) }
    }

    pub fn tell<M>(&self, message: M)
    where
        M: Message<Result = ()> + Send + 'static,
        A: Handler<M>,
    {
        self.address.do_send(message);
    }

    pub async fn ask<M, T: Send>(&self, message: M) -> Result<T>
    where
        M: Message<Result = Result<T>> + Send + 'static,
        A: Handler<M>,
    {
        self.address.send(message).await.map_err(Failure::transient)?
    }
}

/// Runs an actor in the caller's task, until it stops itself.
pub async fn run_actor<A: Actor<Context = Context<A>>>(actor: A) {
    let context = Context::new();
    // An actor with no address would stop whenever it had nothing to do.
    let _address = context.address();
    context.into_future(actor).await;
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    struct Holder {
        _witness: Rc<()>,
    }

    impl Actor for Holder {
        type Context = Context<Self>;

        fn started(&mut self, context: &mut Context<Self>) {
            context.wait(fut::wrap_future(std::future::pending()));
        }
    }

    #[test]
    fn dropping_a_child_stops_it_though_it_reads_no_message() {
        System::new().block_on(async {
            let witness = Rc::new(());
            let child = Child::start(Holder { _witness: witness.clone() });
            tokio::task::yield_now().await;
            assert_eq!(Rc::strong_count(&witness), 2);
            drop(child);
            tokio::task::yield_now().await;
            assert_eq!(Rc::strong_count(&witness), 1);
        });
    }
}
