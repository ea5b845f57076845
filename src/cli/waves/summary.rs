//! Where a plan stands, and what its runs have left for a person to do.

use std::collections::BTreeSet;

use crate::api::{
    Active, CutoverPhase, CutoverStatus, GroupState, GroupStatus, Kind, Mark, MigrationStatus, Object,
    PlanState, PlanStatus, State,
};
use crate::cli::output::{plain, say, some_of};
use crate::cli::progress::show_handoffs;
use crate::cli::{ending, timeline};
use crate::cluster::{Cluster, Query};
use crate::migration::Store;
use crate::waves::runs_of;

/// What is told of a group's run, once that has succeeded.
struct Arrival {
    run: String,
    destination: String,
    warnings: u64,
    has_bridges: bool,
    cutover: Option<CutoverStatus>,
}

/// The namespaces that a plan has cut over, and that have stayed there.
#[derive(Default)]
pub struct Moved {
    namespaces: BTreeSet<String>,
    destinations: BTreeSet<String>,
}

pub async fn summarise(cluster: &Cluster, store: &Store, status: &PlanStatus) -> anyhow::Result<Moved> {
    if status.status == PlanState::Pending || status.waves.is_empty() {
        return Ok(Moved::default());
    }
    timeline::lines(status).iter().for_each(say);
    show_downtimes(status);
    let arrivals = arrivals(cluster, store, status).await?;
    let cutovers = || arrivals.iter().filter_map(|arrival| arrival.cutover.as_ref());
    cutovers().for_each(show_handoffs);
    let warned = some_of(arrivals.iter().filter(|it| it.warnings > 0).map(|it| &it.run), 5);
    if !warned.is_empty() {
        say(format_args!(
            "`drover describe NAME -n {}` has the warnings of {warned}.",
            store.reference.namespace()
        ));
    }
    let done = cutovers().filter(|cutover| cutover.phase == CutoverPhase::Done);
    let moved: BTreeSet<_> = done.flat_map(|cutover| cutover.namespaces.iter().cloned()).collect();
    let back = &moved & &active_here(cluster).await?;
    if !back.is_empty() {
        say(format_args!(
            "These have come back to the source since: {}. `drover steer --retry GROUP` moves one again.",
            some_of(&back, 10)
        ));
    }
    if arrivals.iter().any(|arrival| arrival.has_bridges) {
        say("Callers at the source go through bridges, which `drover get bridges -A` lists.");
    }
    let destinations = arrivals.iter().map(|arrival| arrival.destination.clone()).collect();
    Ok(Moved { namespaces: &moved - &back, destinations })
}

fn in_state(status: &PlanStatus, state: GroupState) -> impl Iterator<Item = &GroupStatus> {
    status.groups().filter(move |group| group.state == state)
}

fn show_downtimes(status: &PlanStatus) {
    let mut downtimes: Vec<_> = in_state(status, GroupState::Done)
        .filter_map(|group| Some((group.downtime_seconds?, &group.name)))
        .collect();
    downtimes.sort_by(|one, other| one.0.total_cmp(&other.0));
    if let Some((longest, group)) = downtimes.last() {
        let median = f64::midpoint(downtimes[(downtimes.len() - 1) / 2].0, downtimes[downtimes.len() / 2].0);
        say(plain(&format!(
            "Downtime: {median:.1} s at the median, and {longest:.1} s at most, for {group}."
        )));
    }
}

async fn arrivals(cluster: &Cluster, store: &Store, plan: &PlanStatus) -> anyhow::Result<Vec<Arrival>> {
    let arrival = |held: Object| {
        let (_, run) = Store::recognise(cluster, &Kind::MIGRATION, held)?;
        let MigrationStatus { status, destination, plan, cutover, .. } = run.parse("status").ok()?;
        let plan = plan.unwrap_or_default();
        (status == State::Successful).then(|| Arrival {
            run: run.name().to_owned(),
            destination,
            warnings: plan.counts.warnings,
            has_bridges: !plan.bridges.is_empty(),
            cutover,
        })
    };
    let mut arrivals = cluster.list_as(&runs_of(store), arrival).await?;
    arrivals.retain(|arrival| in_state(plan, GroupState::Done).any(|group| group.migration == arrival.run));
    Ok(arrivals)
}

/// The namespaces whose marks make the source the active side.
async fn active_here(cluster: &Cluster) -> anyhow::Result<BTreeSet<String>> {
    let marks = Query::all(&Kind::CONFIG_MAP).with_field("metadata.name", Mark::NAME);
    let marks = cluster.list_if_allowed(&marks).await?;
    let active = marks.iter().filter(|stored| Mark::of(stored).is_ok_and(|mark| mark.active == Active::Here));
    Ok(active.filter_map(Object::namespace).map(str::to_owned).collect())
}

/// For a plan that has just ended.
pub fn close(status: &PlanStatus, Moved { namespaces, destinations }: &Moved) {
    let skipped = some_of(in_state(status, GroupState::Skipped).map(|group| &group.name), 10);
    let skipped = (!skipped.is_empty()).then(|| format!("the groups that were skipped: {skipped}"));
    if namespaces.is_empty() {
        return ending::close(
            "The applications are at the source.",
            skipped.as_deref().unwrap_or("nothing but the runs' records"),
            "to move for good, run a plan whose template has `cutover: true`.",
        );
    }
    let sources = "their sources, parked, with their data".to_owned();
    ending::close(
        &format!("These now run on {}: {}.", some_of(destinations, 3), some_of(namespaces, 10)),
        &Vec::from_iter([Some(sources), skipped].into_iter().flatten()).join("; "),
        "send your traffic there. Once you are sure of a namespace, `drover retire` removes its source.",
    );
}
