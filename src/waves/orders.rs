//! What a person has told a plan to do. These are annotations, so that applying its manifest again keeps them.

use std::collections::BTreeSet;

use crate::api::{GroupState, Object, PlanStatus, keys, names};

#[derive(Clone, Default)]
pub struct Orders {
    /// Waves.
    pub approved: BTreeSet<String>,
    /// Groups.
    pub skipped: BTreeSet<String>,
    /// Failed Migrations. Each has a name of its own, so no order is carried out twice.
    pub retried: BTreeSet<String>,
}

const KEYS: [&str; 3] = [keys::APPROVED, keys::SKIPPED, keys::RETRIED];

impl Orders {
    pub fn of(plan: &Object) -> Self {
        let [approved, skipped, retried] = KEYS.map(|key| {
            let listed = plan.annotation(key).unwrap_or_default().split(',').map(str::trim);
            listed.filter(|name| !name.is_empty()).map(str::to_owned).collect()
        });
        Self { approved, skipped, retried }
    }

    /// Those that left their sources running. Says whether there were any.
    pub fn retry_failures(&mut self, status: &PlanStatus) -> bool {
        self.retried.retain(|run| status.groups().any(|group| group.migration == *run));
        let failed = || status.groups().filter(|group| group.state == GroupState::Failed);
        self.retried.extend(failed().map(|group| group.migration.clone()));
        failed().next().is_some()
    }

    pub fn store_in(self, plan: &mut Object) {
        for (key, names) in KEYS.into_iter().zip([self.approved, self.skipped, self.retried]) {
            let text = (!names.is_empty()).then(|| Vec::from_iter(names).join(","));
            plan.set(&Object::annotation_pointer(key), text);
        }
    }
}

/// Of all that a plan is asked. A generation would not count its annotations.
pub fn digest(plan: &Object) -> String {
    let [approved, skipped, retried] = KEYS.map(|key| plan.annotation(key).unwrap_or_default());
    names::digest(&[&plan.at("/spec").to_string(), approved, skipped, retried])
}

/// Whether its status was written since it was last edited, or given an order.
pub fn is_answered(plan: &Object) -> bool {
    plan.text("/status/observed") == digest(plan)
}

/// Whether two plans have the same spec, paused or not.
pub fn ask_the_same(one: &Object, other: &Object) -> bool {
    let [one, other] = [one, other].map(|plan| plan.entries("/spec").filter(|(field, _)| *field != "paused"));
    one.eq(other)
}
