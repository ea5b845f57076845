//! Who runs next. These decisions do no I/O, and take the time as an argument.

use std::cmp::Ordering;
use std::collections::HashMap;

use jiff::Timestamp;

use super::cluster_usage::{ClusterUsage, Name};
use crate::capacity::{Demand, Pools, Resources};
use crate::config::AppWrappers;

#[derive(Clone)]
pub struct Candidate {
    pub name: Name,
    pub created: Timestamp,
    pub priority: i32,
    pub slope: f64,
    pub demand: Demand,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Position {
    #[default]
    Unknown,
    /// Behind a head that is holding the order.
    Queueing {
        behind: String,
    },
    /// It does not fit, and nobody may pass it yet.
    HeadOfLine {
        short: Resources,
    },
    /// It does not fit, and others may pass.
    Backoff {
        short: Resources,
    },
    Admitted,
    /// It holds its share until it has cleaned up.
    Preempted {
        by: String,
    },
}

struct Entry {
    candidate: Candidate,
    total: Resources,
    position: Position,
    /// When it last came to the head of the queue, for a hold and then a back-off.
    turn_began: Option<Timestamp>,
}

/// By the UIDs of the wrappers.
#[derive(Default)]
pub struct QueueOrder(HashMap<String, Entry>);

impl Candidate {
    pub fn system_priority(&self, settings: &AppWrappers, now: Timestamp) -> f64 {
        let slope = if settings.dynamic_priority { self.slope } else { 0.0 };
        f64::from(self.priority) + slope * now.duration_since(self.created).as_secs_f64()
    }

    fn label(&self) -> String {
        format!("{}/{}", self.name.0, self.name.1)
    }
}

impl Entry {
    fn holds_its_share(&self) -> bool {
        matches!(self.position, Position::Admitted | Position::Preempted { .. })
    }
}

impl QueueOrder {
    pub fn join(&mut self, uid: &str, candidate: Candidate) {
        let total = candidate.demand.total();
        let entry = Entry { total, candidate, position: Position::Unknown, turn_began: None };
        self.0.insert(uid.to_owned(), entry);
    }

    /// For a wrapper that is already dispatched, or whose demand has since shrunk.
    pub fn hold(&mut self, uid: &str, candidate: Candidate) {
        let before = self.0.remove(uid).filter(Entry::holds_its_share);
        let position = before.map_or(Position::Admitted, |entry| entry.position);
        self.0.insert(
            uid.to_owned(),
            Entry { total: candidate.demand.total(), candidate, position, turn_began: None },
        );
    }

    pub fn leave(&mut self, uid: &str) {
        self.0.remove(uid);
    }

    pub fn positions(&self) -> impl Iterator<Item = (&String, &Position)> {
        self.0.iter().map(|(uid, entry)| (uid, &entry.position))
    }

    /// Judges every waiting wrapper. Returns whether any is still waiting.
    pub fn advance(&mut self, usage: &ClusterUsage, settings: &AppWrappers, now: Timestamp) -> bool {
        let order =
            |one: &&mut Entry, other: &&mut Entry| in_order(&one.candidate, &other.candidate, settings, now);
        let (mut holders, mut waiting): (Vec<_>, Vec<_>) =
            self.0.values_mut().partition(|entry| entry.holds_its_share());
        if waiting.is_empty() {
            return false;
        }
        waiting.sort_unstable_by(order);
        let unplaced =
            |entry: &Entry| entry.total.less(&usage.placed(&entry.candidate.name, entry.candidate.created));
        let mut reserved: Resources =
            holders.iter().map(|entry| unplaced(entry)).collect::<Vec<_>>().iter().sum();
        let (pools, mut head) = (usage.pools(), None);
        for entry in &mut waiting {
            if let Some(behind) = head.clone() {
                entry.position = Position::Queueing { behind };
                continue;
            }
            let (needed, free) = (unplaced(entry), pools.free_for(&entry.candidate.demand));
            let short = needed.less(&free.less(&reserved));
            if short.is_empty() {
                entry.position = Position::Admitted;
                reserved.add(&needed);
                continue;
            }
            let may_preempt = settings.preemption && !settings.dynamic_priority;
            // Reservations may exceed what is free, and evictions must make that up too.
            let mut deficit = needed.clone();
            deficit.add(&reserved.only_those_in(&needed));
            let makes_room =
                may_preempt && make_room(&entry.candidate, deficit.less(&free), &mut holders, usage);
            if makes_room || holds_the_line(entry, &pools, settings, now) {
                head = Some(entry.candidate.label());
                entry.position = Position::HeadOfLine { short };
            } else {
                entry.position = Position::Backoff { short };
            }
        }
        waiting.iter().any(|entry| !entry.holds_its_share())
    }
}

fn in_order(one: &Candidate, other: &Candidate, settings: &AppWrappers, now: Timestamp) -> Ordering {
    let by_priority = other.system_priority(settings, now).total_cmp(&one.system_priority(settings, now));
    by_priority.then_with(|| (one.created, &one.name).cmp(&(other.created, &other.name)))
}

/// A head holds the line for a while, backs off for a while, and then holds it again.
fn holds_the_line(entry: &mut Entry, pools: &Pools, settings: &AppWrappers, now: Timestamp) -> bool {
    let could_ever_fit = entry.total.less(&pools.whole_for(&entry.candidate.demand)).is_empty();
    let since = |began: Timestamp| now.duration_since(began).unsigned_abs();
    entry.turn_began.take_if(|began| since(*began) >= settings.head_of_line_hold + settings.backoff);
    could_ever_fit && since(*entry.turn_began.get_or_insert(now)) < settings.head_of_line_hold
}

/// Preempts the least important wrappers that would make up `deficit`, or none if all would not.
fn make_room(
    head: &Candidate,
    mut deficit: Resources,
    holders: &mut [&mut Entry],
    usage: &ClusterUsage,
) -> bool {
    let is_leaving = |entry: &Entry| matches!(entry.position, Position::Preempted { .. });
    holders.sort_unstable_by_key(|entry| {
        (!is_leaving(entry), entry.candidate.priority, std::cmp::Reverse(entry.candidate.created))
    });
    let mut victims = Vec::new();
    for holder in holders.iter_mut().filter(|holder| holder.candidate.priority < head.priority) {
        let Candidate { name, created, .. } = &holder.candidate;
        let gain = holder.total.less(&usage.placed_beyond(&head.demand, name, *created));
        if deficit.overlaps(&gain) {
            deficit = deficit.less(&gain);
            victims.push(holder);
        }
    }
    for victim in victims.into_iter().filter(|victim| deficit.is_empty() && !is_leaving(victim)) {
        victim.position = Position::Preempted { by: head.label() };
    }
    deficit.is_empty()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};

    use super::*;
    use crate::api::keys;
    use crate::config::Config;

    struct Cluster {
        order: QueueOrder,
        usage: ClusterUsage,
        settings: AppWrappers,
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn pod_spec(cpu: u32) -> Value {
        json!({"nodeName": "node", "containers": [{"resources": {"requests": {"cpu": cpu}}}]})
    }

    fn candidate(name: &str, priority: i32, created: i64, cpu: u32) -> Candidate {
        let demand = Demand::of(&json!({"spec": pod_spec(cpu)})).unwrap();
        Candidate { name: ("team".into(), name.into()), created: at(created), priority, slope: 0.0, demand }
    }

    impl Cluster {
        fn with(cpu: u32, waiting: &[(&str, i32, i64, u32)]) -> Self {
            let (mut order, mut usage) = (QueueOrder::default(), ClusterUsage::default());
            let status =
                json!({"allocatable": {"cpu": cpu}, "conditions": [{"type": "Ready", "status": "True"}]});
            usage.see_node(&json!({"metadata": {"name": "node"}, "status": status}).into());
            waiting.iter().for_each(|&(name, priority, created, cpu)| {
                order.join(name, candidate(name, priority, created, cpu))
            });
            Self { order, usage, settings: Config::default().appwrappers }
        }

        fn run_pod(&mut self, wrapper: &str, cpu: u32) {
            let metadata = json!({"uid": wrapper, "namespace": "team", "labels": {keys::WRAPPER: wrapper}});
            self.usage.see_pod(&json!({"metadata": metadata, "spec": pod_spec(cpu)}).into());
        }

        /// The first letter of each wrapper's position, in the order of their names.
        fn at(&mut self, second: i64) -> String {
            self.order.advance(&self.usage, &self.settings, at(second));
            let mut positions: Vec<_> = self.order.positions().collect();
            positions.sort_by_key(|(name, _)| *name);
            positions.iter().map(|(_, position)| format!("{position:?}").remove(0)).collect()
        }
    }

    #[test]
    fn free_capacity_is_less_other_pods_and_what_is_reserved_but_not_yet_running() {
        let mut cluster = Cluster::with(16, &[("b", 0, 0, 6), ("c", 0, 1, 5)]);
        cluster.order.hold("a", candidate("a", 0, 0, 8));
        cluster.run_pod("other", 3);
        cluster.run_pod("a", 2);
        assert_eq!(cluster.at(0), "ABA");
        assert!(
            matches!(&cluster.order.0["b"].position, Position::Backoff { short } if short.to_string() == "cpu=1")
        );
    }

    #[test]
    fn priority_goes_first_then_age_then_name() {
        assert_eq!(Cluster::with(1, &[("a", 0, 0, 1), ("b", 1, 5, 1)]).at(9), "BA");
        assert_eq!(Cluster::with(1, &[("a", 0, 5, 1), ("b", 0, 0, 1)]).at(9), "BA");
        assert_eq!(Cluster::with(1, &[("a", 0, 0, 1), ("b", 0, 0, 1)]).at(9), "AB");
    }

    #[test]
    fn a_slope_counts_only_with_dynamic_priority() {
        for (dynamic_priority, expected) in [(false, "AB"), (true, "BA")] {
            let mut cluster = Cluster::with(1, &[("a", 5, 0, 1)]);
            cluster.order.join("b", Candidate { slope: 1.0, ..candidate("b", 0, 0, 1) });
            cluster.settings.dynamic_priority = dynamic_priority;
            assert_eq!(cluster.at(6), expected);
        }
    }

    #[test]
    fn a_head_holds_then_backs_off_then_holds_again_unless_it_could_never_fit() {
        let mut cluster = Cluster::with(4, &[("a", 2, 0, 5), ("b", 1, 0, 4), ("c", 0, 0, 1)]);
        cluster.settings.head_of_line_hold = Duration::from_secs(10);
        cluster.run_pod("other", 1);
        assert_eq!(
            [cluster.at(0), cluster.at(9), cluster.at(10), cluster.at(30)],
            ["BHQ", "BHQ", "BBA", "BHA"]
        );
    }

    #[test]
    fn nobody_is_evicted_from_a_node_that_the_head_could_not_use() {
        let mut cluster = Cluster::with(2, &[("b", 5, 0, 2)]);
        cluster.settings.preemption = true;
        cluster.order.hold("a", candidate("a", 0, 0, 2));
        cluster.run_pod("a", 2);
        cluster.usage.forget_nodes();
        assert_eq!(cluster.at(0), "AB");
    }

    #[test]
    fn preemption_takes_no_more_than_it_needs_and_nothing_in_vain() {
        for (cpu, expected) in [(2, "PAAH"), (3, "PPAH"), (5, "AAAB")] {
            let mut cluster = Cluster::with(6, &[("d", 5, 0, cpu)]);
            cluster.settings.preemption = true;
            for (name, priority) in [("a", 1), ("b", 2), ("c", 5)] {
                cluster.order.hold(name, candidate(name, priority, 0, 2));
            }
            assert_eq!([cluster.at(0), cluster.at(1)], [expected; 2]);
        }
    }
}
