//! MigrationPlans: groups of namespaces that move in waves, each as an ordinary Migration.
//!
//! A plan holds each cutover at its gate, `waitForGo`, and opens that when the group's turn has come.
//! Start at `review.rs`, which decides that without I/O. The Migrations are the plan's memory: its
//! status adds only what it knew of those that have been deleted.

mod actor;
mod budget;
mod orders;
mod programme;
mod review;
mod run;
mod runs;
mod status;
#[cfg(test)]
mod tests;
mod timeline;
mod timetable;
mod windows;

use std::rc::Rc;

pub use self::actor::{LocalPlan, PlanContext};
pub use self::budget::overdrafts;
pub use self::orders::{Orders, ask_the_same, is_answered};
pub use self::programme::{Member, Programme};
pub use self::run::is_committed;
pub use self::runs::{first_to_have_left, runs_of};
pub use self::timeline::{Bar, Timeline};
pub use self::timetable::{Task, Timetable};
use crate::api::{Kind, Object};
use crate::cluster::Query;
use crate::controller::{Reconciler, Updates};
use crate::migration::{Shared, Store};

struct Plans(Rc<Shared>);

/// Until the daemon stops.
pub async fn serve(shared: &Rc<Shared>) {
    let query = Query::all(&Kind::PLAN).labelled(&shared.config().watch_selector);
    shared.serve(query, Plans(shared.clone())).await;
}

impl Reconciler for Plans {
    fn needs_reconciling(&self, _: &Object) -> bool {
        true
    }

    async fn reconcile(self: Rc<Self>, updates: Updates) {
        let (Shared { source, settings, stopping, .. }, plan) = (&*self.0, updates.borrow().clone());
        let store = Store::new(source, plan.reference(&Kind::PLAN), false);
        let context = PlanContext::new(source, settings, store, &plan, None);
        stopping.run_until_cancelled(context.supervise()).await;
    }
}
