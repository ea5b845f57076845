//! The plan actor. It reviews one plan whenever that or one of its runs changes, and is the only writer of
//! its status.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span};

use super::programme::Programme;
use super::review::{self, Review, Step};
use super::run::{Progress, Run};
use super::runs::{Runs, first_to_have_left, runs_of};
use super::{orders, status};
use crate::api::{Object, PlanState, PlanStatus};
use crate::cluster::{Change, Cluster, Severity};
use crate::config::Settings;
use crate::migration::{Store, brief};
use crate::supervision::{Failure, Result, Supervisor, faults, run_actor};

/// The expected times go out of date, and a timer does not follow a wall clock that is set.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const DELETED: &str = "its plan was deleted";
const INTERRUPTED: &str = "the command that ran its plan has ended";

pub struct PlanContext {
    source: Cluster,
    settings: Settings,
    store: Store,
    uid: String,
    local: Option<LocalPlan>,
}

/// For a plan that a command runs with its user's credentials.
#[derive(Clone)]
pub struct LocalPlan {
    /// As the user gave it. The stored one is not trusted, since others may edit it.
    pub plan: Object,
    /// Winds the plan down, as a failure does.
    pub interrupted: CancellationToken,
}

struct PlanActor {
    plan: Rc<PlanContext>,
    /// Lent to each review in turn.
    memory: Option<Memory>,
    alarm: SpawnHandle,
    outcome: Rc<Cell<Result<()>>>,
}

struct Memory {
    runs: Runs,
    /// With the digest of what it was made from.
    programme: Option<(String, Rc<Result<Programme>>)>,
}

enum News {
    OfARun(Change),
    OfThePlan,
}

/// What one look at a plan comes to.
struct Conclusion<'a> {
    status: PlanStatus,
    steps: Vec<Step<'a>>,
    /// When to look again, should nothing happen. `None` if nothing is left to do.
    pause: Option<Duration>,
}

impl PlanContext {
    pub fn new(
        source: &Cluster,
        settings: &Settings,
        store: Store,
        plan: &Object,
        local: Option<LocalPlan>,
    ) -> Rc<Self> {
        Rc::new(Self {
            source: source.clone(),
            settings: settings.clone(),
            store,
            uid: plan.uid().into(),
            local,
        })
    }

    /// Returns once none of its runs is open, and it is complete or deleted, or is local and cannot go on.
    pub async fn supervise(self: Rc<Self>) {
        let name = self.store.reference.path();
        let run = async || {
            let outcome = Rc::new(Cell::new(Err(Failure::transient("its watch ended"))));
            let memory = Memory { runs: Runs::new(&self.source, &self.store, &self.uid), programme: None };
            let (plan, alarm) = (self.clone(), SpawnHandle::default());
            run_actor(PlanActor { plan, memory: Some(memory), alarm, outcome: outcome.clone() }).await;
            // Nobody else would shut its gates, so no failure here is final.
            outcome.replace(Ok(())).map_err(Failure::transient)
        };
        let supervisor = Supervisor::new("plan", &name, &self.settings.retries);
        supervisor.sustain(run).instrument(info_span!("plan", plan = name)).await;
    }

    /// Takes steps until there are none, since each may change what comes next. Gives the pause.
    async fn review(&self, memory: &mut Memory) -> Result<Option<Duration>> {
        faults::panic_if_asked("plan", &self.store.reference.name);
        loop {
            memory.runs.refresh().await?;
            let plan = self.store.read().await?.filter(|plan| plan.uid() == self.uid).unwrap_or_default();
            let earlier: PlanStatus = plan.parse("status").unwrap_or_default();
            let (mut runs, programme) =
                (self.with_the_deleted(memory.runs.all(), &earlier), self.programme(&plan, memory));
            if let Ok(programme) = &*programme {
                self.annul_the_retried(programme, &mut runs, &mut memory.runs).await?;
            }
            let Conclusion { mut status, steps, pause } = self.conclude(&plan, &programme, &runs, &earlier);
            if steps.is_empty() {
                status.observed = orders::digest(&plan);
                self.report(&plan, &earlier, &status).await?;
                if pause.is_none() {
                    self.store.set_finalizer(&self.uid, false).await?;
                }
                return Ok(pause);
            }
            if !plan.is_terminating() {
                self.store.set_finalizer(&self.uid, true).await?;
            }
            for step in steps {
                if let Err(failure) = memory.runs.take(step, &plan).await {
                    let reason = brief(format!("will try again: {failure}"));
                    let status = PlanStatus { reason, observed: orders::digest(&plan), ..status };
                    return self.report(&plan, &earlier, &status).await.and(Err(failure));
                }
            }
        }
    }

    fn conclude<'a>(
        &'a self,
        plan: &Object,
        programme: &'a Result<Programme>,
        runs: &'a [Run],
        earlier: &PlanStatus,
    ) -> Conclusion<'a> {
        let (now, margin) = (Timestamp::now(), self.settings.now().cutover.window_margin);
        let review = programme.as_ref().map_err(Failure::clone);
        let (mut status, mut steps, next_change) = match review
            .and_then(|it| Review::new((it, &self.uid), runs, margin, now))
        {
            Ok(review) => {
                (status::of(&review, &self.store.reference, earlier), review.steps(), review.next_change())
            }
            Err(refusal) => {
                let status =
                    status::at_a_stand(PlanState::Failed, brief(refusal.to_string()), runs, earlier, now);
                (status, review::shut_gates(runs), None)
            }
        };
        let ending = match &self.local {
            _ if plan.uid().is_empty() || plan.is_terminating() => Some(DELETED),
            Some(local) if local.interrupted.is_cancelled() || status.needs_mending() => Some(INTERRUPTED),
            _ => None,
        };
        if let Some(why) = ending {
            steps = review::wind_down(runs, why);
            if !status.needs_mending() && !status.is_complete() {
                let reason = if why == DELETED {
                    "it is being deleted"
                } else {
                    "it was interrupted; repeat its command"
                };
                status = status::at_a_stand(PlanState::Paused, reason.to_owned(), runs, &status, now);
            }
        }
        let is_over = (ending.is_some() || status.is_complete()) && !runs.iter().any(Run::is_open);
        let until_change = next_change.and_then(|time| Duration::try_from(time.duration_since(now)).ok());
        let pause = until_change.map_or(LONGEST_SLEEP, |pause| pause.min(LONGEST_SLEEP));
        Conclusion { status, steps, pause: (!is_over).then_some(pause) }
    }

    /// A group that has moved is run again only on an order, and once its source is the active side again.
    async fn annul_the_retried(
        &self,
        programme: &Programme,
        runs: &mut [Run],
        stored: &mut Runs,
    ) -> Result<()> {
        for run in
            runs.iter_mut().filter(|run| run.has_moved() && programme.orders.retried.contains(&run.name))
        {
            let mut members = programme.members.iter();
            if let Some(member) =
                members.find(|it| it.scope_digest == run.scope_digest || it.name == run.ticket.group)
                && first_to_have_left(&self.source, member).await?.is_none()
            {
                stored.annul(run).await?;
                (run.progress, run.is_dropped) = (Progress::Failed, true);
            }
        }
        Ok(())
    }

    fn with_the_deleted(&self, mut runs: Vec<Run>, earlier: &PlanStatus) -> Vec<Run> {
        let present: HashSet<_> = runs.iter().map(|run| run.name.clone()).collect();
        let gone = earlier
            .groups()
            .filter(|group| !group.migration.is_empty() && !present.contains(&group.migration));
        runs.extend(gone.map(|group| Run::remembered(group, &self.uid)));
        runs
    }

    /// Worked out again only when the plan is edited, or given an order.
    fn programme(&self, plan: &Object, memory: &mut Memory) -> Rc<Result<Programme>> {
        let digest = orders::digest(plan);
        memory.programme.take_if(|(made_from, _)| *made_from != digest);
        let check = || {
            if self.local.as_ref().is_some_and(|local| !orders::ask_the_same(&local.plan, plan)) {
                return Err(Failure::permanent("its record was edited while it ran; repeat its command"));
            }
            Programme::of(plan)?
                .within_reach(self.store.reference.namespace(), &self.settings.now().admin_namespace)
        };
        memory.programme.get_or_insert_with(|| (digest, Rc::new(check()))).1.clone()
    }

    async fn report(&self, plan: &Object, earlier: &PlanStatus, status: &PlanStatus) -> Result<()> {
        if plan.uid().is_empty() || status == earlier {
            return Ok(());
        }
        self.store.write_status(&self.uid, json!(status)).await?;
        if (status.status, &status.wave) != (earlier.status, &earlier.wave) {
            let message = match (status.reason.as_str(), status.wave.as_str()) {
                ("", "") => format!("All {} groups have moved", status.summary.groups),
                ("", wave) => format!("Wave {wave} is under way"),
                (reason, _) => reason.to_owned(),
            };
            info!("{message}");
            let severity = if status.needs_mending() { Severity::Warning } else { Severity::Normal };
            let reason = format!("{:?}", status.status);
            self.source.publish_event(&self.store.holder, &self.uid, severity, &reason, &message).await;
        }
        Ok(())
    }
}

impl PlanActor {
    /// It reads no message meanwhile, so reviews never overlap.
    fn review(&mut self, context: &mut Context<Self>) {
        let Some(mut memory) = self.memory.take_if(|memory| memory.runs.is_listed) else { return };
        let plan = self.plan.clone();
        let review = async move { (plan.review(&mut memory).await, memory) };
        context.wait(review.into_actor(self).map(|(outcome, memory), actor, context| {
            actor.memory = Some(memory);
            context.cancel_future(actor.alarm);
            match outcome {
                Ok(Some(pause)) => actor.alarm = context.run_later(pause, Self::review),
                ended => {
                    actor.outcome.set(ended.map(drop));
                    context.stop();
                }
            }
        }));
    }
}

impl Actor for PlanActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let PlanContext { source, store, local, .. } = &*self.plan;
        let interrupted = local.as_ref().map(|local| local.interrupted.clone()).unwrap_or_default();
        // Its own status is no news.
        let mut last_seen = None;
        let edits = store.follow().filter(move |plan| {
            let essence =
                plan.as_ref().map(|it| (it.uid().to_owned(), it.is_terminating(), orders::digest(it)));
            std::future::ready(last_seen.replace(essence.clone()) != Some(essence))
        });
        let of_the_plan = stream::select(edits.map(drop), stream::once(interrupted.cancelled_owned()));
        let news = stream::select(
            source.watch(&runs_of(store)).map(News::OfARun),
            of_the_plan.map(|()| News::OfThePlan),
        );
        context.add_stream(news.ready_chunks(100));
    }
}

impl StreamHandler<Vec<News>> for PlanActor {
    fn handle(&mut self, batch: Vec<News>, context: &mut Context<Self>) {
        let Some(Memory { runs, .. }) = &mut self.memory else { return };
        let mut is_due = false;
        for news in batch {
            is_due |= match news {
                News::OfARun(change) => runs.note(change),
                News::OfThePlan => true,
            };
        }
        if is_due {
            self.review(context);
        }
    }
}
