//! The cutover that a planned failover or failback is made of. It is an ordinary Migration.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Instant;

use futures::StreamExt;
use serde_json::json;

use super::{Errand, patiently};
use crate::api::{
    ActionStage, ActionState, CutoverPhase, Kind, MigrationStatus, Object, ObjectRef, State, keys, names,
};
use crate::cluster::{Cluster, Dependents, Query};
use crate::migration::{has_switched, is_final};
use crate::standby::history;
use crate::standby::schedule::run_of;
use crate::supervision::Failure;

/// The cluster that is to be stopped, and its schedule.
pub struct ActiveEnd<'a> {
    pub cluster: &'a Cluster,
    pub schedule: &'a Object,
    /// The stages in which it is stopped, and the other is started.
    pub stages: [ActionStage; 2],
}

impl Errand {
    /// Returns once none of its own runs is at work.
    pub(super) async fn suspend(&self, end: &ActiveEnd<'_>) -> Result<(), Failure> {
        self.enter(ActionStage::Initial, "suspending the schedule, and waiting for its run").await?;
        let suspend = |schedule: &mut Object| {
            if schedule.at("/spec/suspend") != true {
                schedule.set("/spec/suspend", true);
                schedule.annotate(keys::SUSPENDED_BY_FAILOVER, "true");
            }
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
        self.give_way().await
    }

    /// One that was kept waiting must not act on what has since been decided otherwise.
    async fn give_way(&self) -> Result<(), Failure> {
        let is_later = |other: &&Object| {
            other.created() > self.action.created()
                && other.text("/status/status") == "Successful"
                && reference_of(other) == reference_of(&self.action)
        };
        let all = self.here().list(&Query::within(&Kind::ACTION, self.namespace())).await?;
        all.iter().find(is_later).map_or(Ok(()), |later| {
            Err(Failure::permanent(format!("Action {} has taken its place", later.name())))
        })
    }

    /// Takes what came of the steps up to a cutover's point of no return.
    pub(super) async fn resume_unless_switched(
        &self,
        end: &ActiveEnd<'_>,
        outcome: Result<Option<Object>, Failure>,
    ) -> Result<Option<Object>, Failure> {
        if outcome
            .as_ref()
            .map_or_else(|failure| !failure.is_transient(), |run| !run.as_ref().is_some_and(has_switched))
        {
            resume(end.cluster, &end.schedule.reference(&Kind::SCHEDULE)).await?;
        }
        outcome
    }

    pub(super) async fn see_out(
        &self,
        end: &ActiveEnd<'_>,
        run: Option<Object>,
    ) -> Result<Option<Object>, Failure> {
        let Some(run) = run else { return Ok(None) };
        Ok(self.follow(end, &run.reference(&Kind::MIGRATION), is_final).await?.or(Some(run)))
    }

    /// Gives the Migration once it has ended or switched. `None` if this Action was deleted before it began.
    pub(super) async fn run(&self, end: &ActiveEnd<'_>, spec: &Object) -> Result<Option<Object>, Failure> {
        let (schedule, action) = (end.schedule, &self.action);
        let name = format!(
            "{}-lastmile-{}-{:.7}",
            names::shortened(schedule.name(), 220),
            action.text("/spec/actionType"),
            action.uid()
        );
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
        end: &ActiveEnd<'_>,
        run: &ObjectRef,
        is_enough: fn(&Object) -> bool,
    ) -> Result<Option<Object>, Failure> {
        let (mut changes, mut updates) = (pin!(end.cluster.follow(run)), self.updates.clone());
        let (mut last, mut is_cancelled, began) = (None, false, Instant::now());
        loop {
            let seen = tokio::select! {
                seen = changes.next() => seen.flatten(),
                // A watch says nothing of a cluster that has gone.
                () = tokio::time::sleep(self.shared.config().timeouts.request) => end.cluster.get(run).await.map_err(patiently)?,
                true = async { updates.wait_for(|_| false).await.is_err() }, if !is_cancelled && last.is_some() => {
                    let patch = json!({"metadata": {"annotations": {keys::CANCEL: "its Action was deleted"}}});
                    is_cancelled = true;
                    Some(end.cluster.patch(run, &patch).await.map_err(patiently)?)
                }
            };
            let Some(seen) = seen else { return Ok(last) };
            if is_enough(&seen) {
                return Ok(Some(seen));
            }
            // Left there, it would stop the application whenever a daemon came back.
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
                _ if seen.at("/spec/cutover") == true => end.stages[0],
                _ => ActionStage::Initial,
            };
            self.enter(stage, format!("following {run}; {reason}").trim_end_matches("; ")).await?;
            last = Some(seen);
        }
    }

    /// Sums up a cutover of these namespaces, by this cluster's names and by the run's.
    pub(super) fn account_for(
        &self,
        cutover: Option<&Object>,
        namespaces: &BTreeSet<(String, String)>,
    ) -> Result<String, Failure> {
        let status: MigrationStatus = cutover.and_then(|run| run.parse("status").ok()).unwrap_or_default();
        let state = match (
            status.status,
            cutover.is_some_and(has_switched),
            status.cutover.as_ref().map(|cutover| cutover.phase),
        ) {
            (State::Successful | State::PartialSuccess, true, _) => ActionState::Successful,
            (_, _, Some(CutoverPhase::RolledBack)) => ActionState::RollbackSuccessful,
            _ => ActionState::Failed,
        };
        let mut all_notes = Vec::new();
        for (here, in_run) in namespaces {
            let volumes = status
                .volumes
                .iter()
                .flatten()
                .filter(|volume| volume.namespace == *in_run && volume.status == State::Successful);
            let mut notes: Vec<_> =
                volumes.filter_map(|volume| Some(volume.reason.split_once("; ")?.1)).collect();
            notes.dedup();
            self.summarise(here, state, notes.join("; "));
            all_notes.extend(notes);
        }
        all_notes.dedup();
        let run = cutover
            .map(|run| run.reference(&Kind::MIGRATION))
            .ok_or_else(|| Failure::permanent("it was cancelled"))?;
        if state != ActionState::Successful {
            let reason = Some(&*status.reason).filter(|_| cutover.is_some_and(is_final));
            let is_a_failback = self.action.text("/spec/actionType") == "failback";
            let roles = if is_a_failback { ", whose source is the standby" } else { "" };
            return Err(Failure::permanent(format!(
                "{run}{roles}: {}",
                reason.unwrap_or("it was deleted before it ended")
            )));
        }
        let downtime = status.cutover.and_then(|cutover| cutover.downtime_seconds).unwrap_or_default();
        let account = format!(
            "every write of the active side has arrived, and the applications were down for {downtime:.1} s"
        );
        Ok([&*account, &status.reason]
            .into_iter()
            .chain(all_notes)
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("; "))
    }
}

/// Undoes [`Errand::suspend`], and `autoSuspend`.
pub async fn resume(cluster: &Cluster, schedule: &ObjectRef) -> Result<(), Failure> {
    let resume = |schedule: &mut Object| {
        if schedule.annotation(keys::SUSPENDED_BY_FAILOVER).is_some() {
            schedule.set("/spec/suspend", false);
            schedule.remove_annotation(keys::SUSPENDED_BY_FAILOVER);
        }
        Ok(())
    };
    cluster.modify(schedule, resume).await.map(drop).map_err(patiently)
}

fn reference_of(action: &Object) -> &str {
    let kind = action.text("/spec/actionType");
    action.text(&format!("/spec/actionParameter/{kind}Parameter/migrationScheduleReference"))
}

pub fn as_a_cutover(mut spec: Object) -> Object {
    spec.set("/cutover", true);
    spec.remove("/startApplications");
    spec.remove("/briefStop");
    spec
}
