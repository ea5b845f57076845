//! What a dry run's application would take of the destination, so that a plan can add its groups up.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Value, json};

use super::context::Preflight;
use crate::api::{CLAIM_SIZE, Check, Draw, FindingSeverity, Object, names};
use crate::capacity::fit::{self, Vacancy};
use crate::capacity::{PodSet, Resources};
use crate::migration::context::RunContext;
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::plan::selectors;
use crate::plan::supply::Supply;

pub fn draw(check: Check, on: String, [need, left]: [&Resources; 2], is_binding: bool) -> Draw {
    Draw { check, on, need: need.quantities(), left: left.only_those_in(need).quantities(), is_binding }
}

pub fn tell(run: &RunContext, draw: Draw) {
    if run.spec().dry_run && !draw.need.is_empty() {
        run.reporter.tell(RunEvent::Preflight(PreflightEvent::Draw(draw)));
    }
}

/// Each set of pods comes with its choice of nodes, and whether it has a pod on each.
pub fn on_nodes<'a>(
    checks: &Preflight,
    sets: impl Iterator<Item = (&'a PodSet, &'a Value, bool)>,
    nodes: &[Vacancy],
) {
    let unfussy = PodSet { count: 0, each: Resources::default(), tolerations: Vec::new() };
    let wider = [fit::open_to(&unfussy, |_| true, nodes), nodes.iter().collect()];
    let mut pools = BTreeMap::<String, [Resources; 2]>::new();
    let mut add = |on: String, need: &Resources, left: Resources| {
        pools.entry(on).or_insert([Resources::default(), left])[0].add(need);
    };
    for (set, selector, is_daemon) in sets.filter(|_| checks.spec.dry_run) {
        let own = fit::open_to(set, |node| selectors::allows_node(selector, node), nodes);
        let (cost, count) = (fit::slot(&set.each), if is_daemon { own.len() as u64 } else { set.count });
        // Pods that may go to fewer nodes still take room from those that may go to more.
        let covers_it = |pool: &&Vec<&Vacancy>| {
            let names: HashSet<_> = pool.iter().map(|node| node.name()).collect();
            own.iter().all(|node| names.contains(node.name()))
        };
        let drawn_on: BTreeMap<_, _> =
            wider.iter().chain([&own]).filter(covers_it).map(|it| (describe(it), it)).collect();
        for (name, pool) in drawn_on {
            add(format!("the room on {name}"), &cost.times(count), pool.iter().map(|node| node.free()).sum());
        }
        // What is left over on each node adds up to no pod.
        let places = own.iter().map(|node| node.free().divided_by(&cost)).fold(0, u64::saturating_add);
        if !set.each.is_empty() {
            add(
                format!("the room for pods of {} on {}", set.each, describe(&own)),
                &amount("pods", count),
                amount("pods", places),
            );
        }
    }
    for (on, [need, left]) in pools {
        tell(
            checks.run,
            draw(Check::Capacity, on, [&need, &left], checks.if_started() == FindingSeverity::Blocker),
        );
    }
}

/// For `claims` that no provisioner serves. `supply` is as it was before any of them.
pub fn on_volumes(run: &RunContext, claims: &[Object], supply: &Supply) {
    const CLASS: &str = "/spec/storageClassName";
    let Some(volumes) = &supply.volumes else { return };
    let class_of = |claim: &Object| supply.class_of(claim).map_or(claim.text(CLASS), Object::name).to_owned();
    let total = |sizes: Vec<&Value>| -> Resources {
        sizes.iter().filter_map(|size| Resources::parse(&json!({"volumes": 1, "storage": size})).ok()).sum()
    };
    for class in claims.iter().map(class_of).collect::<BTreeSet<_>>() {
        let need = claims.iter().filter(|claim| class_of(claim) == class).map(|claim| claim.at(CLAIM_SIZE));
        let left =
            volumes.iter().filter(|it| it.text(CLASS) == class).map(|it| it.at("/spec/capacity/storage"));
        let on = format!("the free volumes of class {class:?}");
        tell(run, draw(Check::Class, on, [&total(need.collect()), &total(left.collect())], true));
    }
}

fn amount(resource: &str, count: u64) -> Resources {
    Resources::parse(&json!({resource: count})).unwrap_or_default()
}

/// The same for the same nodes, in every run.
fn describe(nodes: &[&Vacancy]) -> String {
    match &Vec::from_iter(nodes.iter().map(|node| node.name()))[..] {
        [] => "no node".to_owned(),
        [only] => format!("node {only}"),
        all @ [first, rest @ ..] => {
            format!("node {first} and {} more (set {})", rest.len(), names::digest(all))
        }
    }
}
