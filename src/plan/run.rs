//! The plan of a run: the one value that a dry run prints and a real run executes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem::take;

use super::arrivals::Arrivals;
use super::converge::{Links, Refusal, Step};
use super::draft::Item;
use super::inventory::Inventory;
use super::node_ports;
use super::order::Wave;
use super::park::Switches;
use super::planner::Planner;
use super::purge::Purge;
use crate::api::{Action, Kind, Object, ObjectRef, Owner};

pub struct RunPlan {
    pub inventory: Inventory,
    /// One for each of the inventory's items.
    observed: Vec<Observed>,
    /// Copies that are waiting to run what has finished at the source. They go first.
    pub withdrawals: Vec<Deletion>,
    /// What the source has lost. These go last.
    pub purges: Vec<Deletion>,
    /// The UIDs of whatever owns, on the destination, something that the source still has.
    pub owners: HashSet<String>,
}

/// What was found on the destination. Each object is judged as it is read, so that none need be kept.
#[derive(Default)]
pub struct Survey {
    /// One for each of the inventory's items.
    pub observed: Vec<Observed>,
    pub withdrawals: Vec<Deletion>,
    pub orphans: Vec<Deletion>,
    /// Kinds whose orphans are unknown, and why.
    pub unlisted: Vec<(ObjectRef, String)>,
}

#[derive(Clone, Default)]
pub struct Observed {
    pub intent: Intent,
    /// Its copy is a workload that runs already.
    pub is_running: bool,
    /// The UIDs of its copy's owners.
    pub owners: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Intent {
    Create,
    Update,
    /// The destination's has been changed there.
    Contested,
    Keep {
        uid: String,
        note: Option<String>,
        owners: Vec<Owner>,
    },
    /// A claim that was made beforehand is in its place, and is filled if it is empty.
    Adopt,
    /// Something else is in its place.
    Leave,
    /// The destination would not say. The attempt finds out why.
    #[default]
    Unknown,
}

pub struct Deletion {
    pub source: ObjectRef,
    pub target: ObjectRef,
    pub uid: String,
    pub verdict: Purge,
    pub is_running: bool,
}

impl Planner {
    pub fn observe(&self, item: &Item, live: Option<&Object>) -> Observed {
        let Some(live) = live else { return Observed { intent: Intent::Create, ..Observed::default() } };
        let intent = match self.decide(item, &Links::at_first(item), Some(live)) {
            Step::Create(_) => Intent::Create,
            Step::Update(_) => Intent::Update,
            Step::Contested(..) => Intent::Contested,
            Step::Keep if self.with_managers(item, live).is_some() => Intent::Update,
            Step::Refuse(Refusal::Occupied(_)) if self.may_adopt(item, live) => Intent::Adopt,
            Step::Keep => Intent::Keep {
                uid: live.uid().to_owned(),
                note: node_ports::note(live),
                owners: live.owners(),
            },
            Step::Skip(_) | Step::Refuse(_) | Step::Wait(_) => Intent::Leave,
        };
        let is_running =
            Switches::of(&item.target.kind, live, &self.registry).is_ok_and(|all| all.are_on(live));
        Observed { intent, is_running, owners: live.owners().into_iter().map(|owner| owner.uid).collect() }
    }
}

impl Survey {
    /// A workload that the source has lost, and that runs on the destination, may need any other orphan beside it.
    pub fn spare_beside_running_orphans(&mut self) {
        let running = self.orphans.iter().filter(|orphan| orphan.is_running);
        let running: BTreeMap<_, _> =
            running.map(|one| (one.target.namespace.clone(), one.target.to_string())).collect();
        for orphan in self.orphans.iter_mut().filter(|orphan| orphan.verdict == Purge::Delete) {
            if let Some(user) = running.get(&orphan.target.namespace) {
                orphan.verdict =
                    Purge::Spare(format!("{user} runs there, and may need it; delete it by hand"));
            }
        }
    }

    /// The source namespaces in which something is kept that would not be, had its destination never run.
    pub fn contested<'a>(&'a self, inventory: &'a Inventory) -> BTreeSet<&'a str> {
        let items = inventory.items.iter().zip(&self.observed);
        let edited =
            items.filter(|(_, found)| found.intent == Intent::Contested).map(|(item, _)| &item.source);
        let spared = self
            .orphans
            .iter()
            .filter(|orphan| matches!(orphan.verdict, Purge::Spare(_)))
            .map(|orphan| &orphan.source);
        let mut namespaces = BTreeSet::new();
        for object in edited.chain(spared.filter(|orphan| !orphan.kind.is(&Kind::CLAIM))) {
            match &object.namespace {
                Some(namespace) => drop(namespaces.insert(namespace.as_str())),
                None => namespaces.extend(inventory.presence.keys().map(String::as_str)),
            }
        }
        namespaces
    }
}

impl Intent {
    pub fn action(&self) -> Option<Action> {
        Some(match self {
            Self::Create => Action::Create,
            Self::Update | Self::Adopt => Action::Update,
            Self::Keep { .. } => Action::Keep,
            Self::Leave | Self::Contested => Action::Leave,
            Self::Unknown => return None,
        })
    }
}

impl RunPlan {
    pub fn build(mut inventory: Inventory, survey: Survey) -> Self {
        let Survey { observed, withdrawals, orphans: mut purges, unlisted } = survey;
        unlisted.into_iter().for_each(|(kind, cause)| inventory.fail(kind, format!("not purged: {cause}")));
        purges.retain(|orphan| withdrawals.iter().all(|withdrawn| withdrawn.uid != orphan.uid));
        // Claims go first, while the workloads that show whether they have been written to are there.
        purges.sort_by_key(|orphan| !orphan.target.kind.is(&Kind::CLAIM));
        let owners = observed.iter().flat_map(|found| found.owners.clone()).collect();
        Self { inventory, observed, withdrawals, purges, owners }
    }

    pub fn objects(&self) -> impl Iterator<Item = (&Item, &Observed)> {
        self.inventory.items.iter().zip(&self.observed)
    }

    /// By source namespace, what the destination will have of it. Claims count, though they are never purged for that.
    pub fn arrivals(&self) -> BTreeMap<String, Arrivals> {
        let mut all: BTreeMap<_, _> =
            self.inventory.presence.keys().map(|one| (one.clone(), Arrivals::default())).collect();
        let arrives = |(item, found): &(&Item, &Observed)| !item.is_held() && found.intent != Intent::Leave;
        for (item, _) in self.objects().filter(arrives) {
            if let Some(arrivals) = all.get_mut(item.source.namespace()) {
                arrivals.record(&item.source_uid, item.lineage.own);
            }
        }
        all
    }

    /// Takes out the objects, in the order in which they are to be applied.
    pub fn take_waves(&mut self) -> impl Iterator<Item = Vec<(Item, Intent)>> + use<> {
        let mut waves: BTreeMap<Wave, Vec<_>> = BTreeMap::new();
        for (item, observed) in take(&mut self.inventory.items).into_iter().zip(take(&mut self.observed)) {
            waves.entry(item.wave).or_default().push((item, observed.intent));
        }
        waves.into_values()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_plan_creates_the_next_one_keeps() {
        let planner = Planner { source_cluster: "old".into(), ..Planner::default() };
        let secret = |value: &str| {
            let body = json!({"metadata": {"uid": "1"}, "data": {"key": value}});
            planner.item(&Kind::SECRET, Object::new(&Kind::SECRET.at("shop", "db"), body)).unwrap()
        };
        assert_eq!(planner.observe(&secret("a"), None).intent, Intent::Create);
        let Step::Create(mut live) = planner.decide(&secret("a"), &Links::Unknown, None) else { panic!() };
        live.set("/metadata/uid", "2");
        assert_eq!(
            planner.observe(&secret("a"), Some(&live)).intent,
            Intent::Keep { uid: "2".into(), note: None, owners: Vec::new() }
        );
        assert_eq!(planner.observe(&secret("b"), Some(&live)).intent, Intent::Update);
        live.remove("/metadata/annotations");
        assert_eq!(planner.observe(&secret("b"), Some(&live)).intent, Intent::Leave);
    }

    #[test]
    fn claims_are_purged_first_and_nothing_is_deleted_twice() {
        let deletion = |kind: Kind, name: &str| {
            let target = kind.at("shop", name);
            Deletion {
                source: target.clone(),
                target,
                uid: name.into(),
                verdict: Purge::Delete,
                is_running: false,
            }
        };
        let orphans =
            vec![deletion(Kind::SECRET, "a"), deletion(Kind::CONFIG_MAP, "b"), deletion(Kind::CLAIM, "c")];
        let survey =
            Survey { orphans, withdrawals: vec![deletion(Kind::CONFIG_MAP, "b")], ..Survey::default() };
        let plan = RunPlan::build(Inventory::default(), survey);
        assert_eq!(plan.purges.iter().map(|one| &*one.uid).collect::<String>(), "ca");
    }
}
