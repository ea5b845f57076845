//! The schedule actor: starts each run when it is due, and is the only writer of the status.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use futures::StreamExt;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use tokio::sync::watch;
use tracing::{Instrument, info, info_span};

use super::calendar::Calendar;
use super::liaison::{self, News, Standing};
use super::template::{self, Template};
use super::{copy, history};
use crate::api::{DEFAULT_POLICY, Domains, Kind, Object, ObjectRef, ScheduleStatus, State, keys, names};
use crate::cluster::{Change, Dependents, Persist, Severity};
use crate::migration::{Shared, is_final};
use crate::roster::{Duty, Updates};
use crate::supervision::{Clones, Failure, Worker, sustain};

/// A timer does not follow a wall clock that is set, or that runs on while the machine sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(300);
const ACTIVATED: &str =
    "the standby has been activated, so no run may write to it; fail back, or undo the activation";

pub struct Schedules {
    pub shared: Rc<Shared>,

    /// Rings when any policy changes.
    pub policies: watch::Receiver<()>,
}

#[derive(Clone)]
struct ScheduleActor {
    shared: Rc<Shared>,
    reference: ObjectRef,
    updates: Updates,
    policies: watch::Receiver<()>,
}

/// One look at a schedule, and at all that bears on it.
struct Review<'a> {
    shared: &'a Shared,
    schedule: Object,
    runs: Vec<Object>,
    status: ScheduleStatus,
}

impl Duty for Schedules {
    fn needs_tending(&self, _: &Object) -> bool {
        true
    }

    async fn tend(self: Rc<Self>, mut updates: Updates) {
        let (shared, reference) = (self.shared.clone(), updates.borrow().reference(&Kind::SCHEDULE));
        let span = info_span!("schedule", schedule = %reference.path());
        let actor =
            ScheduleActor { shared, reference, updates: updates.clone(), policies: self.policies.clone() };
        let mut until_gone = updates.clone();
        let work = async {
            updates.wait_for(|schedule| !copy::is_a_copy(schedule)).await.map(drop).ok()?;
            let retries = &self.shared.settings.retries;
            sustain(actor.reference.path(), Clones(actor), retries)
                .instrument(span)
                .await
                .is_none()
                .then_some(())
        };
        tokio::select! {
            Some(()) = work => {}
            _ = until_gone.wait_for(|_| false) => {}
            () = self.shared.stopping.cancelled() => {}
        }
    }
}

impl Actor for ScheduleActor {
    type Context = Context<Self>;
}

impl Worker for ScheduleActor {
    const ROLE: &'static str = "schedule";
    type Output = ();

    fn work(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Result<(), Failure>> {
        let actor = self.clone();
        Box::pin(fut::wrap_future(async move {
            let (shared, updates, (sender, news)) =
                (actor.shared.clone(), actor.updates.clone(), watch::channel(News::default()));
            tokio::select! {
                outcome = actor.keep_time(news) => outcome.map_err(Failure::transient),
                never = liaison::keep_in_touch(&shared, updates, &sender) => match never {},
            }
        }))
    }
}

impl ScheduleActor {
    async fn keep_time(mut self, mut news: watch::Receiver<News>) -> Result<(), Failure> {
        let Shared { source, stork, domain, .. } = &*self.shared;
        let is_an_ending =
            |change: &Change| std::future::ready(!matches!(change, Change::Present(run) if !is_final(run)));
        let mut endings = pin!(
            source.watch(&history::runs_of(&self.updates.borrow())).filter(is_an_ending).ready_chunks(100)
        );
        let mut domain = domain.is_inactive.clone();
        loop {
            stork.leaves().await;
            let Some(schedule) =
                source.get(&self.reference).await?.filter(|schedule| !schedule.is_terminating())
            else {
                return std::future::pending().await;
            };
            let latest = news.borrow_and_update().clone();
            let pause = Review::new(&self.shared, schedule).await?.carry_out(latest).await?;
            tokio::select! {
                Ok(()) = self.updates.changed() => {}
                Ok(()) = self.policies.changed() => {}
                Ok(()) = news.changed() => {}
                Ok(()) = domain.changed() => {}
                _ = endings.next() => {}
                () = tokio::time::sleep(pause.min(LONGEST_SLEEP)) => {}
            }
        }
    }
}

impl<'a> Review<'a> {
    async fn new(shared: &'a Shared, schedule: Object) -> Result<Self, Failure> {
        let runs = shared.source.list(&history::runs_of(&schedule)).await?;
        let mut status = schedule.parse("status").unwrap_or_default();
        history::record(&mut status, &runs);
        Ok(Self { shared, schedule, runs, status })
    }

    /// Gives how long it can wait for the next, if nothing happens.
    async fn carry_out(mut self, news: News) -> Result<Duration, Failure> {
        let mut edited = self.schedule.clone();
        let (pause, reason) = match self.advance(news, &mut edited).await {
            Ok((pause, note)) => (pause, note.or_else(|| self.last_failure())),
            Err(failure) if failure.is_transient() => return Err(failure),
            Err(failure) => (LONGEST_SLEEP, Some(failure.to_string())),
        };
        self.status.reason = reason.unwrap_or_default();
        let (source, reference) = (&self.shared.source, self.schedule.reference(&Kind::SCHEDULE));
        let before: ScheduleStatus = self.schedule.parse("status").unwrap_or_default();
        if before != self.status {
            edited.set("/status", json!(self.status));
        }
        if edited == self.schedule {
            return Ok(pause);
        }
        match source.replace(&Kind::SCHEDULE, &edited, Persist::Yes).await {
            Err(error) if error.is_conflict() || error.is_not_found() => return Ok(Duration::ZERO),
            written => written?,
        };
        let is_newly_suspended = edited.at("/spec/suspend") != self.schedule.at("/spec/suspend");
        if is_newly_suspended || !(self.status.reason.is_empty() || self.status.reason == before.reason) {
            let reason = if is_newly_suspended { "Suspended" } else { "Failed" };
            source
                .publish_event(&reference, edited.uid(), Severity::Warning, reason, &self.status.reason)
                .await;
        }
        Ok(pause)
    }

    /// An error says why no run can start. Otherwise it gives the time to the next, and any warning.
    async fn advance(
        &mut self,
        news: News,
        edited: &mut Object,
    ) -> Result<(Duration, Option<String>), Failure> {
        template::preserve(edited)?;
        let (template, calendar) = (Template::of(&self.schedule)?, self.calendar().await?);
        self.forget_old_runs(&calendar).await?;

        let is_suspended = self.schedule.at("/spec/suspend") == true;
        if *self.shared.domain.is_inactive.borrow() {
            edited.set("/spec/suspend", true);
            return Err(Failure::permanent(format!("{}, and then resume this", Domains::WHY_INACTIVE)));
        }
        // News from before a change, such as the one that ends a failback, may no longer hold.
        let is_current = news.version == self.schedule.text("/metadata/resourceVersion");
        let warning = match news.standing {
            Standing::Unknown => Some(self.status.reason.clone()),
            Standing::Standby => None,
            Standing::Uncopied(cause) => {
                Some(format!("it runs, but has no copy on the destination to fail over with: {cause}"))
            }
            Standing::Trouble(cause) => return Err(Failure::permanent(cause)),
            Standing::Activated(trouble) => {
                if is_current && !is_suspended && self.schedule.at("/spec/autoSuspend") == true {
                    edited.set("/spec/suspend", true);
                    edited.annotate(keys::SUSPENDED_BY_FAILOVER, "true");
                }
                if is_current {
                    self.cancel_runs().await?;
                }
                return Err(Failure::permanent(trouble.as_deref().unwrap_or(ACTIVATED)));
            }
        };
        if !is_suspended {
            edited.remove_annotation(keys::SUSPENDED_BY_FAILOVER);
        }
        let may_start = is_current && !is_suspended && self.runs.iter().all(history::is_over);
        Ok((if may_start { self.start_if_due(&template, &calendar).await? } else { LONGEST_SLEEP }, warning))
    }

    async fn calendar(&self) -> Result<Calendar, Failure> {
        let name = Some(self.schedule.text("/spec/schedulePolicyName"))
            .filter(|name| !name.is_empty())
            .unwrap_or(DEFAULT_POLICY);
        let near = Kind::NAMESPACED_POLICY.at(self.schedule.namespace().unwrap_or_default(), name);
        for reference in [near, Kind::POLICY.named(name)].into_iter().filter(|_| names::is_subdomain(name)) {
            if let Some(policy) = self.shared.source.get(&reference).await? {
                let policy = policy.parse("policy").map_err(|error| error.to_string());
                let calendar = policy.and_then(|policy| Calendar::new(&policy, TimeZone::system()));
                return calendar
                    .map_err(|problem| Failure::permanent(format!("{reference}: {problem}; correct it")));
            }
        }
        Err(Failure::permanent(format!(
            "there is no NamespacedSchedulePolicy or SchedulePolicy {name:?}; create one"
        )))
    }

    async fn forget_old_runs(&mut self, calendar: &Calendar) -> Result<(), Failure> {
        for (name, entries) in &mut self.status.items {
            let retain = calendar.parts.iter().find(|part| part.name == name).map_or(1, |part| part.retain);
            let forgotten = history::forget(entries, retain);
            for run in self.runs.iter().filter(|run| forgotten.iter().any(|name| name == run.name())) {
                self.shared.source.delete(&Kind::MIGRATION, run, Dependents::Delete).await?;
            }
        }
        Ok(())
    }

    async fn cancel_runs(&self) -> Result<(), Failure> {
        let is_open = |run: &&Object| !is_final(run) && run.annotation(keys::SCHEDULE_TYPE).is_some();
        for run in self.runs.iter().filter(is_open) {
            let patch = json!({"metadata": {"annotations": {keys::CANCEL: ACTIVATED}}});
            self.shared
                .source
                .patch(&run.reference(&Kind::MIGRATION), &patch)
                .await
                .map_err(Failure::transient)?;
        }
        Ok(())
    }

    async fn start_if_due(&mut self, template: &Template, calendar: &Calendar) -> Result<Duration, Failure> {
        let (schedule, now) = (&self.schedule, Timestamp::now());
        let Some((part, due)) = calendar.next(now, |part| history::last_start(&self.status, part)) else {
            return Ok(LONGEST_SLEEP);
        };
        // Each run has the schedule's annotations, and so shows which request it answered.
        let request = schedule.annotation(keys::RUN_NOW);
        let is_requested =
            request.is_some() && self.runs.iter().all(|run| run.annotation(keys::RUN_NOW) != request);
        let part = match (due <= now, is_requested) {
            (true, _) => part,
            (false, true) => &calendar.parts[0],
            (false, false) => return Ok(due.duration_since(now).unsigned_abs()),
        };
        let name = format!(
            "{}-{}-{}",
            names::shortened(schedule.name(), 220),
            part.name.to_lowercase(),
            now.strftime("%F-%H%M%S")
        );
        let mut run = run_of(schedule, &name, &template.pass());
        run.annotate(keys::SCHEDULE_NAME, schedule.name());
        run.annotate(keys::SCHEDULE_TYPE, part.name);
        match self.shared.source.once().create(&Kind::MIGRATION, &run, Persist::Yes).await {
            // The last run began in this very second.
            Err(error) if error.is_conflict() => return Ok(Duration::from_secs(1)),
            created => self.runs.push(created?),
        }
        info!(run = name, "started");
        history::record(&mut self.status, &self.runs);
        Ok(LONGEST_SLEEP)
    }

    fn last_failure(&self) -> Option<String> {
        let ended =
            self.runs.iter().filter(|run| is_final(run) && run.annotation(keys::SCHEDULE_TYPE).is_some());
        let last = ended
            .max_by_key(|run| run.created())
            .filter(|run| run.text("/status/status") != State::Successful.to_string())?;
        Some(format!(
            "{} ended {}: {}",
            last.name(),
            last.text("/status/status"),
            last.text("/status/reason")
        ))
    }
}

/// A Migration that belongs to this schedule, and goes when it does.
pub fn run_of(schedule: &Object, name: &str, spec: &Object) -> Object {
    let mut run = template::offspring(
        schedule,
        &Kind::MIGRATION.at(schedule.namespace().unwrap_or_default(), name),
        spec,
    );
    let owner = json!({"apiVersion": Kind::SCHEDULE.api_version(), "kind": Kind::SCHEDULE.name, "name": schedule.name(), "uid": schedule.uid()});
    run.set("/metadata/ownerReferences", json!([owner]));
    run.set_label(keys::SCHEDULE, schedule.uid());
    run
}
