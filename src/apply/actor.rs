//! The apply actor: brings one object to what was planned, with retries of its own.

use std::rc::Rc;

use actix::prelude::*;
use tracing::{Instrument, info_span};

use super::attempt::Attempt;
use super::order::{Applied, Judge, Order};
use crate::cluster::{Cluster, Persist};
use crate::supervision::{Child, Result, Retries, Share, Supervisor, faults};

/// Everything that the apply actors of one run share.
#[derive(Clone)]
pub struct Applier {
    pub cluster: Cluster,
    pub judge: Rc<dyn Judge>,
    pub permits: Share,
    pub policy: Retries,
}

struct ApplyActor(Applier);

impl Applier {
    pub async fn apply(&self, order: Order) -> Result<Applied> {
        let span = info_span!("object", object = %order.item.target);
        async { Child::start(ApplyActor(self.clone())).ask(order).await }.instrument(span).await
    }

    /// Holds a permit for each attempt, and none through a back-off.
    async fn converge(self, mut order: Order) -> Result<Applied> {
        let supervisor = Supervisor::new("apply", &order.item.target, &self.policy);
        let (cluster, mut restarts) = (self.cluster.in_bulk().once(), supervisor.restarts());
        loop {
            let permits = supervisor.awaiting(self.cluster.admit(&self.permits)).await;
            let attempt = async {
                faults::panic_if_asked("apply", &order.item.target.name);
                let applied = Attempt::new(&cluster, &*self.judge, &order, Persist::Yes).run().await;
                applied.map_err(|rejection| rejection.into_failure(&order.item))
            };
            let failure = match supervisor.attempt(attempt).await {
                Ok(applied) => return Ok(applied),
                Err(failure) => failure,
            };
            drop(permits);
            // Its write may have landed.
            order.believed_absent = false;
            restarts.back_off(failure, 0).await?;
        }
    }
}

impl Actor for ApplyActor {
    type Context = Context<Self>;
}

impl Handler<Order> for ApplyActor {
    type Result = ResponseActFuture<Self, Result<Applied>>;

    fn handle(&mut self, order: Order, _: &mut Context<Self>) -> Self::Result {
        Box::pin(fut::wrap_future(self.0.clone().converge(order)))
    }
}
