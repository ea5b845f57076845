//! Whether the application would fit the destination's quotas and nodes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use serde_json::json;

use super::context::Preflight;
use super::draws;
use crate::api::{Check, Finding, Kind, Object};
use crate::capacity::fit::{self, Misfit, Vacancy};
use crate::capacity::{Demand, PodSet, Resources, pod_cost};
use crate::cluster::Query;
use crate::migration::claim::Claim;
use crate::migration::movers::Movers;
use crate::plan::{Intent, Item, RunPlan, pods, quota, select, selectors, stand_ins};
use crate::supervision::Result;

pub async fn check_quotas(checks: &Preflight<'_>, plan: &RunPlan) -> Result<()> {
    let mut needs = BTreeMap::<&str, Resources>::new();
    for (Item { target, desired, .. }, _) in
        plan.objects().filter(|(_, found)| found.intent == Intent::Create)
    {
        let usage = quota::object_usage(&target.kind, &desired.unpack());
        needs.entry(target.namespace()).or_default().add(&usage);
    }
    for (item, workload) in starting(checks, plan) {
        needs.entry(item.target.namespace()).or_default().add(&quota::pod_usage(&workload));
    }
    for (namespace, need) in
        needs.into_iter().filter(|(name, _)| !name.is_empty() && !checks.absent.contains(*name))
    {
        let query = Query::within(&Kind::QUOTA, namespace);
        let quotas = checks.clusters.destination(Some(namespace)).list(&query).await;
        for quota in checks.if_allowed(Check::Quota, &query.to_string(), quotas)?.into_iter().flatten() {
            let (name, excess) = (quota.reference(&Kind::QUOTA), quota::excess(&quota, &need));
            let is_scoped =
                !quota.items("/spec/scopes").is_empty() || !quota.at("/spec/scopeSelector").is_null();
            let (limited, left) = quota::terms(&quota, &need);
            draws::tell(
                checks.run,
                draws::draw(Check::Quota, name.to_string(), [&limited, &left], !is_scoped),
            );
            let problem = format!("the application would exceed it on the destination by {excess}");
            match (excess.is_empty(), is_scoped) {
                (true, _) => {}
                (false, false) => checks.block(Check::Quota, name, format!("{problem}; raise it")),
                (false, true) => {
                    let problem = format!("{problem}, if its scopes cover every pod; check which they do");
                    checks.report(Finding::warning(Check::Quota, name, problem));
                }
            }
        }
    }
    Ok(())
}

/// An estimate, by requests, taints and the choice of nodes. A cutover goes on to ask the scheduler.
pub async fn check_capacity(checks: &Preflight<'_>, plan: &RunPlan, claims: &[Rc<Claim>]) -> Result<()> {
    let mut sets = Vec::new();
    for (item, mut workload) in starting(checks, plan) {
        stand_ins::ask_the_scheduler(&mut workload);
        let spec = pods::pod_spec(&workload);
        let selector = json!({"nodeSelector": spec["nodeSelector"], "affinity": spec["affinity"]});
        let demand = Demand::of(workload.at("")).unwrap_or_default();
        sets.extend(demand.0.into_iter().map(|set| (item, set, selector.clone())));
    }
    let nodes = if sets.is_empty() && claims.is_empty() { None } else { vacancies(checks).await? };
    let Some(mut nodes) = nodes else { return Ok(()) };
    check_receivers(checks, claims, &nodes);
    // Those with the least choice go first.
    let is_daemon = |item: &Item| item.source.kind.id() == ("apps", "DaemonSet");
    sets.sort_by_key(|(item, set, _)| {
        std::cmp::Reverse((is_daemon(item), set.each.thousandths("memory"), set.each.thousandths("cpu")))
    });
    let wanted = sets.iter().map(|(item, set, selector)| (set, selector, is_daemon(item)));
    draws::on_nodes(checks, wanted, &nodes);
    for (item, set, selector) in sets {
        let problem = match fit::place(&set, |node| selectors::allows_node(&selector, node), is_daemon(item), &mut nodes) {
            None => continue,
            // The scheduler may make room.
            Some(Misfit::NoRoom(_)) if !checks.spec.dry_run && !is_daemon(item) => continue,
            Some(Misfit::Nowhere) => {
                "no ready node of the destination has the name and the labels that it asks for, and only taints that it tolerates".to_owned()
            }
            Some(Misfit::NoRoom(left)) => {
                format!("{left} of its pods, of {} each, would find no room on the destination", fit::slot(&set.each))
            }
        };
        let problem =
            format!("{problem}; transform it, add nodes, or waive this check if an autoscaler will");
        checks.report(Finding::new(checks.if_started(), Check::Capacity, &item.source, problem));
    }
    Ok(())
}

fn check_receivers(checks: &Preflight<'_>, claims: &[Rc<Claim>], nodes: &[Vacancy]) {
    let has_no_node = |claim: &&Rc<Claim>| {
        let pod = Movers::sample_receiver(claim);
        let (each, tolerations) = (Resources::default(), pod.items("/spec/tolerations").to_vec());
        fit::open_to(
            &PodSet { count: 1, each, tolerations },
            |node| selectors::allows_node(pod.at("/spec"), node),
            nodes,
        )
        .is_empty()
    };
    if let Some(claim) = claims.iter().find(has_no_node) {
        let problem = "no ready node of the destination suits its mover, which needs Linux and tolerates what its workload \
                       does; transform the workload, add nodes, or waive this check if an autoscaler will";
        checks.block(Check::Capacity, &claim.item.source, problem);
    }
}

async fn vacancies(checks: &Preflight<'_>) -> Result<Option<Vec<Vacancy>>> {
    let destination = checks.clusters.destination(None);
    let charge = |pod: Object| {
        let node = pod.at("/spec/nodeName").as_str().filter(|_| !select::is_finished(&Kind::POD, &pod))?;
        Some((node.to_owned(), fit::slot(&pod_cost(pod.at("/spec")).unwrap_or_default())))
    };
    let (nodes, pods) = (Query::all(&Kind::NODE), Query::all(&Kind::POD));
    let read = tokio::try_join!(destination.list(&nodes), destination.list_as(&pods, charge));
    let Some((nodes, charges)) = checks.if_allowed(Check::Capacity, "the free capacity", read)? else {
        return Ok(None);
    };
    let mut used: HashMap<String, Resources> = HashMap::new();
    charges.into_iter().for_each(|(node, cost)| used.entry(node).or_default().add(&cost));
    let vacancy =
        |node: &Object| Vacancy::if_usable(node.at(""), &used.remove(node.name()).unwrap_or_default());
    Ok(Some(nodes.iter().filter_map(vacancy).collect()))
}

/// A CronJob has no pods until its time comes.
fn starting<'a>(checks: &Preflight<'a>, plan: &RunPlan) -> impl Iterator<Item = (&'a Item, Object)> {
    let running: HashSet<_> =
        plan.objects().filter(|(_, found)| found.is_running).map(|(item, _)| &item.source_uid).collect();
    checks.all_workloads().filter(move |(item, _)| {
        !running.contains(&item.source_uid) && item.source.kind.id() != ("batch", "CronJob")
    })
}
