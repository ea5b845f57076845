//! Applies a plan's objects wave by wave, then links them to their owners.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::api::{Kind, Owner};
use crate::apply::{Applied, Change, Order};
use crate::migration::context::Clusters;
use crate::migration::status::{Outcome, Reporter, RunEvent};
use crate::plan::{Intent, Item, Links, Planner, RunPlan, Wave, hold, needs, placement};
use crate::supervision::{Cause, Failure, Result};

/// How many objects may be backing off before the rest of their wave waits for them.
const BACKING_OFF: usize = 256;

/// The retry budget for a kind of which one object has already spent the whole budget.
const BRIEFLY: Duration = Duration::from_secs(1);

struct Waves<'a> {
    clusters: &'a Clusters,
    planner: &'a Rc<Planner>,
    reporter: &'a Reporter,
    held_back: HashMap<String, String>,
    /// The UIDs that owners have at the source, and have got on the destination.
    owners: RefCell<HashMap<String, Option<String>>>,
    /// Applied, but not reported until they have been linked.
    unlinked: RefCell<Vec<Unlinked>>,
    failing_kinds: RefCell<HashSet<Kind>>,
    /// CRDs that could not be made. Their objects would only be refused.
    undefined: RefCell<HashSet<String>>,
}

struct Unlinked {
    item: Arc<Item>,
    change: Change,
    /// If it needed no change: that outcome, and the owners that it has.
    kept: Option<(Applied, Vec<Owner>)>,
}

pub async fn apply(clusters: &Clusters, planner: &Rc<Planner>, reporter: &Reporter, plan: &mut RunPlan) {
    let owners =
        plan.inventory.items.iter().flat_map(|item| &item.owners).map(|owner| (owner.uid.clone(), None));
    let (owners, held_back) = (RefCell::new(owners.collect()), std::mem::take(&mut plan.inventory.held_back));
    let (unlinked, failing_kinds, undefined) = Default::default();
    let waves = Waves { clusters, planner, reporter, held_back, owners, unlinked, failing_kinds, undefined };
    let window = clusters.parallelism().saturating_add(BACKING_OFF);
    for wave in plan.take_waves() {
        stream::iter(wave).for_each_concurrent(window, |(item, intent)| waves.place(item, intent)).await;
    }
    stream::iter(waves.unlinked.take()).for_each_concurrent(window, |unlinked| waves.link(unlinked)).await;
}

impl Waves<'_> {
    async fn place(&self, item: Item, intent: Intent) {
        let (item, held_back) = match self.hold_back_webhook(&item).await {
            Some((parked, reason)) => (parked, Some(reason)),
            None => (item, None),
        };
        let item = Arc::new(item);
        let mut its_owners = None;
        let applied = match intent {
            Intent::Keep { uid, note, owners } if held_back.is_none() => {
                its_owners = Some(owners);
                Ok(Applied::Present { uid, change: Change::Unchanged, note })
            }
            intent => {
                let believed_absent = intent == Intent::Create;
                self.apply(Order { item: item.clone(), links: Links::at_first(&item), believed_absent }).await
            }
        };
        let applied = self.await_definition(&item, applied).await;
        if let Ok(Applied::Present { uid, .. } | Applied::Kept { uid, .. }) = &applied
            && let Some(known) =
                self.owners.borrow_mut().get_mut(&item.source_uid).filter(|_| !item.is_held())
        {
            *known = Some(uid.clone());
        }
        if let (Ok(Applied::Present { change, .. }), Links::Unknown) = (&applied, Links::at_first(&item)) {
            let (change, kept) = (*change, applied.ok().zip(its_owners));
            return self.unlinked.borrow_mut().push(Unlinked { item, change, kept });
        }
        self.report(&item, applied, held_back);
    }

    async fn link(&self, Unlinked { item, change: first_change, kept }: Unlinked) {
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
        let order = |links: Vec<Owner>| Order { links: Links::Known(links), ..Order::new(item.clone()) };
        let mut applied = match kept {
            Some((applied, owners)) if owners == links => Ok(applied),
            _ => self.apply(order(links.clone())).await,
        };
        // Where admission enforces owners' rights, blocking takes `update` on the owner's finalizers.
        let is_forbidden = applied.as_ref().is_err_and(|failure| failure.cause() == Some(Cause::Forbidden));
        if is_forbidden && links.iter().any(|owner| owner.block_owner_deletion == Some(true)) {
            links.iter_mut().for_each(|owner| owner.block_owner_deletion = None);
            dropped =
                Some("it does not block its owner's deletion, since the pair may not set that".to_owned());
            applied = self.apply(order(links)).await;
        }
        if let Ok(Applied::Present { change, note, .. }) = &mut applied {
            *change = if *change == Change::Unchanged { first_change } else { *change };
            *note = note.take().or(dropped);
        }
        self.report(&item, applied, None);
    }

    async fn apply(&self, order: Order) -> Result<Applied> {
        let target = order.item.target.clone();
        if self.undefined.borrow().contains(&target.kind.resource()) {
            return Err(Failure::permanent(
                "its CustomResourceDefinition could not be made on the destination",
            ));
        }
        let (mut applier, started) = (self.clusters.applier(self.planner, &target), Instant::now());
        let budget = applier.policy.budget();
        if self.failing_kinds.borrow().contains(&target.kind) {
            applier.policy = applier.policy.within(BRIEFLY);
        }
        let applied = applier.apply(order).await;
        if applied.is_err() && started.elapsed() >= budget {
            self.failing_kinds.borrow_mut().insert(target.kind);
        }
        applied
    }

    async fn await_definition(&self, item: &Item, applied: Result<Applied>) -> Result<Applied> {
        let name = &item.target.name;
        let is_served = || {
            self.clusters.served_by_destination.kinds().any(|served| served.preferred().resource() == *name)
        };
        if !item.target.kind.is(&Kind::CRD) || is_served() {
            return applied;
        }
        let applied = match applied {
            Ok(applied) => self.clusters.destination(None).await_established(name).await.map(|()| applied),
            failed => failed,
        };
        self.undefined.borrow_mut().extend(applied.is_err().then(|| name.clone()));
        applied
    }

    /// A webhook whose backend is down would refuse other people's requests.
    async fn hold_back_webhook(&self, item: &Item) -> Option<(Item, String)> {
        if !item.target.kind.is_webhook() || !self.planner.spec.start_applications {
            return None;
        }
        let (destination, patience) =
            (self.clusters.destination(None), self.clusters.settings.now().timeouts.reference);
        for (namespace, service) in needs::webhook_backends(&item.desired.unpack()) {
            if let Err(failure) = destination.await_backend(namespace, service, patience).await {
                return Some((self.planner.hold_back(item).ok()??, failure.to_string()));
            }
        }
        None
    }

    fn report(&self, item: &Item, applied: Result<Applied>, held_back: Option<String>) {
        let outcome = match (applied, held_back.as_ref().or(self.held_back.get(&item.source_uid))) {
            (Ok(Applied::Present { .. }), Some(reason)) => {
                Outcome::Failed(format!("it was parked instead of started, because {reason}"))
            }
            (Ok(Applied::Present { change, note, .. }), None) => {
                let note = Some(item.describe(note.into_iter().chain(unmoved_data(item))))
                    .filter(|text| !text.is_empty());
                let transformed_by =
                    item.transformed.as_ref().map(|change| change.by.clone()).unwrap_or_default();
                Outcome::Migrated { unchanged: change == Change::Unchanged, note, transformed_by }
            }
            (Ok(Applied::Skipped(reason) | Applied::Kept { reason, .. }), _) => Outcome::Skipped(reason),
            (Err(failure), _) => Outcome::Failed(failure.to_string()),
        };
        self.reporter.tell(RunEvent::Object(item.source.clone(), outcome));
    }
}

fn unmoved_data(item: &Item) -> Option<String> {
    let object = (item.wave == Wave::Workloads).then(|| item.desired.unpack())?;
    let volumes = placement::unmoved_volumes(&hold::peek(&object).unwrap_or(object));
    (!volumes.is_empty()).then(|| format!("the data in {} does not move", volumes.join(" and ")))
}
