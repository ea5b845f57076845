//! What the application needs, and a run would leave behind.

use std::collections::HashSet;

use super::context::Preflight;
use crate::api::{Check, Finding, FindingSeverity, Kind, Object, ObjectRef, keys, names};
use crate::cluster::Query;
use crate::migration::usage::Usage;
use crate::plan::{Item, fitness, network_policies, pods, select};
use crate::supervision::Result;

pub async fn check_leftovers(checks: &Preflight<'_>) -> Result<()> {
    let moving: HashSet<_> = checks.inventory.items.iter().map(|item| &item.source).collect();
    for namespace in &checks.run.planner.namespaces {
        let is_left = |claim: &Object| {
            claim.text("/status/phase") == "Bound" && !moving.contains(&claim.reference(&Kind::CLAIM))
        };
        let claims = Query::within(&Kind::CLAIM, namespace);
        let left = checks.clusters.source().list_as(&claims, |claim| Some(claim).filter(is_left)).await?;
        let names: Vec<_> = left.iter().map(Object::name).collect();
        let usage = Usage::of(checks.clusters, namespace, &names).await?;
        for (item, workload) in checks.workloads().filter(|(item, _)| item.source.namespace() == namespace) {
            let is_needed = |claim: &&Object| {
                fitness::may_use(&workload, claim)
                    || usage.owners_of_users(claim.name()).any(|owner| owner == item.source_uid)
            };
            for claim in left.iter().filter(is_needed) {
                let copy = Kind::CLAIM.at(checks.spec.destination_namespace(namespace), claim.name());
                let copy = checks.destination_of(&copy).get_if_allowed(&copy).await?;
                let is_meant = select::opts_out(claim)
                    && copy.is_some_and(|copy| fitness::flaw_as_it_stands(&copy).is_none());
                let problem = format!(
                    "it uses claim {}, which does not move, so it would start without that data; include the claim, \
                     or annotate it skip-resource and create one there",
                    claim.name()
                );
                let severity = if is_meant { FindingSeverity::Warning } else { checks.if_started() };
                checks.report(Finding::new(severity, Check::Unmoved, &item.source, problem));
            }
            check_required_objects(checks, item, &workload, &moving).await?;
        }
    }
    Ok(())
}

async fn check_required_objects(
    checks: &Preflight<'_>,
    item: &Item,
    workload: &Object,
    moving: &HashSet<&ObjectRef>,
) -> Result<()> {
    for (kind, name) in pods::required_objects(workload) {
        let [original, copy] = [&item.source, &item.target].map(|user| kind.at(user.namespace(), &name));
        let found =
            if moving.contains(&original) { None } else { checks.clusters.source().get(&original).await? };
        if found.is_none_or(|found| select::is_generated(&kind, &found)) {
            continue;
        }
        let found = checks.destination_of(&copy).get(&copy).await;
        if let Some(None) = checks.if_allowed(Check::Unmoved, &copy.to_string(), found)? {
            let problem = format!(
                "it needs {kind} {name}, which does not move; include that, or create it on the destination"
            );
            checks.report(Finding::new(checks.if_started(), Check::Unmoved, &item.source, problem));
        }
    }
    Ok(())
}

/// A policy that stays, and covers pods that move.
pub async fn check_network_policies(checks: &Preflight<'_>) -> Result<()> {
    let policies = checks.inventory.items.iter().filter(|item| item.source.kind.is(&Kind::NETWORK_POLICY));
    let moving: HashSet<_> = policies.map(|item| &item.source).collect();
    for namespace in checks.run.planner.namespaces.iter().filter(|_| checks.spec.includes_resources()) {
        let is_split = moving.iter().any(|policy| policy.namespace() == namespace);
        // Those of an earlier run's bridge admit only its relays, which stay too.
        let query = Query::within(&Kind::NETWORK_POLICY, namespace).labelled(format!("!{}", keys::BRIDGE));
        for policy in checks.clusters.source().list_if_allowed(&query).await? {
            let source = policy.reference(&Kind::NETWORK_POLICY);
            let is_covered = |(item, workload): &(&Item, Object)| {
                item.source.namespace() == namespace && network_policies::covers(&policy, workload)
            };
            if moving.contains(&source)
                || policy.is_terminating()
                || !is_split && !checks.workloads().any(|one| is_covered(&one))
            {
                continue;
            }
            let copy = Kind::NETWORK_POLICY.at(checks.spec.destination_namespace(namespace), policy.name());
            if checks.destination_of(&copy).get_if_allowed(&copy).await?.is_some() {
                continue;
            }
            let is_vital = is_split && checks.workloads().any(|one| is_covered(&one));
            let effect = if is_split {
                "the policies that move may deny what it allows"
            } else {
                "nothing isolates its pods"
            };
            let problem =
                format!("it does not move, so {effect}; include it, or create it on the destination");
            let severity = if is_vital { checks.if_started() } else { FindingSeverity::Warning };
            checks.report(Finding::new(severity, Check::Unmoved, source, problem));
        }
    }
    Ok(())
}

/// A mistyped name would map nothing, and say nothing.
pub async fn check_mappings(checks: &Preflight<'_>) -> Result<()> {
    for name in checks.spec.storage_class_mapping.keys().filter(|name| names::is_subdomain(name)) {
        let class = Kind::STORAGE_CLASS.named(name);
        if checks.clusters.source().get(&class).await?.is_none() {
            let problem =
                "spec.storageClassMapping maps it, but the source has no such class; check its spelling";
            checks.report(Finding::warning(Check::Class, class, problem));
        }
    }
    Ok(())
}
