//! What the steps of one Action share, and its status, of which this is the only writer.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use crate::api::{ActionSpec, ActionStage, ActionState, ActionStatus, Kind, NamespaceOutcome, Object, names};
use crate::cluster::{Cluster, ClusterError};
use crate::controller::Updates;
use crate::migration::{Shared, brief};
use crate::standby::peer::connect;
use crate::standby::template::Template;
use crate::supervision::{Failure, Result};

/// Past this many namespaces their reasons are left out, so that the status stays small.
const MOST_REASONS: usize = 200;

pub struct ActionContext {
    pub shared: Rc<Shared>,
    pub action: Object,
    /// The default, if the Action's own cannot be read.
    pub spec: ActionSpec,
    pub updates: Updates,
    pub status: RefCell<ActionStatus>,
}

impl ActionContext {
    pub fn local(&self) -> &Cluster {
        &self.shared.source
    }

    pub fn namespace(&self) -> &str {
        self.action.namespace().unwrap_or_default()
    }

    pub fn is_withdrawn(&self) -> bool {
        self.updates.has_changed().is_err()
    }

    pub async fn schedule(&self, name: &str) -> Result<(Object, Template)> {
        let reference = Kind::SCHEDULE.at(self.namespace(), name);
        let found = if names::is_subdomain(name) { self.local().get(&reference).await? } else { None };
        let schedule = found.ok_or_else(|| {
            Failure::permanent(format!("{reference} does not exist; act on the standby's cluster, in the namespace of the schedule's copy"))
        })?;
        let template = Template::of(&schedule).map_err(|failure| failure.about(&reference))?;
        Ok((schedule, template))
    }

    /// Of this cluster's namespaces `offered`, those that are `wanted`, or all.
    pub fn choose(&self, offered: BTreeSet<String>, wanted: &[String]) -> Result<BTreeSet<String>> {
        if let Some(other) = wanted.iter().find(|name| !offered.contains(*name)) {
            return Err(Failure::permanent(format!(
                "namespace {other} is not among the schedule's, as this cluster names them; correct that"
            )));
        }
        let chosen = if wanted.is_empty() { offered } else { wanted.iter().cloned().collect() };
        // A tenant can edit the schedule beside its Action, so that grants no other namespace.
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
    pub async fn reach_source(&self, template: &Template, otherwise: &str) -> Result<Cluster> {
        let source = match connect(&self.shared, self.namespace(), &template.spec.cluster_pair).await {
            // Connecting asks only the local cluster, so its failure says nothing of the source.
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

    pub async fn enter(&self, stage: ActionStage, doing: &str) -> Result<()> {
        self.report(|status| {
            (status.stage, status.status, status.reason) = (stage, ActionState::InProgress, doing.to_owned())
        })
        .await
    }

    pub fn summarise(&self, namespace: &str, status: ActionState, reason: String) {
        let summary = &mut self.status.borrow_mut().summary;
        let all = if self.spec.action_type == "failover" {
            &mut summary.failover_summary
        } else {
            &mut summary.failback_summary
        };
        all.retain(|outcome| outcome.namespace != namespace);
        let reason = if all.len() < MOST_REASONS { brief(reason) } else { String::new() };
        all.push(NamespaceOutcome { namespace: namespace.to_owned(), status, reason });
    }

    pub async fn report(&self, edit: impl FnOnce(&mut ActionStatus)) -> Result<()> {
        let before = self.status.borrow().clone();
        edit(&mut self.status.borrow_mut());
        let status = self.status.borrow().clone();
        if status != before && !self.is_withdrawn() {
            self.local()
                .set_status(&Kind::ACTION, &self.action, &status)
                .await
                .map_err(Failure::transient)?;
        }
        Ok(())
    }
}

/// An Action outlasts any outage of a cluster that it has begun to change.
pub fn patiently(error: ClusterError) -> Failure {
    if error.is_undelivered() { Failure::transient(error) } else { error.into() }
}
