//! All that `spec.overwriteStarted` would have to name. A run itself stops at the first thing that it lacks.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::context::RunContext;
use super::copy::read_claims;
use super::planning;
use super::status::RunEvent;
use super::usage::started_workloads;
use crate::api::{ObjectRef, keys};
use crate::plan::{Intent, Links, Refusal, Step, overwrite_entry};
use crate::supervision::Result;

const FIELD: &str = "spec.overwriteStarted";

/// Puts them in the status of a run that was refused for want of some.
pub async fn advise(run: &Rc<RunContext>, outcome: &Result<()>) -> Result<()> {
    let status = run.reporter.status().await?;
    let is_refused =
        status.mentions(FIELD) || outcome.as_ref().is_err_and(|failure| failure.to_string().contains(FIELD));
    // A source that is down must not wait for advice.
    if is_refused
        && !status.cutover().phase.has_stopped_the_source()
        && let Ok(entries) = entries_needed(run).await
    {
        run.reporter.tell(RunEvent::OverwriteNeeded(entries));
    }
    Ok(())
}

/// With those that it names already.
async fn entries_needed(run: &Rc<RunContext>) -> Result<Vec<String>> {
    let RunContext { clusters, planner, reporter, .. } = &**run;
    let (mut needed, status) = (BTreeSet::<ObjectRef>::new(), reporter.status().await?);
    for claim in read_claims(run).await? {
        let (target, destination) = (&claim.item.target, claim.destination());
        let Some(live) = destination.get(target).await? else { continue };
        let users = started_workloads(clusters, planner, &destination, target, false).await?;
        let is_refused = status.volume_mentions(&claim.item.source, &overwrite_entry(target));
        if is_refused || !users.is_empty() || live.annotation(keys::STARTED).is_some() {
            needed.extend(users.into_iter().chain([target.clone()]));
        }
    }
    let plan = planning::plan(clusters, planner, planning::read_with_needs(clusters, planner).await?).await?;
    for (item, _) in
        plan.objects().filter(|(_, found)| matches!(found.intent, Intent::Leave | Intent::Contested))
    {
        let live = clusters.destination_of(&item.target).get(&item.target).await?;
        let is_needed = match planner.decide(item, &Links::at_first(item), live.as_ref()) {
            Step::Refuse(Refusal::Started(_) | Refusal::EarlierClaim(_)) => true,
            Step::Contested(_, objection) => objection.kept.is_none(),
            _ => false,
        };
        needed.extend(is_needed.then(|| item.target.clone()));
    }
    let more = needed.iter().filter(|object| !planner.may_overwrite(object)).map(overwrite_entry);
    Ok(planner.spec.overwrite_started.iter().cloned().chain(more).collect())
}
