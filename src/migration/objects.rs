//! Stage `Applications`: applies an inventory wave by wave, then links objects to their owners.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::inventory::Inventory;
use super::ledger::{Fact, Outcome};
use super::run::Run;
use crate::api::{Kind, Object, Owner, State};
use crate::apply::{Applied, Change, Order};
use crate::cluster::Query;
use crate::plan::{Item, Links, Omission, Step, Wave, hold, needs, node_ports, placement};
use crate::supervision::Failure;

/// How many objects may be backing off before the rest of their wave waits for them.
const BACKING_OFF: usize = 256;
/// The retry budget for a kind of which one object has already spent the whole budget.
const BRIEFLY: Duration = Duration::from_secs(1);

/// What one listing of the destination says about an item.
#[derive(Clone)]
enum Finding {
    Absent,
    /// Already as it should be, so it needs no actor.
    Converged(Applied),
    Unsettled,
}

struct Application<'a> {
    run: &'a Run,
    held_back: HashMap<String, String>,
    /// The UIDs that owners have at the source, and have got on the destination.
    owners: RefCell<HashMap<String, Option<String>>>,
    /// Applied, but not reported until they have been linked.
    unlinked: RefCell<Vec<(Rc<Item>, Change)>>,
    stubborn_kinds: RefCell<HashSet<Kind>>,
    /// CRDs that could not be made. Their objects would only be refused.
    undefined: RefCell<HashSet<String>>,
}

impl Run {
    /// Makes the destination's objects what the inventory says.
    pub async fn converge(&self, mut inventory: Inventory) -> Result<(), Failure> {
        let presence = std::mem::take(&mut inventory.presence);
        self.register(&inventory).await;
        self.withdraw_finished(&inventory.omissions).await?;
        self.apply_all(inventory).await;
        if self.spec().purge_deleted_resources {
            self.purge(&presence).await;
        }
        Ok(())
    }

    async fn apply_all(&self, inventory: Inventory) {
        let Inventory { items, omissions, held_back, .. } = inventory;
        self.reporter.tell(Fact::Planned(items.len()));
        for Omission { source, state, reason } in omissions {
            let outcome =
                if state == State::Failed { Outcome::Failed(reason) } else { Outcome::Skipped(reason) };
            self.report_unplanned(source, outcome);
        }
        let owners =
            items.iter().flat_map(|item| &item.owners).map(|owner| (owner.uid.clone(), None)).collect();
        let application = Application {
            run: self,
            held_back,
            owners: RefCell::new(owners),
            unlinked: RefCell::default(),
            stubborn_kinds: RefCell::default(),
            undefined: RefCell::default(),
        };
        let window = self.config().limits.applies.saturating_add(BACKING_OFF);
        let mut waves: BTreeMap<Wave, Vec<(Item, Finding)>> = BTreeMap::new();
        for (item, finding) in self.survey(items).await {
            waves.entry(item.wave).or_default().push((item, finding));
        }
        for wave in waves.into_values() {
            stream::iter(wave)
                .for_each_concurrent(window, |(item, finding)| application.place(item, finding))
                .await;
        }
        let unlinked = application.unlinked.take();
        stream::iter(unlinked)
            .for_each_concurrent(window, |(item, change)| application.link(item, change))
            .await;
    }

    /// One list for each kind and namespace spares a read for each object.
    async fn survey(&self, items: Vec<Item>) -> Vec<(Item, Finding)> {
        let mut groups: BTreeMap<_, Vec<Item>> = BTreeMap::new();
        for item in items {
            groups.entry((item.target.namespace.clone(), item.target.kind.clone())).or_default().push(item);
        }
        let surveys = stream::iter(groups).map(async |((namespace, kind), items)| {
            let found = match &namespace {
                Some(namespace) => self.survey_group(namespace, &kind, &items).await,
                None => None,
            };
            let with_finding = move |item: Item| {
                let listed = found.as_ref().map(|found| found.get(&item.target.name).cloned());
                (item, listed.map_or(Finding::Unsettled, |finding| finding.unwrap_or(Finding::Absent)))
            };
            stream::iter(items).map(with_finding)
        });
        surveys.buffered(self.config().limits.applies).flatten().collect().await
    }

    /// `None` if there is no listing. Each object's own actor then finds out why.
    async fn survey_group(
        &self,
        namespace: &str,
        kind: &Kind,
        items: &[Item],
    ) -> Option<HashMap<String, Finding>> {
        let by_name: HashMap<&str, &Item> =
            items.iter().map(|item| (item.target.name.as_str(), item)).collect();
        let judge = |live: Object| {
            let item = by_name.get(live.name())?;
            let finding = match self.planner.decide(item, &first_links(item), Some(&live)) {
                Step::Keep => Finding::Converged(Applied::Present {
                    uid: live.uid().to_owned(),
                    change: Change::Unchanged,
                    note: node_ports::note(&live),
                }),
                _ => Finding::Unsettled,
            };
            Some((live.name().to_owned(), finding))
        };
        let there = self.there(Some(namespace)).impatient(BRIEFLY);
        Some(there.list_as(&Query::within(kind, namespace), judge).await.ok()?.into_iter().collect())
    }
}

impl Application<'_> {
    async fn place(&self, item: Item, finding: Finding) {
        let (item, held_back) = match self.hold_back_webhook(&item).await {
            Some((parked, reason)) => (parked, Some(reason)),
            None => (item, None),
        };
        let item = Rc::new(item);
        let applied = match finding {
            Finding::Converged(applied) => Ok(applied),
            finding => {
                let believed_absent = matches!(finding, Finding::Absent);
                self.apply(Order { item: item.clone(), links: first_links(&item), believed_absent }).await
            }
        };
        let applied = self.await_definition(&item, applied).await;
        if let Ok(Applied::Present { uid, change, .. }) = &applied {
            if let Some(known) =
                self.owners.borrow_mut().get_mut(&item.source_uid).filter(|_| !item.is_held())
            {
                *known = Some(uid.clone());
            }
            if matches!(first_links(&item), Links::Unknown) {
                return self.unlinked.borrow_mut().push((item, *change));
            }
        }
        self.report(&item, applied, held_back);
    }

    async fn link(&self, item: Rc<Item>, first_change: Change) {
        let (mut links, mut dropped) = (Vec::new(), None);
        for owner in &item.owners {
            match self.owners.borrow().get(&owner.uid).cloned().flatten() {
                Some(uid) => links.push(Owner { uid, ..owner.clone() }),
                None => {
                    dropped =
                        Some(format!("its owner, {} {}, is not there to refer to", owner.kind, owner.name))
                }
            }
        }
        let mut applied = self.apply(Order { links: Links::Known(links), ..Order::new(item.clone()) }).await;
        if let Ok(Applied::Present { change, note, .. }) = &mut applied {
            *change = if *change == Change::Unchanged { first_change } else { *change };
            *note = note.take().or(dropped);
        }
        self.report(&item, applied, None);
    }

    async fn apply(&self, order: Order) -> Result<Applied, Failure> {
        let target = order.item.target.clone();
        if self.undefined.borrow().contains(&target.kind.resource()) {
            return Err(Failure::permanent(
                "its CustomResourceDefinition could not be made on the destination",
            ));
        }
        let (mut applier, started) = (self.run.applier(&target), Instant::now());
        let budget = applier.policy.budget();
        if self.stubborn_kinds.borrow().contains(&target.kind) {
            applier.policy = applier.policy.within(BRIEFLY);
        }
        let applied = applier.apply(order).await;
        if applied.is_err() && started.elapsed() >= budget {
            self.stubborn_kinds.borrow_mut().insert(target.kind);
        }
        applied
    }

    async fn await_definition(
        &self,
        item: &Item,
        applied: Result<Applied, Failure>,
    ) -> Result<Applied, Failure> {
        let name = &item.target.name;
        let is_served = || self.run.served_there.kinds().any(|served| served.preferred().resource() == *name);
        if !item.target.kind.is(&Kind::CRD) || is_served() {
            return applied;
        }
        let applied = match applied {
            Ok(applied) => self.run.there(None).await_established(name).await.map(|()| applied),
            failed => failed,
        };
        self.undefined.borrow_mut().extend(applied.is_err().then(|| name.clone()));
        applied
    }

    /// A webhook whose backend is down would refuse other people's requests.
    async fn hold_back_webhook(&self, item: &Item) -> Option<(Item, String)> {
        if !item.target.kind.is_webhook() || !self.run.spec().start_applications {
            return None;
        }
        let (there, patience) = (self.run.there(None), self.run.config().timeouts.reference);
        for (namespace, service) in needs::webhook_backends(&item.desired.unpack()) {
            if let Err(failure) = there.await_backend(namespace, service, patience).await {
                return Some((self.run.planner.hold_back(item).ok()??, failure.to_string()));
            }
        }
        None
    }

    fn report(&self, item: &Item, applied: Result<Applied, Failure>, held_back: Option<String>) {
        let outcome = match (applied, held_back.as_ref().or(self.held_back.get(&item.source_uid))) {
            (Ok(Applied::Present { .. }), Some(reason)) => {
                Outcome::Failed(format!("it was parked instead of started, because {reason}"))
            }
            (Ok(Applied::Present { change, note, .. }), None) => {
                let note = note.or_else(|| unmoved_data(item));
                let transformed_by =
                    item.transformed.as_ref().map(|change| change.by.clone()).unwrap_or_default();
                Outcome::Migrated { unchanged: change == Change::Unchanged, note, transformed_by }
            }
            (Ok(Applied::Skipped(reason)), _) => Outcome::Skipped(reason),
            (Err(failure), _) => Outcome::Failed(failure.to_string()),
        };
        self.run.reporter.tell(Fact::Resource(item.source.clone(), outcome));
    }
}

/// An owner may be in a later wave, so links are made once all the waves are done.
fn first_links(item: &Item) -> Links {
    if item.owners.is_empty() || item.is_held() { Links::Known(Vec::new()) } else { Links::Unknown }
}

fn unmoved_data(item: &Item) -> Option<String> {
    let object = (item.wave == Wave::Workloads).then(|| item.desired.unpack())?;
    let volumes = placement::unmoved_volumes(&hold::peek(&object).unwrap_or(object));
    (!volumes.is_empty()).then(|| format!("the data in {} does not move", volumes.join(" and ")))
}
