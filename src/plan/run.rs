//! The plan of a run: the one value that a dry run prints and a real run executes.

use std::collections::BTreeMap;
use std::mem::take;

use super::converge::{Links, Step};
use super::draft::Item;
use super::inventory::Inventory;
use super::node_ports;
use super::order::Wave;
use super::park::Switches;
use super::planner::Planner;
use super::purge::Purge;
use crate::api::{Action, Kind, Object, ObjectRef};

pub struct RunPlan {
    pub inventory: Inventory,
    /// One for each of the inventory's items.
    observed: Vec<Observed>,
    /// Copies that are waiting to run what has finished at the source. They go first.
    pub withdrawals: Vec<Deletion>,
    /// What the source has lost. These go last.
    pub purges: Vec<Deletion>,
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
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Intent {
    Create,
    Update,
    Keep {
        uid: String,
        note: Option<String>,
    },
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
}

impl Planner {
    pub fn observe(&self, item: &Item, live: Option<&Object>) -> Observed {
        let Some(live) = live else { return Observed { intent: Intent::Create, is_running: false } };
        let intent = match self.decide(item, &Links::at_first(item), Some(live)) {
            Step::Create(_) => Intent::Create,
            Step::Update(_) => Intent::Update,
            Step::Keep => Intent::Keep { uid: live.uid().to_owned(), note: node_ports::note(live) },
            Step::Skip(_) | Step::Refuse(_) | Step::Wait(_) => Intent::Leave,
        };
        let is_running =
            Switches::of(&item.target.kind, live, &self.registry).is_ok_and(|all| all.are_on(live));
        Observed { intent, is_running }
    }
}

impl Intent {
    pub fn action(&self) -> Option<Action> {
        Some(match self {
            Self::Create => Action::Create,
            Self::Update => Action::Update,
            Self::Keep { .. } => Action::Keep,
            Self::Leave => Action::Leave,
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
        Self { inventory, observed, withdrawals, purges }
    }

    pub fn objects(&self) -> impl Iterator<Item = (&Item, &Observed)> {
        self.inventory.items.iter().zip(&self.observed)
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
            Intent::Keep { uid: "2".into(), note: None }
        );
        assert_eq!(planner.observe(&secret("b"), Some(&live)).intent, Intent::Update);
        live.remove("/metadata/annotations");
        assert_eq!(planner.observe(&secret("b"), Some(&live)).intent, Intent::Leave);
    }

    #[test]
    fn claims_are_purged_first_and_nothing_is_deleted_twice() {
        let deletion = |kind: Kind, name: &str| {
            let target = kind.at("shop", name);
            Deletion { source: target.clone(), target, uid: name.into(), verdict: Purge::Delete }
        };
        let orphans =
            vec![deletion(Kind::SECRET, "a"), deletion(Kind::CONFIG_MAP, "b"), deletion(Kind::CLAIM, "c")];
        let survey =
            Survey { orphans, withdrawals: vec![deletion(Kind::CONFIG_MAP, "b")], ..Survey::default() };
        let plan = RunPlan::build(Inventory::default(), survey);
        assert_eq!(plan.purges.iter().map(|one| &*one.uid).collect::<String>(), "ca");
    }
}
