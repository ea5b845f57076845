//! Fetches the cluster-scoped objects that a run's objects need.
//!
//! Bindings, roles, priorities and webhooks reach beyond a namespace, so they move only on an
//! administrator's word.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde_json::json;

use super::inventory::Inventory;
use super::ledger::Outcome;
use super::run::Run;
use crate::api::{Kind, Object, ObjectRef, crds};
use crate::cluster::{Query, Served};
use crate::plan::{needs, select};
use crate::supervision::Failure;

impl Run {
    pub async fn add_needs(&self, inventory: &mut Inventory) -> Result<(), Failure> {
        let kinds: BTreeSet<Kind> = inventory.items.iter().map(|item| item.source.kind.clone()).collect();
        let defined = self.add_definitions(inventory, &kinds).await?;
        inventory.fail_where(|item| self.reason_unserved(&item.source.kind, &defined));
        if !self.subject.is_admin() {
            return Ok(());
        }
        for kind in [Kind::CLUSTER_ROLE_BINDING].iter().chain(&Kind::WEBHOOKS) {
            if select::wants_kind(kind, self.spec()) {
                let concerning = |object| self.planner.concerning(kind, object);
                let found = self.here().list_as(&Query::all(kind), concerning).await?;
                let is_selected =
                    |object: &Object| select::verdict(kind, object, self.spec()) == select::Verdict::Move;
                found.into_iter().filter(is_selected).for_each(|object| self.add(inventory, kind, object));
            }
        }
        let named = needs::named_by(&inventory.items);
        self.fetch(inventory, named).await.map(drop)
    }

    /// Adds the CRDs of these kinds and of their siblings, and returns their names.
    async fn add_definitions(
        &self,
        inventory: &mut Inventory,
        kinds: &BTreeSet<Kind>,
    ) -> Result<Vec<String>, Failure> {
        // A tenant's run brings what is missing, and never changes what others may be using.
        let is_due = |served: &&Served| {
            let kind = served.preferred();
            kind.group.contains('.')
                && (self.subject.is_admin() || self.served_there.find(kind.id()).is_none())
        };
        let name = |served: &Served| Kind::CRD.named(&served.preferred().resource());
        let used: Vec<_> =
            kinds.iter().filter_map(|kind| self.served_here.find(kind.id())).filter(is_due).collect();
        let mut defined = self.fetch(inventory, used.iter().copied().map(name).collect()).await?;
        let custom: Vec<_> = used.into_iter().filter(|served| defined.contains(&name(served).name)).collect();
        let is_a_sibling = |served: &&Served| {
            !defined.contains(&name(served).name) && custom.iter().any(|custom| are_siblings(served, custom))
        };
        let siblings = self.served_here.kinds().filter(is_due).filter(is_a_sibling).map(name).collect();
        defined.extend(self.fetch(inventory, siblings).await?);
        Ok(defined)
    }

    /// Adds those that exist and may move, and returns their names.
    async fn fetch(
        &self,
        inventory: &mut Inventory,
        mut wanted: BTreeSet<ObjectRef>,
    ) -> Result<Vec<String>, Failure> {
        wanted.retain(|object| select::wants_kind(&object.kind, self.spec()));
        let (source, mut added) = (self.here(), Vec::new());
        let found = try_join_all(wanted.iter().map(|object| source.get(object))).await?;
        for (reference, object) in wanted.into_iter().zip(found) {
            if let Some(object) = object.filter(|object| needs::is_portable(&reference.kind, object)) {
                self.add(inventory, &reference.kind, object);
                added.push(reference.name);
            }
        }
        Ok(added)
    }

    fn add(&self, inventory: &mut Inventory, kind: &Kind, object: Object) {
        let source = object.reference(kind);
        match self.planner.item(kind, object) {
            Ok(item) => inventory.items.push(item),
            Err(error) => inventory.fail(source, error.to_string()),
        }
    }

    fn reason_unserved(&self, kind: &Kind, defined: &[String]) -> Option<String> {
        match (self.served_there.find(kind.id()), self.served_there.gaps.get(&*kind.group)) {
            (Some(there), _) if there.versions.contains(kind) => None,
            (Some(there), _) => Some(format!(
                "the clusters serve no version of this kind in common: {} at the source, {} on the destination; \
                 upgrade one of them",
                kind.version,
                there.preferred().version,
            )),
            (None, Some(cause)) => Some(format!("its API group does not answer on the destination: {cause}")),
            (None, None) if defined.contains(&kind.resource()) => None,
            (None, None) => Some(format!(
                "the destination does not serve {}; install it there, or list {kind} in spec.excludeResourceTypes",
                kind.resource()
            )),
        }
    }

    /// Activation looks for registrations on the destination.
    pub async fn register(&self, inventory: &Inventory) {
        let kinds: BTreeSet<&Kind> = inventory.items.iter().map(|item| &item.source.kind).collect();
        let mut used: Vec<&Object> =
            kinds.iter().filter_map(|kind| self.planner.registry.registration(kind)).collect();
        used.dedup_by_key(|registration| registration.name());
        for registration in used {
            if let Err(failure) = self.create_registration(registration).await {
                let reason = format!("activation needs it on the destination: {failure}");
                self.report_unplanned(registration.reference(&Kind::REGISTRATION), Outcome::Failed(reason));
            }
        }
    }

    async fn create_registration(&self, registration: &Object) -> Result<(), Failure> {
        let (there, reference) = (self.there(None), registration.reference(&Kind::REGISTRATION));
        match there.get(&reference).await {
            Ok(None) => {}
            // A tenant can neither see nor make one. `drover activate` knows the built-in ones.
            Err(error) if error.is_forbidden() => return Ok(()),
            found => return Ok(found.map(drop)?),
        }
        for crd in crds().iter().filter(|crd| crd.name() == Kind::REGISTRATION.resource()) {
            there.create_if_absent(&Kind::CRD, crd).await?;
            there.await_established(crd.name()).await?;
        }
        let copy = Object::new(&reference, json!({"resources": registration.at("/resources")}));
        there.create_if_absent(&Kind::REGISTRATION, &copy).await?;
        Ok(())
    }
}

fn are_siblings(one: &Served, other: &Served) -> bool {
    let is_shared = |category: &String| {
        other.categories.contains(category) && !needs::WIDE_CATEGORIES.contains(&&**category)
    };
    one.preferred().group == other.preferred().group || one.categories.iter().any(is_shared)
}
