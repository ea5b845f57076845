//! The cutover that a planned failover or failback is made of. It is an ordinary Migration.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Instant;

use futures::StreamExt;

use super::context::{ActionContext, patiently};
use crate::api::{
    ActionSpec, ActionStage, ActionState, ActionStatus, Check, CutoverPhase, Kind, MigrationStatus, Object,
    ObjectRef, State, is_final, keys, names,
};
use crate::cluster::{Cluster, Dependents, Query};
use crate::migration::has_switched;
use crate::standby::schedule::run_of;
use crate::standby::{history, suspension};
use crate::supervision::{Failure, Result};

/// The cluster that is to be stopped, and its schedule.
pub struct ActiveCluster<'a> {
    pub cluster: &'a Cluster,
    pub schedule: &'a Object,
    /// The stages in which it is stopped, and the other is started.
    pub stages: [ActionStage; 2],
}

impl ActionContext {
    /// Returns once none of its own runs is at work.
    pub(super) async fn suspend(&self, end: &ActiveCluster<'_>) -> Result<()> {
        self.enter(ActionStage::Initial, "suspending the schedule, and waiting for its run").await?;
        let suspend = |schedule: &mut Object| {
            suspension::suspend(schedule, &self.spec.action_type, &self.action);
            Ok(())
        };
        end.cluster.modify(&end.schedule.reference(&Kind::SCHEDULE), suspend).await.map_err(patiently)?;
        let is_quiet = |runs: &[Object]| {
            runs.iter().all(|run| is_final(run) || run.annotation(keys::SCHEDULE_TYPE).is_none())
        };
        let (runs, patience) = (history::runs_of(end.schedule), self.shared.config().timeouts.request);
        while !self.is_withdrawn()
            && !is_quiet(&end.cluster.wait_until_all(&runs, patience, is_quiet).await.map_err(patiently)?)
        {
        }
        self.check_not_superseded().await
    }

    /// An Action that was kept waiting must not undo a later one that has succeeded.
    async fn check_not_superseded(&self) -> Result<()> {
        let is_later = |other: &&Object| {
            other.created() > self.action.created()
                && other.parse("status").is_ok_and(|it: ActionStatus| it.status == ActionState::Successful)
                && other.parse("spec").is_ok_and(|it: ActionSpec| it.schedule() == self.spec.schedule())
        };
        let all = self.local().list(&Query::within(&Kind::ACTION, self.namespace())).await?;
        all.iter().find(is_later).map_or(Ok(()), |later| {
            Err(Failure::permanent(format!("Action {} has taken its place", later.name())))
        })
    }

    /// Resumes the schedule if the cutover has ended without switching.
    pub(super) async fn resume_unless_switched(
        &self,
        end: &ActiveCluster<'_>,
        outcome: Result<Option<Object>>,
    ) -> Result<Option<Object>> {
        if outcome
            .as_ref()
            .map_or_else(|failure| !failure.is_transient(), |run| !run.as_ref().is_some_and(has_switched))
        {
            resume(end.cluster, &end.schedule.reference(&Kind::SCHEDULE)).await?;
        }
        outcome
    }

    pub(super) async fn await_end(
        &self,
        end: &ActiveCluster<'_>,
        run: Option<Object>,
    ) -> Result<Option<Object>> {
        let Some(run) = run else { return Ok(None) };
        Ok(self.follow(end, &run.reference(&Kind::MIGRATION), is_final).await?.or(Some(run)))
    }

    /// Gives the Migration once it has ended or switched. `None` if this Action was deleted before it began.
    pub(super) async fn run(&self, end: &ActiveCluster<'_>, spec: &Object) -> Result<Option<Object>> {
        let (schedule, action) = (end.schedule, &self.action);
        let stem = names::shortened(schedule.name(), 220);
        let name = format!("{stem}{}", suspension::run_suffix(&self.spec.action_type, action.uid()));
        let mut run = run_of(schedule, &name, spec);
        run.annotate(keys::LAST_MILE_OF, schedule.name());
        run.remove_annotation(keys::RUN_NOW);
        if !self.is_withdrawn() {
            end.cluster.create_if_absent(&Kind::MIGRATION, &run).await.map_err(patiently)?;
        }
        self.follow(end, &run.reference(&Kind::MIGRATION), |run| is_final(run) || has_switched(run)).await
    }

    async fn follow(
        &self,
        end: &ActiveCluster<'_>,
        run: &ObjectRef,
        is_enough: fn(&Object) -> bool,
    ) -> Result<Option<Object>> {
        let (mut changes, mut updates) = (pin!(end.cluster.follow(run)), self.updates.clone());
        let (mut last, mut is_cancelled, began) = (None, false, Instant::now());
        loop {
            let seen = tokio::select! {
                seen = changes.next() => seen.flatten(),
                // A watch says nothing of a cluster that has gone.
                () = tokio::time::sleep(self.shared.config().timeouts.request) => end.cluster.get(run).await.map_err(patiently)?,
                true = async { updates.wait_for(|_| false).await.is_err() }, if !is_cancelled && last.is_some() => {
                    is_cancelled = true;
                    end.cluster.annotate(run, keys::CANCEL, Some(suspension::ACTION_DELETED)).await.map_err(patiently)?;
                    end.cluster.get(run).await.map_err(patiently)?
                }
            };
            let Some(seen) = seen else { return Ok(last) };
            if is_enough(&seen) {
                return Ok(Some(seen));
            }
            // If the Migration were left, it would stop the application whenever a daemon came back.
            if seen.at("/status").is_null() && began.elapsed() > self.shared.config().timeouts.reference {
                end.cluster.delete(&Kind::MIGRATION, &seen, Dependents::Delete).await.map_err(patiently)?;
                return Err(Failure::permanent(format!(
                    "no daemon took up {run}; check that one is running on that cluster"
                )));
            }
            let MigrationStatus { cutover, reason, .. } = seen.parse("status").unwrap_or_default();
            let stage = match cutover.unwrap_or_default().phase {
                CutoverPhase::Stopping => ActionStage::WaitAfterScaleDown,
                CutoverPhase::FinalPass => ActionStage::LastMileMigration,
                CutoverPhase::Switching | CutoverPhase::Starting | CutoverPhase::Done => end.stages[1],
                _ => end.stages[0],
            };
            self.enter(stage, format!("following {run}; {reason}").trim_end_matches("; ")).await?;
            last = Some(seen);
        }
    }

    /// Sums up a cutover of these namespaces, by this cluster's names and by the run's.
    pub(super) fn describe_outcome(
        &self,
        cutover: Option<&Object>,
        namespaces: &BTreeSet<(String, String)>,
    ) -> Result<String> {
        let status: MigrationStatus = cutover.and_then(|run| run.parse("status").ok()).unwrap_or_default();
        let phase = status.cutover.as_ref().map(|cutover| cutover.phase);
        let state = match (status.status, cutover.is_some_and(has_switched), phase) {
            (State::Successful | State::PartialSuccess, true, _) => ActionState::Successful,
            (_, _, Some(CutoverPhase::RolledBack)) => ActionState::RollbackSuccessful,
            _ => ActionState::Failed,
        };
        let mut all_notes = Vec::new();
        for (local, in_run) in namespaces {
            let copied = status.volumes.iter().flatten().filter(|volume| volume.status == State::Successful);
            let volumes = copied.filter(|volume| volume.namespace == *in_run);
            let mut notes: Vec<_> =
                volumes.map(|volume| volume.note.as_str()).filter(|note| !note.is_empty()).collect();
            notes.dedup();
            self.summarise(local, state, notes.join("; "));
            all_notes.extend(notes);
        }
        all_notes.dedup();
        let run = cutover.ok_or_else(|| Failure::permanent("it was cancelled"))?.reference(&Kind::MIGRATION);
        if state != ActionState::Successful {
            let reason = Some(&*status.reason).filter(|_| cutover.is_some_and(is_final));
            let is_a_failback = self.spec.action_type == "failback";
            let roles = if is_a_failback { ", whose source is the standby" } else { "" };
            let reason = reason.unwrap_or("it was deleted before it ended");
            return Err(Failure::permanent(format!("{run}{roles}: {reason}")));
        }
        let downtime = status.cutover.and_then(|cutover| cutover.downtime_seconds).unwrap_or_default();
        let account = format!(
            "every write of the active side has arrived, and the applications were down for {downtime:.1} s"
        );
        let findings = status.plan.iter().flat_map(|plan| &plan.findings);
        let kept: Vec<_> =
            findings.filter(|one| one.check == Check::Conflict).map(|one| &*one.object).collect();
        let kept = if kept.is_empty() {
            String::new()
        } else {
            format!("these were kept as they were: {}", kept.join(", "))
        };
        let parts = [&*account, &status.reason, &kept].into_iter().chain(all_notes);
        Ok(Vec::from_iter(parts.filter(|part| !part.is_empty())).join("; "))
    }
}

pub async fn resume(cluster: &Cluster, schedule: &ObjectRef) -> Result<()> {
    let resume = |schedule: &mut Object| {
        suspension::resume(schedule);
        Ok(())
    };
    cluster.modify(schedule, resume).await.map(drop).map_err(patiently)
}

pub fn as_a_cutover(mut spec: Object) -> Object {
    spec.set("/cutover", true);
    spec.remove("/startApplications");
    spec.remove("/briefStop");
    spec
}
