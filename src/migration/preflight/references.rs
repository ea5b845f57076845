//! What objects refer to outside their namespace, and the old name of a namespace that is mapped.

use std::collections::{BTreeMap, HashSet};

use super::classes::CLASSES;
use super::context::Preflight;
use crate::api::{Check, Finding, Kind, ObjectRef};
use crate::plan::references::Targets;
use crate::plan::{Item, Wave, hold, mentions};
use crate::supervision::{Result, try_each};

const MOST_PATHS: usize = 3;

pub async fn check_references(checks: &Preflight<'_>) -> Result<()> {
    let served =
        checks.clusters.served_by_source.kinds().map(|served| (served.preferred(), served.namespaced));
    // Nodes and classes have checks of their own.
    let is_followed =
        |kind: &Kind| !kind.group.is_empty() && !CLASSES.iter().any(|(class, ..)| class.is(kind));
    let (targets, mut referrers) =
        (Targets::new(served.filter(|(kind, _)| is_followed(kind))), BTreeMap::new());
    for item in
        checks.inventory.items.iter().filter(|item| matches!(item.wave, Wave::Workloads | Wave::Policies))
    {
        for target in targets.referred_to_by(checks.run.planner.running_form(item)) {
            referrers.entry(target).or_insert(item);
        }
    }
    let moving: HashSet<_> = checks.inventory.items.iter().map(|item| item.target.to_string()).collect();
    referrers.retain(|target, _| !moving.contains(&target.to_string()));
    try_each(referrers, checks.clusters.parallelism(), |(target, item)| check_reference(checks, item, target))
        .await
}

async fn check_reference(checks: &Preflight<'_>, item: &Item, target: ObjectRef) -> Result<()> {
    if checks.clusters.source().get_if_allowed(&target).await?.is_none() {
        return Ok(());
    }
    let found = match checks.clusters.served_by_destination.preferred(target.kind.id()) {
        Some(kind) => {
            checks.clusters.destination(None).get(&ObjectRef { kind: kind.clone(), ..target.clone() }).await
        }
        None => Ok(None),
    };
    if let Some(None) = checks.if_allowed(Check::Reference, &target.to_string(), found)? {
        let problem = format!(
            "it refers to {target}, which the destination lacks; create that there, with its controller"
        );
        checks.report(Finding::new(checks.if_started(), Check::Reference, &item.source, problem));
    }
    Ok(())
}

pub fn check_mentions(checks: &Preflight<'_>) {
    let mapping = &checks.spec.namespace_mapping;
    // A name that another namespace takes over may be meant as the new one.
    let old: Vec<_> =
        mapping.keys().filter(|old| !mapping.values().any(|new| new == *old)).map(String::as_str).collect();
    for item in checks.inventory.items.iter().filter(|_| !old.is_empty()) {
        let desired = item.desired.unpack();
        let found = mentions::find(&item.source.kind, &hold::peek(&desired).unwrap_or(desired), &old);
        let Some((_, name)) = found.first() else { continue };
        let mut paths: Vec<_> = found.iter().take(MOST_PATHS).map(|(path, _)| path.clone()).collect();
        paths.extend((found.len() > MOST_PATHS).then(|| format!("and {} more", found.len() - MOST_PATHS)));
        let problem = format!(
            "it still says {name}, at {}, and that namespace is {} on the destination; transform it, if it means that",
            paths.join(", "),
            mapping[*name]
        );
        checks.report(Finding::warning(Check::Reference, &item.source, problem));
    }
}
