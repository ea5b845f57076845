//! One of Drover's pods beside a claim: creating it, waiting for it, and removing it.

use std::time::Duration;

use tokio_util::task::TaskTracker;

use crate::api::{Kind, Object, ObjectRef};
use crate::apply::movers;
use crate::cluster::{Cluster, ClusterError, FailedPull, Persist, Query};
use crate::migration::context::MigrationContext;
use crate::plan::select;
use crate::supervision::{Failure, Result, spawn};

/// How long a deleted pod may take to go before its actor gives its permit back.
const DEPARTURE: Duration = Duration::from_secs(30);
const JUST_LATE: &str = "it took longer than timeouts.mover_start";
const CONTAINER: &str = "mover";

#[derive(Clone)]
pub struct MoverPod {
    pub cluster: Cluster,
    pub pod: ObjectRef,
    claim: ObjectRef,
    creations: TaskTracker,
}

impl MoverPod {
    /// A pod named `name`, beside `claim`.
    pub fn new(migration: &MigrationContext, cluster: Cluster, claim: &ObjectRef, name: String) -> Self {
        let pod = ObjectRef { kind: Kind::POD, name, ..claim.clone() };
        Self { cluster, pod, claim: claim.clone(), creations: migration.creations.clone() }
    }

    /// Carries on if the run is cancelled, so that the sweep cannot overtake it.
    pub async fn create(&self, kind: Kind, object: Object) -> Result<()> {
        let cluster = self.cluster.clone();
        let creation = async move { cluster.create(&kind, &object, Persist::Yes).await };
        let created = spawn(self.creations.track_future(creation)).await.map_err(Failure::transient)?;
        created.map(drop).map_err(ClusterError::into_write_failure)
    }

    /// A pod that has gone since it started is no reason to give up: the next attempt makes another.
    pub fn lost(error: ClusterError) -> Failure {
        if error.is_not_found() { Failure::transient(error) } else { error.into() }
    }

    pub async fn get(&self) -> Result<Option<Object>> {
        Ok(self.cluster.get(&self.pod).await?)
    }

    pub async fn delete(&self) -> Result<()> {
        Ok(movers::delete(&self.cluster, &self.pod).await?)
    }

    pub async fn clear(&self) -> Result<()> {
        self.delete().await?;
        match self.cluster.wait_until(&self.pod, DEPARTURE, |pod| pod.is_none()).await? {
            Some(_) => {
                Err(Failure::transient(format!("{} has not gone yet from {}", self.pod, self.cluster.name())))
            }
            None => Ok(()),
        }
    }

    /// `tell` hears of a failed pull that may yet succeed.
    pub async fn await_running(&self, patience: Duration, tell: impl Fn(&FailedPull)) -> Result<Object> {
        let is_decided = |pod: &Object| {
            is_running(pod)
                || has_ended(pod)
                || state(pod, "waiting/reason") == "CreateContainerError"
                || pod.is_terminating()
        };
        let who = format!("the mover, {}, on {}", self.pod, self.cluster.name());
        let itself =
            Query::within(&Kind::POD, self.pod.namespace()).with_field("metadata.name", &self.pod.name);
        let found = tokio::select! {
            found = self.cluster.wait_until(&self.pod, patience, |pod| pod.is_none_or(is_decided)) => found?,
            pull = self.cluster.give_up_on_pull(&itself, CONTAINER, patience, tell) => {
                return Err(Failure::permanent(format!("{who} did not start: {}", pull?)));
            }
        };
        let Some(pod) = found.filter(|pod| !pod.is_terminating()) else {
            return Err(Failure::transient(format!("{who} was deleted")));
        };
        if has_ended(&pod) {
            let [reason, message] =
                ["terminated/reason", "terminated/message"].map(|field| state(&pod, field));
            let said = [pod.text("/status/message"), reason, message];
            return Err(Failure::transient(format!("{who} ended: {}", said.join(" ").trim())));
        }
        if !is_running(&pod) {
            let cause = self.why_pending(&pod).await?;
            return Err(Failure::permanent(format!("{who} did not start: {cause}")));
        }
        Ok(pod)
    }

    /// For a binder. Gives that claim of its namespace, once it is bound, unless it has gone.
    pub async fn await_binding(&self, claim: &str, patience: Duration) -> Result<Option<Object>> {
        let (claim, is_bound) = (Kind::CLAIM.at(self.pod.namespace(), claim), |claim: &Object| {
            claim.text("/status/phase") == "Bound"
        });
        let found = self.cluster.wait_until(&claim, patience, |claim| claim.is_none_or(is_bound)).await?;
        if found.as_ref().is_none_or(is_bound) {
            return Ok(found);
        }
        let cause =
            Self { claim, ..self.clone() }.why_pending(&self.get().await?.unwrap_or_default()).await?;
        Err(Failure::permanent(format!(
            "it has no place on the destination that suits its workload: {cause}"
        )))
    }

    /// The pod, and what keeps it from running, if that shows.
    pub async fn hindrance(&self) -> Option<(Object, String)> {
        let pod = self.get().await.ok()?.filter(|pod| !is_running(pod))?;
        self.why_pending(&pod).await.ok().filter(|cause| cause != JUST_LATE).map(|cause| (pod, cause))
    }

    pub async fn why_pending(&self, pod: &Object) -> Result<String> {
        if let Some(pull) = FailedPull::of(pod, CONTAINER) {
            return Ok(pull.to_string());
        }
        let scheduled = pod.condition("PodScheduled");
        let unscheduled = scheduled["message"].as_str().filter(|_| scheduled["status"] == "False");
        let mut causes =
            Vec::from_iter(unscheduled.map(|message| format!("it cannot be scheduled: {message}")));
        if causes.is_empty() {
            causes.extend(self.cluster.last_warning(pod).await.ok().flatten());
        }
        if let Some(claim) =
            self.cluster.get(&self.claim).await?.filter(|claim| claim.text("/status/phase") != "Bound")
        {
            let warning = self.cluster.last_warning(&claim).await.ok().flatten();
            let cause = warning.as_deref().unwrap_or("nothing has provisioned it");
            // The scheduler's complaint only follows from this one.
            causes.insert(0, format!("its claim is not bound: {cause}"));
        }
        Ok(if causes.is_empty() { JUST_LATE.to_owned() } else { causes.join("; ") })
    }
}

/// Of the mover's own container, among any that were injected beside it.
fn state<'a>(pod: &'a Object, field: &str) -> &'a str {
    let own = pod.items("/status/containerStatuses").iter().find(|status| status["name"] == CONTAINER);
    own.and_then(|status| status["state"].pointer(&format!("/{field}"))?.as_str()).unwrap_or_default()
}

/// Whether its mover has ended, though a sidecar may keep the pod running.
pub fn has_ended(pod: &Object) -> bool {
    select::is_finished(&Kind::POD, pod) || !state(pod, "terminated/reason").is_empty()
}

fn is_running(pod: &Object) -> bool {
    !state(pod, "running/startedAt").is_empty()
}
