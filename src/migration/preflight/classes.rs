//! Classes and schedulers that objects name, and that the destination must have for itself.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde_json::Value;

use super::context::Preflight;
use crate::api::{Check, Finding, Kind, ObjectRef};
use crate::cluster::Query;
use crate::plan::{Item, Wave};
use crate::supervision::{Failure, Result};

/// A kind of class, the field that names one, a field that is always beside that, and a remedy.
pub(super) const CLASSES: [(Kind, &str, &str, &str); 5] = [
    (Kind::STORAGE_CLASS, "storageClassName", "resources", ", or map it with spec.storageClassMapping"),
    (
        Kind::ATTRIBUTES_CLASS,
        "volumeAttributesClassName",
        "resources",
        ", or map it with spec.volumeAttributesClassMapping",
    ),
    (Kind::INGRESS_CLASS, "ingressClassName", "ingressClassName", ", with its controller"),
    (Kind::RUNTIME_CLASS, "runtimeClassName", "containers", ", with its runtime"),
    (Kind::PRIORITY_CLASS, "priorityClassName", "containers", ", or migrate from the admin namespace"),
];

pub async fn check_classes(checks: &Preflight<'_>) -> Result<()> {
    let check = async |((index, name), user): ((usize, String), &Item)| {
        let (kind, _, _, remedy) = &CLASSES[index];
        let served = checks.clusters.served_by_destination.preferred(kind.id()).unwrap_or(kind);
        let class = ObjectRef { kind: served.clone(), ..kind.named(&name) };
        if checks.inventory.items.iter().any(|item| item.target.kind.is(kind) && item.target.name == name) {
            return Ok(());
        }
        let found = checks.clusters.destination(None).get(&class).await;
        if let Some(None) = checks.if_allowed(Check::Class, &class.to_string(), found)? {
            let problem = format!("the destination has no {class}; create it there{remedy}");
            checks.block(Check::Class, &user.source, problem);
        }
        Ok::<_, Failure>(())
    };
    let fields = CLASSES.map(|(_, field, beside, _)| (field, beside));
    try_join_all(named(checks, &fields).into_iter().map(check)).await.map(drop)
}

/// No object stands for a scheduler, so this goes by the signs of one.
pub async fn check_schedulers(checks: &Preflight<'_>) -> Result<()> {
    let destination = checks.clusters.destination(None);
    for ((_, name), user) in named(checks, &[("schedulerName", "containers")]) {
        if name == "default-scheduler" {
            continue;
        }
        let pods = Query::all(&Kind::POD).with_field("spec.schedulerName", &name);
        let leases = Query::all(&Kind::LEASE).with_field("metadata.name", &name);
        let placed = destination.list_as(&pods, |pod| (!pod.text("/spec/nodeName").is_empty()).then_some(()));
        let signs = tokio::try_join!(placed, destination.list_as(&leases, |_| Some(())));
        let signs = checks.if_allowed(Check::Scheduler, &format!("scheduler {name}"), signs)?;
        if signs.is_some_and(|(pods, leases)| pods.is_empty() && leases.is_empty()) {
            let problem = format!(
                "scheduler {name} has placed no pod on the destination, and has no Lease there; install it, or \
                 map it with spec.schedulerNameMapping"
            );
            checks.report(Finding::new(checks.if_started(), Check::Scheduler, &user.source, problem));
        }
    }
    Ok(())
}

/// Each name in one of these fields, by the field's index, with the first item that has it.
/// Bound claims are their driver's to check.
fn named<'a>(checks: &Preflight<'a>, fields: &[(&str, &str)]) -> BTreeMap<(usize, String), &'a Item> {
    let may_name = |item: &&Item| {
        item.wave == Wave::Workloads || (item.source.kind.is(&Kind::CLAIM) && item.volume.is_none())
    };
    let mut named = BTreeMap::new();
    for item in checks.inventory.items.iter().filter(may_name) {
        checks.run.planner.running_form(item).visit_maps(&mut |map| {
            for (index, (field, _)) in
                fields.iter().enumerate().filter(|(_, (_, beside))| map.contains_key(*beside))
            {
                if let Some(name) = map.get(*field).and_then(Value::as_str).filter(|name| !name.is_empty()) {
                    named.entry((index, name.to_owned())).or_insert(item);
                }
            }
        });
    }
    named
}
