//! What a run has read at the source.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::draft::{Item, Omission, Omitted};
use super::left_behind::Tally;
use super::planner::Planner;
use super::purge::Presence;
use super::{digest, pods};
use crate::api::{Kind, ObjectRef};

#[derive(Default)]
pub struct Inventory {
    pub items: Vec<Item>,
    pub omissions: Vec<Omission>,
    pub left_behind: Tally,
    /// In a cutover, the workloads and pods that operators will make again. They are tried, and never applied.
    pub rebuilt: Vec<Item>,
    /// The API groups whose operators move too.
    pub operated: BTreeSet<String>,
    /// By source namespace.
    pub presence: BTreeMap<String, Presence>,
    /// Workloads that were meant to start and must not, by source UID, with the reason.
    pub held_back: HashMap<String, String>,
}

impl Inventory {
    pub fn fail(&mut self, source: ObjectRef, reason: String) {
        self.omissions.push(Omission { source, cause: Omitted::Failed, reason });
    }

    /// Takes out the items that `reason_to_fail` has one for.
    pub fn fail_where(&mut self, reason_to_fail: impl Fn(&Item) -> Option<String>) {
        for item in std::mem::take(&mut self.items) {
            match reason_to_fail(&item) {
                Some(reason) => self.fail(item.source, reason),
                None => self.items.push(item),
            }
        }
    }

    /// Leaves a namespace on the destination as it is: nothing is applied there, and nothing purged.
    pub fn skip_namespace(&mut self, namespace: &str, reason: &str) {
        self.presence.remove(namespace);
        let skipped = self.items.extract_if(.., |item| item.source.namespace.as_deref() == Some(namespace));
        let omission =
            |item: Item| Omission { source: item.source, cause: Omitted::Skipped, reason: reason.to_owned() };
        self.omissions.extend(skipped.map(omission));
    }

    /// An object that was deleted and created again bears no stamp, and may yet have an original.
    pub fn remember_arrivals(&mut self) {
        for item in self
            .items
            .iter_mut()
            .filter(|item| item.copied_from.is_none() && digest::is_kept_for(&item.source.kind))
        {
            item.arrivals =
                self.presence.get(item.source.namespace()).map(|presence| presence.arrivals.clone());
        }
    }

    /// Confines the search for orphans to these kinds.
    pub fn purge_only(&mut self, kinds: &HashSet<(&str, &str)>) {
        self.presence.values_mut().for_each(|presence| presence.confine_to(kinds));
    }

    /// For source namespaces whose destinations have never run. A cluster-scoped object serves them all.
    pub fn correct_drift_in(&mut self, namespaces: &HashSet<String>) {
        self.presence
            .iter_mut()
            .for_each(|(name, presence)| presence.corrects_drift = namespaces.contains(name));
        let is_all = self.presence.values().all(|presence| presence.corrects_drift);
        for item in &mut self.items {
            item.corrects_drift =
                item.source.namespace.as_ref().map_or(is_all, |own| namespaces.contains(own));
        }
    }

    /// Stopping a bare Pod has left only its holder at the source, so it is carried as it last ran.
    pub fn restore_bare_pods(&mut self, before: Self) {
        let pods: Vec<Item> =
            before.items.into_iter().filter(|item| item.source.kind.is(&Kind::POD)).collect();
        let holders: HashSet<_> =
            self.items.iter().filter(|item| !item.is_held()).map(|item| item.target.clone()).collect();
        for pod in pods.into_iter().filter(|pod| holders.contains(&pod.target)) {
            self.items.retain(|item| item.target != pod.target);
            self.omissions.retain(|omission| omission.source != pod.source);
            self.items.push(pod);
        }
    }

    pub fn bound_claims(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.volume.is_some())
    }

    /// Those of one source namespace, and the cluster-scoped ones.
    pub fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Item> {
        self.items
            .iter()
            .filter(move |item| item.source.namespace.as_ref().is_none_or(|own| own == namespace))
    }

    pub fn absorb(mut self, other: Self) -> Self {
        self.items.extend(other.items);
        self.omissions.extend(other.omissions);
        self.left_behind.absorb(other.left_behind);
        self.rebuilt.extend(other.rebuilt);
        self.presence.extend(other.presence);
        self
    }

    /// Keeps whatever might use this claim from starting. Any operator's resource might.
    pub fn hold_back_users(&mut self, planner: &Planner, claim: &ObjectRef, reason: &str) {
        let might_use_it = |item: &Item| {
            item.source.namespace == claim.namespace
                && (planner.registry.registration(&item.source.kind).is_some()
                    || item.source.kind.is(&Kind::APP_WRAPPER)
                    || pods::uses_claim(&item.desired.unpack(), &claim.name))
        };
        self.hold_back(planner, might_use_it, &format!("claim {} {reason}", claim.name));
    }

    /// Has those workloads arrive parked, in a run that starts the rest.
    pub fn hold_back(&mut self, planner: &Planner, is_one: impl Fn(&Item) -> bool, reason: &str) {
        if !planner.spec.start_applications {
            return;
        }
        for item in std::mem::take(&mut self.items) {
            match if is_one(&item) { planner.hold_back(&item) } else { Ok(None) } {
                Ok(None) => self.items.push(item),
                Ok(Some(parked)) => {
                    self.held_back.insert(item.source_uid, reason.to_owned());
                    self.items.push(parked);
                }
                Err(error) => self.fail(item.source, error.to_string()),
            }
        }
    }
}
