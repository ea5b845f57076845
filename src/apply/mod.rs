//! The apply actor: brings one object to what was planned.
//!
//! An actor exists only while it holds a permit. Each attempt reads, decides and writes once, so
//! it is safe after a lost reply; retries are restarts by its supervisor.

mod attempt;
pub mod movers;
mod users;

use std::rc::Rc;

use actix::prelude::*;
use tracing::{Instrument, info_span};

pub use self::attempt::{classify, is_passing, redact};
pub use self::users::claim_users;
use crate::api::Object;
use crate::cluster::Cluster;
use crate::plan::{Item, Links, Planner, Step};
use crate::supervision::{Blueprint, Failure, Permit, Retries, Share, Worker, faults, supervise};

/// Says what is to be done with an item. Unless it says more, that is done as it stands or not at all.
pub trait Judge {
    fn decide(&self, item: &Item, links: &Links, live: Option<&Object>) -> Step;

    /// The planner of a migration, which may find another way when the server refuses one.
    fn planner(&self) -> Option<&Planner> {
        None
    }
}

impl Judge for Planner {
    fn decide(&self, item: &Item, links: &Links, live: Option<&Object>) -> Step {
        Self::decide(self, item, links, live)
    }

    fn planner(&self) -> Option<&Planner> {
        Some(self)
    }
}

/// Everything that the apply actors of one run share.
#[derive(Clone)]
pub struct Applier {
    pub cluster: Cluster,
    pub judge: Rc<dyn Judge>,
    pub permits: Share,
    pub policy: Retries,
}

#[derive(Clone)]
pub struct Order {
    pub item: Rc<Item>,
    pub links: Links,
    /// A listing found no such object, so the first attempt need not look.
    pub believed_absent: bool,
}

#[derive(Clone)]
pub enum Applied {
    Present { uid: String, change: Change, note: Option<String> },
    Skipped(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Created,
    Updated,
    Recreated,
    Unchanged,
}

struct ApplyActor {
    applier: Applier,
    order: Order,
    _permits: [Permit; 2],
}

struct ApplyBlueprint<'a> {
    applier: &'a Applier,
    order: Order,
}

impl Order {
    /// For an object about which nothing is known yet.
    pub fn new(item: Rc<Item>) -> Self {
        Self { item, links: Links::Unknown, believed_absent: false }
    }
}

impl Applier {
    pub async fn apply(&self, order: Order) -> Result<Applied, Failure> {
        let span = info_span!("object", object = %order.item.target);
        supervise(order.item.target.to_string(), ApplyBlueprint { applier: self, order }, self.policy.clone())
            .instrument(span)
            .await
    }
}

impl Blueprint for ApplyBlueprint<'_> {
    type Worker = ApplyActor;

    async fn build(&mut self) -> ApplyActor {
        let _permits = self.applier.cluster.admit(&self.applier.permits).await;
        let order = self.order.clone();
        // A failed attempt's write may have landed.
        self.order.believed_absent = false;
        ApplyActor { applier: self.applier.clone(), order, _permits }
    }
}

impl Actor for ApplyActor {
    type Context = Context<Self>;
}

impl Worker for ApplyActor {
    const ROLE: &'static str = "apply";
    type Output = Applied;

    fn work(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Result<Applied, Failure>> {
        faults::panic_if_asked("apply", &self.order.item.target.name);
        let attempt = attempt::Attempt::new(&self.applier, self.order.clone());
        Box::pin(attempt.run().into_actor(self))
    }
}
