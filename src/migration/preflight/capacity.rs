//! Whether the application would fit the destination's quotas and nodes.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::context::Preflight;
use crate::api::{Check, Finding, Kind, Object};
use crate::capacity::fit::{self, Misfit, Vacancy};
use crate::capacity::{Demand, Resources, pod_cost};
use crate::cluster::Query;
use crate::plan::{Intent, Item, RunPlan, pods, quota, select};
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

/// Goes by requests, taints and node selectors, and not by affinity.
pub async fn check_capacity(checks: &Preflight<'_>, plan: &RunPlan) -> Result<()> {
    let mut sets = Vec::new();
    for (item, workload) in starting(checks, plan) {
        let selector = &pods::pod_spec(&workload)["nodeSelector"];
        let demand = Demand::of(workload.at("")).unwrap_or_default();
        sets.extend(demand.0.into_iter().map(|set| (item, set, selector.clone())));
    }
    let nodes = if sets.is_empty() { None } else { vacancies(checks).await? };
    let Some(mut nodes) = nodes else { return Ok(()) };
    // Those with the least choice go first.
    let is_daemon = |item: &Item| item.source.kind.id() == ("apps", "DaemonSet");
    sets.sort_by_key(|(item, set, _)| {
        std::cmp::Reverse((is_daemon(item), set.each.thousandths("memory"), set.each.thousandths("cpu")))
    });
    for (item, set, selector) in sets {
        let problem = match fit::place(&set, &selector, is_daemon(item), &mut nodes) {
            None => continue,
            Some(Misfit::Nowhere) => {
                "no ready node of the destination has the labels that it selects, and only taints that it tolerates".to_owned()
            }
            Some(Misfit::NoRoom(left)) => {
                format!("{left} of its pods, of {} each, would find no room on the destination", fit::slot(&set.each))
            }
        };
        let problem = format!("{problem}; add nodes, or waive this check if an autoscaler will");
        checks.report(Finding::new(checks.if_started(), Check::Capacity, &item.source, problem));
    }
    Ok(())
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
    checks.workloads().filter(move |(item, _)| {
        !running.contains(&item.source_uid) && item.source.kind.id() != ("batch", "CronJob")
    })
}
