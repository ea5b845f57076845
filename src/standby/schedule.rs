//! A schedule's task: starts each run when it is due, and is the only writer of the status.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use tokio::sync::watch;
use tracing::{Instrument, info, info_span};

use super::calendar::Calendar;
use super::fencing::fence_from_standby;
use super::schedule_sync::{StandbyState, SyncResult};
use super::template::Template;
use super::{copy, history, rehearsals, schedule_sync, template};
use crate::api::{
    DEFAULT_POLICY, Domains, Kind, MigrationStatus, Object, Rehearsals, ScheduleSpec, ScheduleStatus, State,
    is_final, keeps_movers, keys, names,
};
use crate::cluster::{Change, Dependents, Persist, Severity};
use crate::controller::{Reconciler, Updates};
use crate::migration::Shared;
use crate::supervision::{Failure, Result};

/// A timer does not follow a wall clock that is set, or that runs on while the machine sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(300);
const ACTIVATED: &str =
    "the standby has been activated, so no run may write to it; fail back, or undo the activation";

pub struct Schedules {
    pub shared: Rc<Shared>,
    /// Changes when any policy does.
    pub policies: watch::Receiver<()>,
}

/// One look at a schedule, and at all that bears on it.
struct Review<'a> {
    shared: &'a Shared,
    schedule: Object,
    runs: Vec<Object>,
    /// Oldest first.
    rehearsals: Vec<Object>,
    status: ScheduleStatus,
}

impl Reconciler for Schedules {
    fn needs_reconciling(&self, _: &Object) -> bool {
        true
    }

    async fn reconcile(self: Rc<Self>, updates: Updates) {
        let name = updates.borrow().reference(&Kind::SCHEDULE).path();
        let run = async || {
            let (sender, synced) = watch::channel(SyncResult::default());
            tokio::select! {
                outcome = self.keep_time(updates.clone(), synced) => outcome.map_err(Failure::transient),
                never = schedule_sync::sync(&self.shared, updates.clone(), &sender) => match never {},
            }
        };
        let (mut until_original, mut until_gone) = (updates.clone(), updates.clone());
        let work = async {
            tokio::select! {
                biased;
                found = until_original.wait_for(|schedule| !copy::is_a_copy(schedule)) => found.map(drop).ok()?,
                never = fence_from_standby(&self.shared, updates.clone()) => match never {},
            }
            let work = self.shared.supervisor("schedule", &name).sustain(run);
            work.instrument(info_span!("schedule", schedule = %name)).await.is_none().then_some(())
        };
        tokio::select! {
            Some(()) = work => {}
            _ = until_gone.wait_for(|_| false) => {}
            () = self.shared.stopping.cancelled() => {}
        }
        if updates.borrow().at("/spec/template/spec/keepMovers") == true {
            self.shared.kept_movers.given_up.notify_one();
        }
    }
}

impl Schedules {
    async fn keep_time(&self, mut updates: Updates, mut synced: watch::Receiver<SyncResult>) -> Result<()> {
        let Shared { source, stork, domain, .. } = &*self.shared;
        let (reference, runs) =
            (updates.borrow().reference(&Kind::SCHEDULE), history::runs_of(&updates.borrow()));
        let is_an_ending =
            |change: &Change| std::future::ready(!matches!(change, Change::Present(run) if !is_final(run)));
        let changes =
            stream::select(source.watch(&runs), source.watch(&rehearsals::rehearsals_of(&updates.borrow())));
        let mut endings = pin!(changes.filter(is_an_ending).ready_chunks(100));
        let (mut domain, mut policies) = (domain.is_inactive.clone(), self.policies.clone());
        let mut has_movers = false;
        loop {
            stork.leaves().await;
            let Some(schedule) = source.get(&reference).await?.filter(|schedule| !schedule.is_terminating())
            else {
                return std::future::pending().await;
            };
            let latest = synced.borrow_and_update().clone();
            let review = Review::new(&self.shared, schedule).await?;
            if keeps_movers(&review.schedule) {
                has_movers = true;
            } else if review.runs.iter().all(history::is_over) && std::mem::take(&mut has_movers) {
                self.shared.kept_movers.given_up.notify_one();
            }
            let pause = review.carry_out(latest).await?;
            tokio::select! {
                Ok(()) = updates.changed() => {}
                Ok(()) = policies.changed() => {}
                Ok(()) = synced.changed() => {}
                Ok(()) = domain.changed() => {}
                _ = endings.next() => {}
                () = tokio::time::sleep(pause.min(LONGEST_SLEEP)) => {}
            }
        }
    }
}

impl<'a> Review<'a> {
    async fn new(shared: &'a Shared, schedule: Object) -> Result<Self> {
        let runs = shared.source.list(&history::runs_of(&schedule)).await?;
        let mut status = schedule.parse("status").unwrap_or_default();
        history::record(&mut status, &runs);
        let mut rehearsals = Vec::new();
        if !schedule.at("/spec/rehearsals").is_null() {
            rehearsals = shared.source.list(&rehearsals::rehearsals_of(&schedule)).await?;
            rehearsals.sort_by_key(Object::created);
            rehearsals::record(&mut status, &rehearsals);
        }
        Ok(Self { shared, schedule, runs, rehearsals, status })
    }

    /// Gives how long it can wait for the next, if nothing happens.
    async fn carry_out(mut self, synced: SyncResult) -> Result<Duration> {
        let mut edited = self.schedule.clone();
        let (pause, reason) = match self.advance(synced, &mut edited).await {
            Ok((pause, note)) => (
                pause,
                note.or_else(|| self.last_failure()).or_else(|| rehearsals::last_failure(&self.rehearsals)),
            ),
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
        synced: SyncResult,
        edited: &mut Object,
    ) -> Result<(Duration, Option<String>)> {
        template::preserve(edited)?;
        let (template, spec) = (Template::of(&self.schedule)?, self.schedule.parse::<ScheduleSpec>("spec")?);
        let calendar = self.calendar(&spec.schedule_policy_name).await?;
        self.forget_old_runs(&calendar).await?;

        if *self.shared.domain.is_inactive.borrow() {
            edited.set("/spec/suspend", true);
            return Err(Failure::permanent(format!("{}, and then resume this", Domains::WHY_INACTIVE)));
        }
        // A sync from before a change, such as the one that ends a failback, may no longer hold.
        let is_current = synced.version == self.schedule.text("/metadata/resourceVersion");
        let warning = match synced.state {
            StandbyState::Unknown => Some(self.status.reason.clone()),
            StandbyState::Standby => None,
            StandbyState::Uncopied(cause) => {
                Some(format!("it runs, but has no copy on the destination to fail over with: {cause}"))
            }
            StandbyState::Trouble(cause) => return Err(Failure::permanent(cause)),
            StandbyState::Activated(trouble) => {
                if is_current && !spec.suspend && spec.auto_suspend {
                    edited.set("/spec/suspend", true);
                    edited.annotate(keys::SUSPENDED_BY_FAILOVER, "true");
                }
                if is_current {
                    self.cancel_runs().await?;
                }
                return Err(Failure::permanent(trouble.as_deref().unwrap_or(ACTIVATED)));
            }
        };
        if !spec.suspend {
            edited.remove_annotation(keys::SUSPENDED_BY_FAILOVER);
        }
        let may_start = is_current && !spec.suspend && self.runs.iter().all(history::is_over);
        let pause = if may_start { self.start_if_due(&template, &calendar).await? } else { LONGEST_SLEEP };
        let Some(wanted) = spec.rehearsals.filter(|_| is_current && !spec.suspend) else {
            return Ok((pause, warning));
        };
        // A mistake there must not keep the standby from being kept.
        match self.rehearse_if_due(&template, &wanted).await {
            Err(failure) if !failure.is_transient() => Ok((pause, warning.or(Some(failure.to_string())))),
            next => Ok((pause.min(next?), warning)),
        }
    }

    async fn rehearse_if_due(&mut self, template: &Template, wanted: &Rehearsals) -> Result<Duration> {
        let (source, every) = (&self.shared.source, rehearsals::interval(wanted)?);
        for old in rehearsals::forgettable(&self.rehearsals) {
            source.delete(&Kind::MIGRATION, old, Dependents::Delete).await?;
        }
        match rehearsals::time_to_next(&self.status, &self.rehearsals, every) {
            Some(Duration::ZERO) => {}
            time => return Ok(time.unwrap_or(LONGEST_SLEEP)),
        }
        let (name, spec) = rehearsals::next(&self.schedule, template, &wanted.spec);
        let mut rehearsal = run_of(&self.schedule, &name, &spec);
        rehearsal.retain_keys("/metadata/labels", |key| key != keys::SCHEDULE);
        rehearsal.set_label(keys::REHEARSAL_OF, self.schedule.uid());
        self.rehearsals.push(source.once().create(&Kind::MIGRATION, &rehearsal, Persist::Yes).await?);
        rehearsals::record(&mut self.status, &self.rehearsals);
        Ok(LONGEST_SLEEP)
    }

    async fn calendar(&self, policy: &str) -> Result<Calendar> {
        let name = if policy.is_empty() { DEFAULT_POLICY } else { policy };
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

    async fn forget_old_runs(&mut self, calendar: &Calendar) -> Result<()> {
        for (name, entries) in &mut self.status.items {
            let retain = calendar.parts.iter().find(|part| part.name == name).map_or(1, |part| part.retain);
            let forgotten = history::forget(entries, retain);
            for run in self.runs.iter().filter(|run| forgotten.iter().any(|name| name == run.name())) {
                self.shared.source.delete(&Kind::MIGRATION, run, Dependents::Delete).await?;
            }
        }
        Ok(())
    }

    async fn cancel_runs(&self) -> Result<()> {
        let is_open = |run: &&Object| !is_final(run) && run.annotation(keys::SCHEDULE_TYPE).is_some();
        for run in self.runs.iter().filter(is_open) {
            let (source, run) = (&self.shared.source, run.reference(&Kind::MIGRATION));
            source.annotate(&run, keys::CANCEL, Some(ACTIVATED)).await.map_err(Failure::transient)?;
        }
        Ok(())
    }

    async fn start_if_due(&mut self, template: &Template, calendar: &Calendar) -> Result<Duration> {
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
        let stem = names::shortened(schedule.name(), 220);
        let name = format!("{stem}-{}-{}", part.name.to_lowercase(), now.strftime("%F-%H%M%S"));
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
        let last = ended.max_by_key(|run| run.created())?;
        let MigrationStatus { status, reason, .. } = last.parse("status").ok()?;
        (status != State::Successful).then(|| format!("{} ended {status}: {reason}", last.name()))
    }
}

/// A Migration that belongs to this schedule, and goes when it does.
pub fn run_of(schedule: &Object, name: &str, spec: &Object) -> Object {
    let reference = Kind::MIGRATION.at(schedule.namespace().unwrap_or_default(), name);
    let mut run = schedule.offspring(&reference, spec);
    let owner = json!({"apiVersion": Kind::SCHEDULE.api_version(), "kind": Kind::SCHEDULE.name, "name": schedule.name(), "uid": schedule.uid()});
    run.set("/metadata/ownerReferences", json!([owner]));
    run.set_label(keys::SCHEDULE, schedule.uid());
    run
}
