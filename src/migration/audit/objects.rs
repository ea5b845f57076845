//! Comparing objects: each of the source's with its copy, and then what only the destination has.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::api::{Difference, Evidence, Kind, Object, ObjectRef};
use crate::cluster::{ClusterError, Persist, Query};
use crate::migration::context::RunContext;
use crate::migration::planning;
use crate::migration::status::{AuditEvent, Outcome, RunEvent};
use crate::plan::audit::{Comparison, Prints};
use crate::plan::{Inventory, Item, hold};
use crate::supervision::{Failure, Result, try_each};

#[derive(Default)]
struct Findings {
    source: Prints,
    destination: Prints,
    differences: Vec<Difference>,
}

struct Audit<'a> {
    run: &'a RunContext,
    findings: RefCell<Findings>,
}

pub async fn compare_all(run: &RunContext, inventory: Inventory, namespaces: &[Object]) -> Result<()> {
    let (start, planner, audit) =
        (Timestamp::now(), &run.planner, Audit { run, findings: RefCell::default() });
    let mut items = inventory.items;
    if items.is_empty() {
        return Err(Failure::permanent(
            "nothing at the source is selected, so nothing was compared; check the namespaces and the selectors",
        ));
    }
    for namespace in namespaces.iter().filter(|_| planner.is_admin && planner.spec.includes_resources()) {
        items.push(planner.item(&Kind::NAMESPACE, namespace.clone()).map_err(Failure::permanent)?);
    }
    // A pod that runs may have a holder too, and comes last so that it is the one that counts.
    items.sort_by_key(Item::is_held);
    let opened: BTreeMap<_, _> = items
        .iter()
        .map(|item| (planner.opened(item), item))
        .map(|(it, item)| (it.source.clone(), (it, item)))
        .collect();
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (item, stored) in opened.values() {
        groups.entry((&item.target.namespace, &item.target.kind)).or_default().push((item, &stored.target));
    }
    try_each(groups.into_values(), run.clusters.parallelism(), |group| audit.compare_group(group)).await?;

    let mut known: HashSet<_> = opened.keys().map(identify).collect();
    for omission in inventory.omissions {
        known.insert(identify(&omission.source));
        if omission.is_a_failure() {
            audit.differ(&omission.source, format!("it could not be compared: {}", omission.reason));
        } else {
            run.reporter.unplanned(omission.source, Outcome::Skipped(omission.reason));
        }
    }
    audit.find_extras(&known).await?;

    let Findings { source, destination, mut differences } = audit.findings.take();
    differences.sort();
    let evidence = Evidence {
        source: source.sum(),
        destination: destination.sum(),
        differences: differences.len() as u64,
        start_timestamp: Some(Time(start)),
        finish_timestamp: Some(Time(Timestamp::now())),
    };
    run.reporter.tell(RunEvent::Audit(AuditEvent::Differences(differences)));
    run.reporter.tell(RunEvent::Audit(AuditEvent::Objects(evidence)));
    Ok(())
}

impl Audit<'_> {
    /// Of one kind and namespace. Each comes with the place where it is stored while it is parked.
    async fn compare_group(&self, group: Vec<(&Item, &ObjectRef)>) -> Result<()> {
        let (planner, first) = (&self.run.planner, &group[0].0.target);
        let destination = self.run.clusters.destination_of(first);
        let mut the_same = HashMap::new();
        if let Some(namespace) = &first.namespace {
            let by_name: HashMap<_, _> = group.iter().map(|(item, _)| (&*item.target.name, *item)).collect();
            let judge = |live: Object| {
                let found = planner.compare(by_name.get(live.name())?, &live);
                found.problem.is_none().then(|| (live.name().to_owned(), found))
            };
            the_same.extend(
                match destination.list_as_if_served(&Query::within(&first.kind, namespace), judge).await {
                    // Each is then named with the refusal.
                    Err(error) if error.is_forbidden() => Vec::new(),
                    listed => listed?,
                },
            );
        }
        for (item, parked) in group {
            let found = match the_same.remove(&item.target.name) {
                Some(found) => Ok(Some(found)),
                None => self.look_closely(item, parked).await,
            };
            let problem = match found {
                Ok(Some(Comparison { prints: [original, copy], problem, noted, .. })) => {
                    if !noted.is_empty() {
                        let reason = format!(
                            "only its {}, which controllers wrote, and which differ",
                            noted.join(", ")
                        );
                        self.run.reporter.unplanned(item.source.clone(), Outcome::Skipped(reason));
                    }
                    let findings = &mut *self.findings.borrow_mut();
                    findings.source.add(&item.source, original);
                    findings.destination.add(&item.source, copy);
                    problem
                }
                Ok(None) => {
                    self.findings.borrow_mut().source.add(&item.source, planner.print(item));
                    Some(Difference::MISSING.to_owned())
                }
                Err(error) if error.is_verdict() => Some(format!("it could not be compared: {error}")),
                Err(error) => return Err(error.into()),
            };
            problem.into_iter().for_each(|problem| self.differ(&item.source, problem));
        }
        Ok(())
    }

    /// `None` if it has no copy.
    async fn look_closely(
        &self,
        item: &Item,
        parked: &ObjectRef,
    ) -> Result<Option<Comparison>, ClusterError> {
        let (planner, destination) = (&self.run.planner, self.run.clusters.destination_of(&item.target));
        let Some(live) = destination.get(&item.target).await? else {
            let holder = if *parked == item.target { None } else { destination.get(parked).await? };
            return Ok(holder.as_ref().and_then(hold::peek).map(|held| planner.compare(item, &held)));
        };
        let found = planner.compare(item, &live);
        let Some(update) = &found.update else { return Ok(Some(found)) };
        Ok(Some(match destination.once().replace(&item.target.kind, update, Persist::DryRun).await {
            Ok(admitted) if crate::plan::diff::dropped(update, &admitted).is_empty() => {
                planner.compare_merged(item, admitted, &live)
            }
            _ => found,
        }))
    }

    async fn find_extras(&self, known: &HashSet<Identity>) -> Result<()> {
        let (mirror, spec) = (self.run.mirrored(), self.run.spec());
        let originals: HashMap<_, _> =
            self.run.planner.namespaces.iter().map(|name| (spec.destination_namespace(name), name)).collect();
        let at_source = |copy: &ObjectRef| ObjectRef {
            namespace: originals.get(copy.namespace()).map(|name| (*name).clone()),
            ..copy.clone()
        };
        let theirs = planning::read_everything(&mirror.clusters, &mirror.planner).await?;
        for item in theirs.items.iter().map(|item| mirror.planner.opened(item)) {
            let (place, print) = (at_source(&item.source), mirror.planner.print(&item));
            if !known.contains(&identify(&place))
                && self.findings.borrow_mut().destination.add_new(&place, print)
            {
                self.differ(&place, Difference::EXTRA);
            }
        }
        for omission in
            theirs.omissions.into_iter().filter(|one| !known.contains(&identify(&at_source(&one.source))))
        {
            // A holder stands for what has been compared.
            if !omission.source.kind.is(&Kind::CONFIG_MAP) || omission.is_a_failure() {
                let reason = format!("on the destination: {}", omission.reason);
                self.run.reporter.unplanned(at_source(&omission.source), Outcome::Skipped(reason));
            }
        }
        Ok(())
    }

    fn differ(&self, source: &ObjectRef, problem: impl ToString) {
        self.findings.borrow_mut().differences.push(Difference::of(source, problem));
    }
}

/// The two clusters may serve a kind at different versions.
type Identity = (String, String);

fn identify(object: &ObjectRef) -> Identity {
    (object.kind.resource(), object.path())
}
