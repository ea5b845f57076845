//! Operators that would keep the source running, or start the copy early, and custom kinds that nothing parks.

use std::collections::BTreeMap;

use super::context::Preflight;
use super::stopped_operators::{MOST_NAMES, check_stop};
use crate::activation::read_grants;
use crate::api::{Awaited, Check, Finding, Kind, Object, keys};
use crate::cluster::Query;
use crate::migration::rivals;
use crate::migration::status::PreflightEvent;
use crate::plan::application::{self, Application};
use crate::plan::operators::{self, Grant, Grants, OPERATOR_KINDS};
use crate::plan::park::Switches;
use crate::plan::{Item, pauses, select};
use crate::supervision::Result;

pub async fn check_operators(
    checks: &Preflight<'_>,
    namespace: &str,
    listing: &[(Kind, Object)],
    application: &Application,
) -> Result<()> {
    let (planner, resources) =
        (&checks.run.planner, operators::resources(checks.inventory.within(namespace), listing, application));
    let can_stop = |item: &&Item| {
        Switches::of(&item.source.kind, &planner.running_form(item), &planner.registry)
            .is_ok_and(|all| all.can_stop())
    };
    let lacks_its_operator = |item: &&&Item| {
        checks.clusters.served_by_destination.find(item.source.kind.id()).is_none()
            && !checks.inventory.operated.contains(&*item.source.kind.group)
    };
    for Item { source, .. } in resources.iter().filter(lacks_its_operator) {
        let problem = "the destination does not know its kind, so no operator there would start its pods; install the operator";
        let finding = Finding::new(checks.if_started(), Check::Operator, source, problem);
        checks.note_for_a_plan(PreflightEvent::Awaited(Awaited {
            group: source.kind.group.to_string(),
            finding: finding.clone(),
        }));
        checks.report(finding);
    }
    checks.note_for_a_plan(PreflightEvent::Operated(checks.inventory.operated.clone()));
    let (registered, unregistered): (Vec<_>, Vec<_>) = resources.into_iter().partition(can_stop);
    check_health(checks, &registered, listing);
    let named = rivals::find_operators(checks.run).await?;
    if unregistered.is_empty() && named.is_empty() {
        return Ok(());
    }
    let grants = read_grants(&checks.clusters.source(), None).await?;
    let (are_known, grants) = (grants.is_some(), grants.unwrap_or_default());
    let is_served = |item: &Item, is_its: &dyn Fn(&Grant, &str) -> bool| {
        named
            .iter()
            .flat_map(|(_, operator)| grants.of(operator))
            .any(|grant| is_its(grant, &item.source.kind.group))
    };
    for item in unregistered {
        // Where the roles cannot be read, the user's word must do.
        let is_stopped =
            is_served(item, &|grant, group| grant.names(group, namespace) || grant.names("*", namespace));
        if !is_stopped
            && (named.is_empty() || are_known)
            && (checks.spec.stops_the_source() || !item.is_held())
        {
            let problem = format!(
                "it owns pods, and nothing says how to pause its operator, which would start the copy at once and keep the \
                 source running; add an ApplicationRegistration that stops its kind, or pass --stop-operator {}",
                suggest(checks, &grants, item).await?
            );
            checks.report(Finding::new(checks.if_stopped(), Check::Operator, &item.source, problem));
        }
    }
    let awaits_it = |item: &&Item| {
        planner.registry.readable(item.source.kind.id()).is_some_and(|it| it.awaits_its_operator())
    };
    for item in registered
        .into_iter()
        .filter(awaits_it)
        .filter(|item| is_served(item, &|grant, group| grant.reports && grant.names(group, namespace)))
    {
        let problem = "its operator is to be stopped, and so could not act on its registration; leave that out of \
                       spec.stopOperators, or register its kind with stashCR alone";
        checks.block(Check::Operator, &item.source, problem);
    }
    let has_loose_pods =
        listing.iter().any(|pod| operators::is_made_directly(pod) && application.runs_in(&pod.1));
    for (at, (kind, operator)) in named.iter().enumerate() {
        if has_loose_pods && !pauses::is_on(kind, operator) {
            let remedy = match Vec::from_iter(pauses::namespaces(operator)).join(", ") {
                others if others.is_empty() => "start it".to_owned(),
                others => {
                    format!("delete its resources in {others}, which it would start again, and then start it")
                }
            };
            let problem = format!(
                "it is stopped already, so a rollback could not have it make the pods of {namespace} again; {remedy}"
            );
            checks.block(Check::Operator, operator.reference(kind), problem);
        }
        if checks.run.planner.namespaces.first().is_some_and(|first| first == namespace) {
            check_stop(checks, (kind, operator), &named[..at], &grants).await?;
        }
    }
    Ok(())
}

/// Some act on a pause only once they are healthy, or have finished a backup.
fn check_health(checks: &Preflight<'_>, registered: &[&Item], listing: &[(Kind, Object)]) {
    let registry = &checks.run.planner.registry;
    let is_unwell = |(kind, resource): &&(Kind, Object)| {
        registered.iter().any(|item| item.source_uid == resource.uid())
            && registry.readable(kind.id()).is_some_and(|it| it.awaits_its_operator())
            && !application::is_ready(kind, resource, registry)
    };
    for (kind, resource) in listing.iter().filter(is_unwell).filter(|_| checks.spec.stops_the_source()) {
        let problem =
            "it is not ready, so its operator may not stop it within the downtime limit; mend it first";
        checks.report(Finding::warning(Check::Operator, resource.reference(kind), problem));
    }
}

/// The workloads whose accounts are given the resource's API group by name.
async fn suggest(checks: &Preflight<'_>, grants: &Grants, Item { source, .. }: &Item) -> Result<String> {
    let (group, mut found) = (&*source.kind.group, Vec::new());
    let homes = grants.homes_of_operators(group, source.namespace());
    for home in homes.into_iter().filter(|home| checks.run.migration.may_reach(home)) {
        for kind in OPERATOR_KINDS.into_iter().filter_map(|id| checks.clusters.served_by_source.preferred(id))
        {
            let mut all = checks.clusters.source().list_if_allowed(&Query::within(kind, home)).await?;
            all.retain(|one| {
                !select::is_drovers(one) && grants.of(one).any(|grant| grant.names(group, source.namespace()))
            });
            found.extend(all.iter().map(|one| one.reference(kind).path()));
        }
    }
    Ok(if found.is_empty() {
        "NAMESPACE/NAME".to_owned()
    } else {
        found[..found.len().min(MOST_NAMES)].join(" or ")
    })
}

/// Names each custom kind whose copies nothing parks or holds.
pub fn check_live_kinds(checks: &Preflight<'_>) {
    let is_live = |item: &&Item| {
        select::is_custom(&item.target.kind.group)
            && item.target.namespace.is_some()
            && item.desired.unpack().annotation(keys::PARKED).is_none()
    };
    let mut counts = BTreeMap::<_, usize>::new();
    for item in checks.inventory.items.iter().filter(|_| !checks.spec.start_applications).filter(is_live) {
        *counts.entry(&item.source.kind).or_default() += 1;
    }
    for (kind, count) in counts {
        let problem = format!(
            "nothing parks it, so its {count} will be live on the destination while the source runs; if they act on \
             anything outside, register it with stashCR"
        );
        checks.report(Finding::warning(Check::Live, format!("{}.{}", kind.name, kind.group), problem));
    }
}
