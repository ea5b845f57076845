//! The changes that a wrapper's status goes through, with no I/O.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::cluster_usage::PodCounts;
use super::unwrap::Contents;
use crate::api::{Object, Requeuing, WrapperCondition, WrapperState, WrapperStatus, keys};

const HISTORY: usize = 20;
const LONGEST_MESSAGE: usize = 1000;
const DEFAULT_WAIT: u32 = 300;
const DISPATCHED: &str = "Dispatched";

#[derive(Clone)]
pub struct Record(pub WrapperStatus);

impl Record {
    pub fn of(wrapper: &Object) -> Self {
        let mut record = Self(wrapper.parse("status").unwrap_or_default());
        if record.0.state == WrapperState::Initial {
            record.0.state = WrapperState::Pending;
            record.0.controllerfirsttimestamp = Some(now());
            record.note("Init", "", "");
        }
        record
    }

    /// Each migration of a wrapper says, in annotations, what has finished at the source.
    pub fn inherit(&mut self, wrapper: &Object) {
        if self.0.state != WrapperState::Pending {
            return;
        }
        let finished = wrapper.annotation(keys::FINISHED_ITEMS).unwrap_or_default();
        finished.split_terminator(',').for_each(|key| self.finish_item(key));
        let ending =
            wrapper.annotation(keys::FINISHED).and_then(|state| serde_json::from_value(state.into()).ok());
        if let Some(state) = ending.filter(|state: &WrapperState| state.is_final()) {
            self.end(state, "Migrated", "it had ended before it was migrated");
        }
    }

    pub fn describe(&mut self, contents: &Contents) {
        let (total, scheduling) = (contents.demand(&HashSet::new()).total(), &contents.spec.scheduling_spec);
        let amount =
            |resource, unit| i64::try_from(total.thousandths(resource).div_ceil(unit)).unwrap_or(i64::MAX);
        let status = &mut self.0;
        (status.totalcpu, status.totalmemory, status.totalgpu) =
            (amount("cpu", 1), amount("memory", 1000), amount("nvidia.com/gpu", 1000));
        status.template = scheduling.min_available;
        status.requeueing_time_in_seconds = wait_after(&scheduling.requeuing, status.number_of_requeueings);
    }

    /// Adds to the history, or brings its last entry up to date.
    pub fn note(&mut self, kind: &str, reason: &str, message: &str) {
        let (status, message) = (&mut self.0, &message[..message.floor_char_boundary(LONGEST_MESSAGE)]);
        (status.queuejobstate, status.message) = (kind.to_owned(), message.to_owned());
        let last = status.conditions.last_mut();
        match last.filter(|last| last.r#type == kind && last.reason == reason) {
            Some(last) if last.message == message => {}
            Some(last) => (last.message, last.last_update_micro_time) = (message.to_owned(), Some(now())),
            None => self.push(kind, reason, message),
        }
    }

    fn push(&mut self, kind: &str, reason: &str, message: &str) {
        let conditions = &mut self.0.conditions;
        conditions.push(WrapperCondition {
            r#type: kind.to_owned(),
            status: "True".to_owned(),
            reason: reason.to_owned(),
            message: message.to_owned(),
            last_update_micro_time: Some(now()),
            last_transition_micro_time: Some(now()),
        });
        let is_history = |entry: &WrapperCondition| entry.reason != WrapperStatus::ITEM_COMPLETED;
        let mut excess = conditions.iter().filter(|entry| is_history(entry)).count().saturating_sub(HISTORY);
        conditions.retain(|entry| {
            let is_dropped = excess > 0 && is_history(entry);
            excess -= usize::from(is_dropped);
            !is_dropped
        });
    }

    /// Puts back the message of the latest step, over one about an edit that has since been put right.
    pub fn withdraw_complaint(&mut self) {
        let latest = self.0.conditions.iter().rfind(|entry| entry.reason != WrapperStatus::ITEM_COMPLETED);
        self.0.message = latest.map(|entry| entry.message.clone()).unwrap_or_default();
    }

    pub fn dispatch(&mut self, message: &str) {
        (self.0.state, self.0.canrun) = (WrapperState::Running, true);
        self.0.controllerfirstdispatchtimestamp.get_or_insert_with(now);
        self.note(DISPATCHED, "AppWrapperRunnable", message);
    }

    pub fn dispatched_at(&self) -> Timestamp {
        let latest = self.0.conditions.iter().rfind(|entry| entry.r#type == DISPATCHED);
        let time = latest.and_then(|entry| entry.last_transition_micro_time.as_ref());
        time.or(self.0.controllerfirstdispatchtimestamp.as_ref()).map_or_else(Timestamp::now, |time| time.0)
    }

    /// How long it has had since its first dispatch.
    pub fn age(&self) -> Option<Duration> {
        let first = self.0.controllerfirstdispatchtimestamp.as_ref()?;
        Some(Timestamp::now().duration_since(first.0).try_into().unwrap_or_default())
    }

    pub fn count(&mut self, pods: &PodCounts) {
        let status = &mut self.0;
        (status.pending, status.running, status.succeeded, status.failed) =
            (pods.pending, pods.running, pods.succeeded, pods.failed);
        status.pendingpodconditions.clone_from(&pods.unscheduled);
    }

    pub fn finish_item(&mut self, key: &str) {
        if !self.finished().contains(key) {
            self.push("Running", WrapperStatus::ITEM_COMPLETED, key);
        }
    }

    pub fn finished(&self) -> HashSet<&str> {
        self.0.finished_items().collect()
    }

    pub fn return_to_queue(&mut self) {
        (self.0.state, self.0.canrun) = (WrapperState::Pending, false);
        self.count(&PodCounts::default());
    }

    pub fn end(&mut self, state: WrapperState, reason: &str, message: &str) {
        (self.0.state, self.0.canrun) = (state, false);
        self.note(&state.to_string(), reason, message);
    }
}

/// At the precision that is stored, so that a status reads back equal.
fn now() -> MicroTime {
    let now = Timestamp::now();
    MicroTime(Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now))
}

/// The seconds that pods get to start, after so many requeues.
fn wait_after(requeuing: &Requeuing, requeues: u32) -> u32 {
    let given = [requeuing.initial_time_in_seconds, requeuing.time_in_seconds]
        .into_iter()
        .find(|seconds| *seconds > 0);
    let factor = match requeuing.growth_type.as_str() {
        "" | "exponential" => 2u32.saturating_pow(requeues),
        "linear" => requeues.saturating_add(1),
        _ => 1,
    };
    let most =
        Some(requeuing.max_time_in_seconds).filter(|seconds| *seconds > 0).unwrap_or(i32::MAX.unsigned_abs());
    given.unwrap_or(DEFAULT_WAIT).saturating_mul(factor).min(most)
}

/// The wrappers that wait for room in this cluster, the next to run first.
pub fn in_queue_order(wrappers: &[Object]) -> Vec<&Object> {
    let priority = |wrapper: &Object| wrapper.at("/status/systempriority").as_f64().unwrap_or_default();
    let is_waiting = |wrapper: &&Object| {
        let is_held = wrapper.items("/status/conditions").last().is_some_and(|last| last["reason"] == "Held");
        wrapper.text("/status/state") == "Pending"
            && !is_held
            && wrapper.items("/spec/clusterPairs").is_empty()
    };
    let mut order: Vec<_> = wrappers.iter().filter(is_waiting).collect();
    order.sort_by_key(|wrapper| (wrapper.created(), wrapper.namespace(), wrapper.name()));
    order.sort_by(|one, other| priority(other).total_cmp(&priority(one)));
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_grows_from_the_first_requeue() {
        let waits = |growth: &str, max_time_in_seconds| {
            let requeuing =
                Requeuing { growth_type: growth.into(), max_time_in_seconds, ..Default::default() };
            [0, 1, 2, 99].map(|requeues| wait_after(&requeuing, requeues))
        };
        assert_eq!(waits("", 0), [300, 600, 1200, 2_147_483_647]);
        assert_eq!(waits("linear", 1000), [300, 600, 900, 1000]);
        assert_eq!(waits("sideways", 0), [300; 4]);
    }

    #[test]
    fn history_is_bounded_and_finished_items_outlast_it() {
        let mut record = Record::of(&Object::default());
        record.finish_item("Job/first");
        (0..100).for_each(|round| record.note(["Queueing", "Backoff"][round % 2], "", ""));
        assert_eq!((record.0.conditions.len(), record.finished()), (HISTORY + 1, ["Job/first"].into()));
    }
}
