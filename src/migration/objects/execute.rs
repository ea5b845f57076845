//! The order in which a plan is executed.

use std::rc::Rc;

use super::{purge, registrations, waves};
use crate::migration::context::Clusters;
use crate::migration::status::{Outcome, Reporter, RunEvent};
use crate::plan::{Planner, RunPlan};
use crate::supervision::Result;

/// What becomes of each object goes to the status. An error is about the run as a whole.
pub async fn execute(
    clusters: &Clusters,
    planner: &Rc<Planner>,
    reporter: &Reporter,
    mut plan: RunPlan,
) -> Result<()> {
    reporter.tell(RunEvent::Planned(plan.inventory.items.len()));
    for omission in plan.inventory.omissions.drain(..) {
        let outcome = if omission.is_a_failure() { Outcome::Failed } else { Outcome::Skipped };
        reporter.unplanned(omission.source, outcome(omission.reason));
    }
    registrations::register(clusters, planner, reporter, &plan.inventory).await;
    purge::withdraw(clusters, planner, &plan.withdrawals).await?;
    waves::apply(clusters, planner, reporter, &mut plan).await;
    purge::purge(clusters, planner, reporter, &plan).await;
    Ok(())
}
