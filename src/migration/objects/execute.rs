//! The order in which a plan is executed.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde_json::json;

use super::{purge, registrations, waves};
use crate::api::Kind;
use crate::cluster::ClusterError;
use crate::migration::context::RunContext;
use crate::migration::status::{Outcome, RunEvent};
use crate::plan::{Arrivals, RunPlan, Wave};
use crate::supervision::Result;

/// What becomes of each object goes to the status. An error is about the run as a whole.
pub async fn execute(run: &RunContext, mut plan: RunPlan) -> Result<()> {
    let RunContext { clusters, planner, reporter, .. } = run;
    let can_be_started = plan.inventory.items.iter().any(|item| item.wave == Wave::Workloads);
    let has_a_way_back = planner.spec.cutover || planner.keeps_a_standby || can_be_started;
    let arrivals = if has_a_way_back { plan.arrivals() } else { BTreeMap::new() };
    reporter.tell(RunEvent::Planned(plan.inventory.items.len()));
    for omission in plan.inventory.omissions.drain(..) {
        let outcome = if omission.is_a_failure() { Outcome::Failed } else { Outcome::Skipped };
        reporter.unplanned(omission.source, outcome(omission.reason));
    }
    registrations::register(clusters, planner, reporter, &plan.inventory).await;
    purge::withdraw(clusters, planner, &plan.withdrawals).await?;
    waves::apply(clusters, planner, reporter, &mut plan).await;
    purge::purge(run, &plan).await;
    if !arrivals.is_empty() && reporter.status().await?.failed_objects().is_none() {
        join_all(arrivals.into_iter().map(|(namespace, arrivals)| record(run, namespace, arrivals))).await;
    }
    Ok(())
}

/// Without the record the way back deletes less, which is no reason to fail.
async fn record(run: &RunContext, namespace: String, arrivals: Arrivals) {
    let spec = run.spec();
    let mapped = spec.destination_namespace(&namespace);
    let is_partial = !(spec.selectors.is_empty()
        && spec.exclude_selectors.is_empty()
        && spec.exclude_resource_types.is_empty());
    let (destination, place) = (run.clusters.destination(Some(mapped)).briefly(), Arrivals::place(mapped));
    let write = async {
        let stored = destination.get(&place).await?;
        let earlier = stored.as_ref().filter(|_| is_partial).map(Arrivals::of).unwrap_or_default();
        let wanted = arrivals.beside(earlier).to_object(mapped);
        match stored {
            Some(stored) if stored.at("/data") == wanted.at("/data") => {}
            Some(_) => drop(destination.patch(&place, &json!({"data": wanted.at("/data")})).await?),
            None => drop(destination.create_if_absent(&Kind::CONFIG_MAP, &wanted).await?),
        }
        Ok::<_, ClusterError>(())
    };
    if let Err(error) = write.await {
        run.migration.warn("ArrivalsLost", &format!("the way back may not carry deletions: {error}")).await;
    }
}
