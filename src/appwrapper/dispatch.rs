//! A wrapper that runs in this cluster: it queues, is dispatched, and is watched until it ends or
//! goes back to the queue.
//!
//! Thousands wait at once, so each step that makes requests is boxed, and takes room only while it runs.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use super::cluster_usage::PodCounts;
use super::items::Items;
use super::queue::View;
use super::queue_order::Position;
use super::unwrap::{Contents, Unwrapped};
use super::wrapper::{Wrapper, is_held};
use crate::api::{Object, WrapperState};
use crate::supervision::Result;

/// Pods come and go in bursts, so their counts are written this long after the first change.
const COUNT_DELAY: Duration = Duration::from_secs(3);
/// How long a wrapper that had enough pods may be short of them, so that a restart is no requeue.
const LONGEST_DIP: Duration = Duration::from_secs(60);
/// How long a preempted wrapper's pods may keep it from the queue.
const DEPARTURE: Duration = Duration::from_secs(600);

/// Each is an event.
const MOST_WARNINGS: usize = 50;

/// Why a dispatch is over.
enum Verdict {
    Completed,
    Held,
    Preempted { by: String },
    TooFewPods(PodCounts),
    Overran,
}

struct Dispatch<'a> {
    wrapper: &'a Wrapper,
    object: &'a Object,
    contents: &'a Contents,
    items: Items<'a>,
}

/// Returns once the record has a final state.
pub async fn run(wrapper: &Wrapper, object: &Object, contents: &Contents) -> Result<()> {
    let is_dispatched = || wrapper.record.borrow().0.canrun;
    // Before its kinds are looked at: on a cluster that it was migrated to, they may yet arrive.
    if is_held(object) && !is_dispatched() {
        return wrapper.stay_held().await;
    }
    let items = Box::pin(Items::resolve(&wrapper.shared, object, contents)).await?;
    items.kinds_that_finish().for_each(|kind| wrapper.queue.watch_items(kind));
    let dispatch = Dispatch { wrapper, object, contents, items };
    if is_held(object) {
        dispatch.conclude(Verdict::Held).await?;
        return wrapper.stay_held().await;
    }
    while !wrapper.record.borrow().0.state.is_final() {
        wrapper.claim_place(object, contents);
        let is_new = !is_dispatched();
        if is_new {
            tokio::select! {
                biased;
                () = dispatch.overrun() => return dispatch.conclude(Verdict::Overran).await,
                admitted = dispatch.queue() => admitted?,
            }
        }
        dispatch.conclude(dispatch.carry_out(is_new).await?).await?;
    }
    Ok(())
}

impl Dispatch<'_> {
    /// Returns once it is recorded as dispatched, which is what a restart finds its reservation by.
    async fn queue(&self) -> Result<()> {
        let (wrapper, settings) = (self.wrapper, &self.wrapper.shared.config().appwrappers);
        let (mut last_kind, mut next_refresh) = ("", Instant::now());
        loop {
            let (View { position, .. }, changed) = wrapper.queue.look();
            let (kind, reason, message) = match position {
                Position::Admitted | Position::Preempted { .. } => break,
                Position::Unknown => {
                    changed.await;
                    continue;
                }
                Position::Queueing { behind } => {
                    ("Queueing", "AwaitingHeadOfLine", format!("waiting behind {behind}"))
                }
                Position::HeadOfLine { short } => {
                    ("HeadOfLine", "FrontOfQueue.", format!("the cluster is short of {short}"))
                }
                Position::Backoff { short } => {
                    ("Backoff", "AppWrapperNotRunnable.", format!("the cluster is short of {short}"))
                }
            };
            // The amounts change with every pod in the cluster.
            if kind != last_kind || Instant::now() >= next_refresh {
                let priority =
                    wrapper.candidate(self.object, self.contents).system_priority(settings, Timestamp::now());
                wrapper.record.borrow_mut().0.systempriority = priority;
                wrapper.record.borrow_mut().note(kind, reason, &message);
                wrapper.save().await?;
                (last_kind, next_refresh) = (kind, Instant::now() + settings.backoff);
            }
            tokio::select! {
                () = changed => {}
                () = sleep_until(next_refresh) => {}
            }
        }
        wrapper.record.borrow_mut().dispatch("");
        wrapper.save().await?;
        for item in self.contents.items.iter().filter(|item| !item.understated.is_empty()) {
            let message = format!(
                "item {}: custompodresources is below its template by {}",
                item.key, item.understated
            );
            wrapper.warn("DemandUnderstated", &message).await;
        }
        Ok(())
    }

    async fn carry_out(&self, is_new: bool) -> Result<Verdict> {
        // An earlier attempt may have recorded the dispatch here, and failed to store it.
        self.wrapper.save().await?;
        self.note_finished_items(&self.wrapper.queue.look().0);
        let record = self.wrapper.record.borrow().clone();
        match Box::pin(self.items.create(&record.finished(), is_new)).await {
            Ok(warnings) => {
                for warning in
                    self.contents.strays.iter().filter(|_| is_new).chain(&warnings).take(MOST_WARNINGS)
                {
                    self.wrapper.warn("ItemWarning", warning).await;
                }
            }
            Err(failure) => {
                if !failure.is_transient()
                    && (is_new || !Box::pin(self.items.are_any_running(&record.finished())).await?)
                {
                    self.wrapper.record.borrow_mut().return_to_queue();
                }
                return Err(failure);
            }
        }
        drop(record);
        self.wrapper.record.borrow_mut().withdraw_complaint();
        tokio::select! {
            verdict = self.watch() => verdict,
            () = self.overrun() => Ok(Verdict::Overran),
        }
    }

    /// Resolves once `dispatchDuration.limit` has passed since the first dispatch.
    async fn overrun(&self) {
        let limit = Duration::from_secs(self.contents.spec.scheduling_spec.dispatch_duration.limit.into());
        let age = self.wrapper.record.borrow().age();
        match age.filter(|_| !limit.is_zero()) {
            Some(age) if age >= limit => {}
            Some(age) => sleep(limit - age).await,
            None => std::future::pending().await,
        }
    }

    async fn watch(&self) -> Result<Verdict> {
        let wrapper = self.wrapper;
        let (mut save_at, mut requeue_at) = (None, None);
        // A migrated wrapper may be done before the pods of its other items have been made.
        let expects_pods = self.are_all_done() && self.has_items_with_pods_to_come();
        let mut pods_due = expects_pods.then(|| Instant::now() + LONGEST_DIP);
        loop {
            let (view, changed) = wrapper.queue.look();
            let has_news = self.note_finished_items(&view);
            if let Position::Preempted { by } = view.position {
                return Ok(Verdict::Preempted { by });
            }
            if let Some(pods) = view.pods {
                wrapper.record.borrow_mut().count(&pods);
                pods_due = pods_due.filter(|time| pods.are_at_rest() && Instant::now() < *time);
                if self.are_all_done() && pods.are_at_rest() && pods_due.is_none() {
                    return Ok(Verdict::Completed);
                }
                requeue_at =
                    self.is_short_of(&pods).then(|| requeue_at.unwrap_or_else(|| self.requeue_time()));
                if requeue_at.is_some_and(|time| time <= Instant::now()) {
                    return Ok(Verdict::TooFewPods(pods));
                }
                self.note_state(&pods);
            }
            if has_news || save_at.is_some_and(|time| time <= Instant::now()) {
                wrapper.save().await?;
                save_at = None;
            } else {
                save_at.get_or_insert(Instant::now() + COUNT_DELAY);
            }
            let next = save_at
                .into_iter()
                .chain(requeue_at)
                .chain(pods_due.filter(|time| *time > Instant::now()))
                .min();
            tokio::select! {
                () = changed => {}
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    /// Returns whether any has newly finished. Its share then goes back to the queue.
    fn note_finished_items(&self, view: &View) -> bool {
        let finishes = |item: &&Unwrapped| {
            view.conditions.iter().any(|(key, condition)| *key == item.key && item.is_finished_by(condition))
        };
        let count = || self.wrapper.record.borrow().finished().len();
        let before = count();
        for item in self.contents.items.iter().filter(finishes) {
            self.wrapper.record.borrow_mut().finish_item(&item.key);
        }
        let has_news = count() > before;
        if has_news {
            self.wrapper.claim_place(self.object, self.contents);
        }
        has_news
    }

    fn are_all_done(&self) -> bool {
        let record = self.wrapper.record.borrow();
        let (finished, mut taking_part) =
            (record.finished(), self.contents.items.iter().filter(|item| item.can_finish()).peekable());
        taking_part.peek().is_some() && taking_part.all(|item| finished.contains(&*item.key))
    }

    fn has_items_with_pods_to_come(&self) -> bool {
        let unending = self.contents.items.iter().filter(|item| !item.can_finish());
        unending.flat_map(|item| &item.demand.0).any(|set| set.count > 0)
    }

    fn note_state(&self, pods: &PodCounts) {
        let are_all_done = self.are_all_done();
        let mut record = self.wrapper.record.borrow_mut();
        if are_all_done {
            record.0.state = WrapperState::RunningHoldCompletion;
            record.note(
                "RunningHoldCompletion",
                "SomeItemsCompleted",
                "its items are done, but it still has pods",
            );
        } else if pods.running > 0 && record.0.queuejobstate != "Running" {
            record.note("Running", "PodsRunning", "");
        }
    }

    fn is_short_of(&self, pods: &PodCounts) -> bool {
        // The pods of a finished item may have been deleted since, or have run in another cluster.
        let record = self.wrapper.record.borrow();
        let finished =
            self.contents.items.iter().filter(|item| record.0.finished_items().any(|key| key == item.key));
        let succeeded =
            finished.flat_map(|item| &item.demand.0).fold(0, |sum, set| set.count.saturating_add(sum));
        let succeeded = succeeded.max(pods.succeeded.into());
        let wanted = self.contents.spec.scheduling_spec.min_available;
        !self.are_all_done() && succeeded.saturating_add(pods.running.into()) < wanted.into()
    }

    /// For a wrapper that has just been found short of pods.
    fn requeue_time(&self) -> Instant {
        let record = self.wrapper.record.borrow();
        let wait = Duration::from_secs(record.0.requeueing_time_in_seconds.into());
        let waited = Timestamp::now().duration_since(record.dispatched_at()).try_into().unwrap_or_default();
        Instant::now() + wait.saturating_sub(waited).max(wait.min(LONGEST_DIP))
    }

    /// Cleans up first and records after, so that a restart in between still holds its share.
    async fn conclude(&self, verdict: Verdict) -> Result<()> {
        let (wrapper, scheduling) = (self.wrapper, &self.contents.spec.scheduling_spec);
        let (reason, message) = match &verdict {
            Verdict::Completed => {
                wrapper.end(WrapperState::Completed, "PodsCompleted", "").await;
                return Ok(());
            }
            Verdict::Held => ("Held", "it was held".to_owned()),
            Verdict::Preempted { by } => ("PreemptionTriggered", format!("it was preempted by {by}")),
            Verdict::Overran => (
                "DispatchDeadlineExceeded",
                format!("it ran past its dispatchDuration of {} s", scheduling.dispatch_duration.limit),
            ),
            Verdict::TooFewPods(pods) => (
                if pods.unscheduled.is_empty() { "MinPodsNotRunning" } else { "PodsFailedScheduling" },
                format!(
                    "only {} of its minAvailable {} pods ran",
                    pods.running + pods.succeeded,
                    scheduling.min_available
                ),
            ),
        };
        let before = wrapper.record.borrow().clone();
        for key in Box::pin(self.items.remove(&before.finished())).await? {
            wrapper.record.borrow_mut().finish_item(key);
        }
        let (requeues, most) = (before.0.number_of_requeueings, scheduling.requeuing.max_num_requeuings);
        let ending = match verdict {
            Verdict::Overran => Some((WrapperState::Failed, message.clone())),
            Verdict::TooFewPods(_) if most > 0 && requeues >= most => {
                Some((WrapperState::Deleted, format!("{message}, and its {most} requeues are used up")))
            }
            _ => None,
        };
        if ending.is_none() {
            let _remaining = tokio::time::timeout(DEPARTURE, self.await_departure()).await;
        }
        {
            let mut record = wrapper.record.borrow_mut();
            record.note("PreemptCandidate", reason, &message);
            record.return_to_queue();
            if ending.is_none() {
                record.0.number_of_requeueings += u32::from(matches!(verdict, Verdict::TooFewPods(_)));
                record.describe(self.contents);
                record.note("Preempted", reason, &message);
                record.note("Backoff", "PreemptionTriggered", &message);
            }
        }
        match ending {
            Some((state, message)) => wrapper.end(state, reason, &message).await,
            None => wrapper.warn(reason, &message).await,
        }
        wrapper.save().await
    }

    /// Until its pods have gone, the queue must not take its share for free and evict another.
    async fn await_departure(&self) {
        loop {
            let (view, changed) = self.wrapper.queue.look();
            if view.pods.is_some_and(|pods| pods.are_at_rest()) {
                return;
            }
            changed.await;
        }
    }
}
