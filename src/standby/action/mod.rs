//! The action actor: carries out one failover or failback, and is the only writer of its status.
//!
//! Every step is safe to repeat. An Action has no finalizer, since a lost cluster must never keep
//! one from being deleted.

mod failback;
mod failover;
mod last_mile;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use tracing::{Instrument, info, info_span};

use super::template::Template;
use crate::api::{ActionSpec, ActionStage, ActionState, ActionStatus, Kind, NamespaceOutcome, Object, names};
use crate::cluster::{Cluster, ClusterError, Severity};
use crate::migration::{Shared, brief, is_final};
use crate::plan::scope;
use crate::roster::{Duty, Updates};
use crate::supervision::{Clones, Failure, Worker, sustain};

/// How long one that has been deleted goes on trying to undo what it began.
const FAREWELL: Duration = Duration::from_secs(300);
/// Past this many namespaces their reasons are left out, so that the status stays small.
const MOST_REASONS: usize = 200;

pub struct Actions(pub Rc<Shared>);

#[derive(Clone)]
struct ActionActor {
    shared: Rc<Shared>,
    updates: Updates,
}

/// What the steps of one Action share.
struct Errand {
    shared: Rc<Shared>,
    action: Object,
    updates: Updates,
    status: RefCell<ActionStatus>,
}

impl Duty for Actions {
    fn needs_tending(&self, action: &Object) -> bool {
        !is_final(action)
    }

    async fn tend(self: Rc<Self>, mut updates: Updates) {
        let name = updates.borrow().reference(&Kind::ACTION).path();
        let span = info_span!("action", action = %name);
        let actor = ActionActor { shared: self.0.clone(), updates: updates.clone() };
        let long_gone = async {
            updates.wait_for(|_| false).await.map(drop).ok();
            tokio::time::sleep(FAREWELL).await;
        };
        tokio::select! {
            _ = sustain(name, Clones(actor), &self.0.settings.retries).instrument(span) => {}
            () = long_gone => {}
            () = self.0.stopping.cancelled() => {}
        }
    }
}

impl Actor for ActionActor {
    type Context = Context<Self>;
}

impl Worker for ActionActor {
    const ROLE: &'static str = "action";
    type Output = ();

    fn work(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Result<(), Failure>> {
        let Self { shared, updates } = self.clone();
        Box::pin(fut::wrap_future(async move {
            shared.stork.leaves().await;
            let seen = updates.borrow().clone();
            let read = shared.source.get(&seen.reference(&Kind::ACTION)).await.map_err(Failure::transient)?;
            let action = read.filter(|action| action.uid() == seen.uid()).unwrap_or(seen);
            if is_final(&action) {
                return Ok(());
            }
            let status = action.parse::<ActionStatus>("status").unwrap_or_default().into();
            Errand { shared, action, updates, status }.see_through().await.map_err(Failure::transient)
        }))
    }
}

impl Errand {
    async fn see_through(&self) -> Result<(), Failure> {
        let (state, severity, reason) = match self.carry_out().await {
            Ok(account) => (ActionState::Successful, Severity::Normal, account),
            Err(failure) if failure.is_transient() => {
                self.report(|status| status.reason = brief(format!("will try again: {failure}"))).await?;
                return Err(failure);
            }
            Err(failure) => (ActionState::Failed, Severity::Warning, failure.to_string()),
        };
        let reason = brief(reason);
        info!(?state, "{reason}");
        self.report(|status| {
            (status.stage, status.status, status.reason) = (ActionStage::Final, state, reason.clone());
            status.finish_timestamp = Some(Time(Timestamp::now()));
        })
        .await?;
        let about = self.action.reference(&Kind::ACTION);
        self.here().publish_event(&about, self.action.uid(), severity, &format!("{state:?}"), &reason).await;
        Ok(())
    }

    /// Gives an account of what it did.
    async fn carry_out(&self) -> Result<String, Failure> {
        let spec: ActionSpec = self.action.parse("spec")?;
        scope::check_fields::<ActionSpec>(&spec.unknown)?;
        match spec.action_type.as_str() {
            "failover" => self.fail_over(&spec.action_parameter.failover_parameter).await,
            "failback" => self.fail_back(&spec.action_parameter.failback_parameter).await,
            other => Err(Failure::permanent(format!(
                "spec.actionType: {other:?} is neither failover nor failback; correct it"
            ))),
        }
    }

    fn here(&self) -> &Cluster {
        &self.shared.source
    }

    fn namespace(&self) -> &str {
        self.action.namespace().unwrap_or_default()
    }

    fn is_withdrawn(&self) -> bool {
        self.updates.has_changed().is_err()
    }

    async fn schedule(&self, name: &str) -> Result<(Object, Template), Failure> {
        let reference = Kind::SCHEDULE.at(self.namespace(), name);
        let found = if names::is_subdomain(name) { self.here().get(&reference).await? } else { None };
        let schedule = found.ok_or_else(|| {
            Failure::permanent(format!("{reference} does not exist; act on the standby's cluster, in the namespace of the schedule's copy"))
        })?;
        let template = Template::of(&schedule)
            .map_err(|failure| failure.reword(|cause| format!("{reference}: {cause}")))?;
        Ok((schedule, template))
    }

    /// Of this cluster's namespaces `offered`, those that are `wanted`, or all.
    fn choose(&self, offered: BTreeSet<String>, wanted: &[String]) -> Result<BTreeSet<String>, Failure> {
        if let Some(other) = wanted.iter().find(|name| !offered.contains(*name)) {
            return Err(Failure::permanent(format!(
                "namespace {other} is not among the schedule's, as this cluster names them; correct that"
            )));
        }
        let chosen = if wanted.is_empty() { offered } else { wanted.iter().cloned().collect() };
        // A schedule beside a tenant's Action is the tenant's word.
        match chosen.iter().find(|name| *name != self.namespace() && !self.shared.is_admin(self.namespace()))
        {
            Some(other) => Err(Failure::permanent(format!(
                "an Action in {} may not touch namespace {other}; to span namespaces, use the admin namespace",
                self.namespace()
            ))),
            None => Ok(chosen),
        }
    }

    /// Until the source has answered once, nothing has been begun, and so nothing is waited for.
    async fn reach_source(&self, template: &Template, otherwise: &str) -> Result<Cluster, Failure> {
        let source = match super::connect(&self.shared, self.namespace(), &template.spec.cluster_pair).await {
            // That asks only this cluster, whose trouble says nothing of the source.
            Err(failure) if failure.is_transient() => return Err(failure),
            source => source,
        };
        let reach = async {
            let source = source?;
            source.ping().await?;
            Ok::<_, Failure>(source)
        };
        match reach.await {
            Err(failure) if self.status.borrow().status != ActionState::InProgress => {
                Err(Failure::permanent(format!(
                    "nothing was done, since the source cannot be reached: {failure}{otherwise}"
                )))
            }
            reached => reached,
        }
    }

    async fn enter(&self, stage: ActionStage, doing: &str) -> Result<(), Failure> {
        self.report(|status| {
            (status.stage, status.status, status.reason) = (stage, ActionState::InProgress, doing.to_owned())
        })
        .await
    }

    fn summarise(&self, namespace: &str, status: ActionState, reason: String) {
        let summary = &mut self.status.borrow_mut().summary;
        let all = if self.action.text("/spec/actionType") == "failover" {
            &mut summary.failover_summary
        } else {
            &mut summary.failback_summary
        };
        all.retain(|outcome| outcome.namespace != namespace);
        let reason = if all.len() < MOST_REASONS { brief(reason) } else { String::new() };
        all.push(NamespaceOutcome { namespace: namespace.to_owned(), status, reason });
    }

    async fn report(&self, edit: impl FnOnce(&mut ActionStatus)) -> Result<(), Failure> {
        let before = self.status.borrow().clone();
        edit(&mut self.status.borrow_mut());
        let status = self.status.borrow().clone();
        if status != before && !self.is_withdrawn() {
            let action = self.action.reference(&Kind::ACTION);
            self.here()
                .write_status(&action, self.action.uid(), json!(status))
                .await
                .map_err(Failure::transient)?;
        }
        Ok(())
    }
}

/// An Action outlasts any outage of a cluster that it has begun to change.
fn patiently(error: ClusterError) -> Failure {
    if error.is_undelivered() { Failure::transient(error) } else { error.into() }
}
