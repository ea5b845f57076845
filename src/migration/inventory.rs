//! Reading the source: every wanted kind in every namespace, planned as it arrives.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::run::Run;
use crate::api::{Kind, Object, ObjectRef, State};
use crate::cluster::{Query, Served};
use crate::plan::{Item, Omission, Presence, pods, select, settle};
use crate::supervision::Failure;

/// Each has a list of its own for every kind, so a few keep the permits busy.
const NAMESPACES_AT_ONCE: usize = 4;
/// Stands for the objects of a kind that could not be listed.
const UNKNOWN: &str = "*";

#[derive(Default)]
pub struct Inventory {
    pub items: Vec<Item>,
    pub omissions: Vec<Omission>,
    /// By source namespace.
    pub presence: BTreeMap<String, Presence>,
    /// Workloads that were meant to start and must not, by source UID, with the reason.
    pub held_back: HashMap<String, String>,
}

impl Inventory {
    pub fn fail(&mut self, source: ObjectRef, reason: String) {
        self.omissions.push(Omission { source, state: State::Failed, reason });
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
            |item: Item| Omission { source: item.source, state: State::Skipped, reason: reason.to_owned() };
        self.omissions.extend(skipped.map(omission));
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

    fn absorb(mut self, other: Self) -> Self {
        self.items.extend(other.items);
        self.omissions.extend(other.omissions);
        self.presence.extend(other.presence);
        self
    }
}

impl Run {
    /// With no data to copy, the objects are what the rules protect.
    pub async fn read_between_rules(&self) -> Result<Inventory, Failure> {
        let quiesced = self.rules.around(self.read_everything()).await?;
        quiesced.post_rule.and(quiesced.output)
    }

    pub async fn read_with_needs(&self) -> Result<Inventory, Failure> {
        let mut inventory = self.read_everything().await?;
        self.add_needs(&mut inventory).await?;
        Ok(inventory)
    }

    pub async fn read_everything(&self) -> Result<Inventory, Failure> {
        let mut inventory = self.read(|_| true).await?;
        for (group, cause) in self.served_here.gaps.iter().filter(|_| self.spec().includes_resources()) {
            let kind = Kind::discovered(group, "", UNKNOWN, UNKNOWN);
            let reason = format!("this API group did not answer, so its objects are unknown: {cause}");
            inventory.fail(kind.named(UNKNOWN), reason);
        }
        Ok(inventory)
    }

    pub async fn read(&self, is_wanted: impl Fn(&Kind) -> bool) -> Result<Inventory, Failure> {
        let kinds = self
            .served_here
            .kinds()
            .filter(|served| served.namespaced)
            .map(|served| self.version_to_read(served));
        let kinds: Vec<_> =
            kinds.filter(|kind| select::wants_kind(kind, self.spec()) && is_wanted(kind)).collect();
        let count = Cell::new(0);
        let namespaces = stream::iter(&self.planner.namespaces)
            .map(|namespace| self.read_namespace(namespace, &kinds, &count));
        let merge = async |all: Inventory, one| Ok(all.absorb(one));
        namespaces.buffered(NAMESPACES_AT_ONCE).try_fold(Inventory::default(), merge).await
    }

    /// One that both clusters serve, if there is one.
    fn version_to_read<'a>(&self, served: &'a Served) -> &'a Kind {
        let there = self.served_there.find(served.preferred().id());
        let common = served
            .versions
            .iter()
            .find(|version| there.is_some_and(|there| there.versions.contains(version)));
        common.unwrap_or(served.preferred())
    }

    /// `count` is of the objects that the whole run has read.
    async fn read_namespace(
        &self,
        namespace: &str,
        kinds: &[&Kind],
        count: &Cell<usize>,
    ) -> Result<Inventory, Failure> {
        let (source, most) = (self.here(), self.config().migration.max_objects);
        let list = async |kind: &&Kind| {
            let sight = |object| Some(self.planner.sight(kind, object));
            let listing = source.list_as(&Query::within(kind, namespace).at_most(most), sight).await;
            count.update(|count| count + listing.as_ref().map_or(0, Vec::len));
            match listing {
                Err(error) if error.is_too_long() => Err(too_many(error)),
                _ if count.get() > most => {
                    Err(too_many(format!("its namespaces hold more than {most} objects")))
                }
                listing => Ok(listing),
            }
        };
        let (mut inventory, mut presence, mut sightings) =
            (Inventory::default(), Presence::default(), Vec::new());
        for (kind, listing) in kinds.iter().zip(try_join_all(kinds.iter().map(list)).await?) {
            match listing {
                Ok(found) => {
                    presence.record(kind, found.iter().map(|sighting| sighting.source.name.clone()));
                    sightings.extend(found);
                }
                // Its CRD was deleted a moment ago.
                Err(error) if error.is_not_found() => {}
                Err(error) if kind.is(&Kind::CLAIM) => return Err(error.into()),
                Err(error) => inventory.fail(kind.at(namespace, UNKNOWN), error.to_string()),
            }
        }
        let pairs = source.list_if_served(&Query::within(&Kind::CLUSTER_PAIR, namespace)).await?;
        let secret_of = |pair: &Object| pair.text("/spec/kubeconfigSecretRef/name").to_owned();
        let (items, omissions) = settle(sightings, &pairs.iter().map(secret_of).collect::<HashSet<_>>());
        let presence = [(namespace.to_owned(), presence)].into();
        Ok(inventory.absorb(Inventory { items, omissions, presence, ..Default::default() }))
    }

    /// Keeps whatever might use this claim from starting. Any operator's resource might.
    pub fn hold_back_users(&self, inventory: &mut Inventory, claim: &ObjectRef, reason: &str) {
        let might_use_it = |item: &Item| {
            item.source.namespace == claim.namespace
                && (self.planner.registry.registration(&item.source.kind).is_some()
                    || item.source.kind.is(&Kind::APP_WRAPPER)
                    || pods::uses_claim(&item.desired.unpack(), &claim.name))
        };
        self.hold_back(inventory, might_use_it, &format!("claim {} {reason}", claim.name));
    }

    /// Has those workloads arrive parked, in a run that starts the rest.
    pub fn hold_back(&self, inventory: &mut Inventory, is_one: impl Fn(&Item) -> bool, reason: &str) {
        if !self.spec().start_applications {
            return;
        }
        for item in std::mem::take(&mut inventory.items) {
            match if is_one(&item) { self.planner.hold_back(&item) } else { Ok(None) } {
                Ok(None) => inventory.items.push(item),
                Ok(Some(parked)) => {
                    inventory.held_back.insert(item.source_uid, reason.to_owned());
                    inventory.items.push(parked);
                }
                Err(error) => inventory.fail(item.source, error.to_string()),
            }
        }
    }
}

fn too_many(cause: impl Display) -> Failure {
    Failure::permanent(format!(
        "{cause}; split the run, leave kinds out with spec.excludeResourceTypes, or raise migration.max_objects"
    ))
}
