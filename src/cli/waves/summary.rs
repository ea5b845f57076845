//! Where a plan stands, and what its runs have left for a person to do.

use std::collections::BTreeSet;

use crate::api::{
    Active, CutoverPhase, GroupState, Kind, Mark, MigrationStatus, Object, PlanState, PlanStatus, State,
};
use crate::cli::output::{plain, say, some_of};
use crate::cli::progress::show_handoffs;
use crate::cli::timeline;
use crate::cluster::{Cluster, Query};
use crate::migration::Store;
use crate::waves::runs_of;

pub async fn summarise(cluster: &Cluster, store: &Store, status: &PlanStatus) -> anyhow::Result<()> {
    if status.status == PlanState::Pending || status.waves.is_empty() {
        return Ok(());
    }
    timeline::lines(status).iter().for_each(say);
    let done = || status.groups().filter(|group| group.state == GroupState::Done);
    let mut downtimes: Vec<_> =
        done().filter_map(|group| Some((group.downtime_seconds?, &group.name))).collect();
    downtimes.sort_by(|one, other| one.0.total_cmp(&other.0));
    if let Some((longest, group)) = downtimes.last() {
        let median = f64::midpoint(downtimes[(downtimes.len() - 1) / 2].0, downtimes[downtimes.len() / 2].0);
        say(plain(&format!(
            "Downtime: {median:.1} s at the median, and {longest:.1} s at most, for {group}."
        )));
    }

    let aftermath = |held: Object| {
        let (_, run) = Store::recognise(cluster, &Kind::MIGRATION, held)?;
        let MigrationStatus { status, plan, cutover, .. } = run.parse("status").ok()?;
        let (plan, name) = (plan.unwrap_or_default(), run.name().to_owned());
        (status == State::Successful).then_some((name, plan.counts.warnings, plan.bridges.len(), cutover))
    };
    let mut runs = cluster.list_as(&runs_of(store), aftermath).await?;
    runs.retain(|(name, ..)| done().any(|group| group.migration == *name));
    runs.iter().filter_map(|(.., cutover)| cutover.as_ref()).for_each(show_handoffs);
    let warned = some_of(runs.iter().filter(|(_, warnings, ..)| *warnings > 0).map(|(name, ..)| name), 5);
    if !warned.is_empty() {
        say(format_args!(
            "`drover describe NAME -n {}` has the warnings of {warned}.",
            store.reference.namespace()
        ));
    }
    let marks = Query::all(&Kind::CONFIG_MAP).with_field("metadata.name", Mark::NAME);
    let marks = cluster.list_if_allowed(&marks).await?;
    let active = marks.iter().filter(|stored| Mark::of(stored).is_ok_and(|mark| mark.active == Active::Here));
    let moved: BTreeSet<_> = runs
        .iter()
        .filter_map(|(.., cutover)| cutover.as_ref())
        .filter(|it| it.phase == CutoverPhase::Done)
        .flat_map(|it| it.namespaces.iter().map(String::as_str))
        .collect();
    let back = some_of(active.filter_map(Object::namespace).filter(|name| moved.contains(name)), 10);
    if !back.is_empty() {
        say(format_args!(
            "These have come back to the source since: {back}. `drover steer --retry GROUP` moves one again."
        ));
    }
    if runs.iter().any(|(_, _, bridges, _)| *bridges > 0) {
        say("Callers at the source go through bridges, which `drover get bridges -A` lists.");
    }
    Ok(())
}
