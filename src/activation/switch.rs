//! Turning a namespace's workloads on and off.

use futures::{StreamExt, stream};
use serde_json::json;

use super::mark::{ask, refused, tell};
use super::safeguard::in_starting_order;
use super::{AT_ONCE, Afterwards, OPERATOR_PATIENCE, Report, StartOptions, Workloads, is_migrated};
use crate::api::{Kind, Object, Record, keys};
use crate::cluster::Persist;
use crate::handover::{Epochs, Request, may_switch};
use crate::plan::application::Application;
use crate::plan::park::Switches;
use crate::plan::{ownership, select};
use crate::supervision::{Failure, Result};

impl Workloads<'_> {
    /// As [`Step::StartDestination`](crate::handover::Step), under the mark's `epoch`. An error means that
    /// nothing was started. One object's failure is only reported.
    pub async fn start_all(&self, starter: &Record, epoch: u64, options: &StartOptions<'_>) -> Result<()> {
        let (workloads, token) = (self.workloads().await?, &starter.author.uid);
        let seen = Epochs { own: epoch, ..Epochs::default() };
        let answer = ask(self.cluster, self.namespace, Request::Start, starter, seen).await?;
        answer.map_err(|refusal| refused(self.namespace, refusal))?;
        let (lost, ()) = tokio::try_join!(self.reserve_orphaned_volumes(), self.take_claims(options))?;
        self.create_held().await?;
        let [first, rest] =
            in_starting_order(workloads.iter().map(|(kind, all)| (*kind, all)).collect(), &lost);
        for (kinds, then_wanted) in [(first, &lost[..]), (rest, &[])] {
            for (kind, all) in kinds {
                self.name_retired(kind, all);
                let chosen = stream::iter(all.iter().filter(|workload| self.chooses(workload)));
                chosen.for_each_concurrent(AT_ONCE, |workload| self.start(kind, workload, token)).await;
            }
            self.create_again(then_wanted).await?;
        }
        for (kind, webhook) in self.webhooks().await? {
            match self.await_backends(&webhook).await {
                Ok(()) => self.start(&kind, &webhook, token).await,
                Err(failure) => (self.report)(Report::Failed(webhook.reference(&kind), failure)),
            }
            self.give_fields_back(&kind, [&webhook]).await;
        }
        let muted = self.mutable_copies().await?;
        for (kind, all) in &muted {
            stream::iter(all).for_each_concurrent(AT_ONCE, |one| self.start(kind, one, token)).await;
        }
        for (kind, all) in workloads.iter().chain(&muted) {
            self.give_fields_back(kind, all).await;
        }
        // A controller starts all that it serves, so it waits for the whole namespace.
        if !starter.is_partial && starter.selectors.is_empty() {
            self.resume_controllers(None).await?;
        }
        self.release_claims(Afterwards::Started).await
    }

    /// Returns once the claims are at rest. With `all`, also parks what no migration put there.
    pub async fn deactivate(&self, all: bool) -> Result<()> {
        let workloads = self.workloads().await?.into_iter();
        let listing: Vec<_> =
            workloads.flat_map(|(kind, all)| all.into_iter().map(|one| (kind.clone(), one))).collect();
        let chosen = listing.iter().map(|(_, one)| one).filter(|one| all || is_migrated(one));
        let application = Application::of(chosen, &listing, &self.registry);
        let stopping: Vec<_> =
            listing.iter().filter(|(_, one)| application.has(one) && !select::is_drovers(one)).collect();
        let is_running = |(kind, workload): &&(Kind, Object)| self.is_on(kind, workload);
        self.safeguard(&stopping.iter().copied().filter(is_running).collect::<Vec<_>>(), Persist::Yes)
            .await?;
        match tell(self.cluster, self.namespace, Request::Park).await {
            // Stopping is safe whatever the mark says.
            Err(failure) if !failure.is_transient() => self.warn(failure.to_string()),
            told => told?,
        }
        for (kind, webhook) in self.webhooks().await? {
            self.park(&kind, &webhook).await;
        }
        for (kind, all) in self.mutable_copies().await? {
            stream::iter(&all).for_each(|one| self.park(kind, one)).await;
        }
        let operated = self.in_turn(&stopping, &listing).await?;
        let (later, first): (Vec<_>, Vec<_>) =
            stopping.into_iter().partition(|(_, one)| operated.defers(one));
        for (kind, workload) in first {
            self.park(kind, workload).await;
            self.delete_named_pods(kind, workload).await?;
        }
        self.await_stop(&operated, OPERATOR_PATIENCE, drop).await?;
        self.delete_leftovers(&operated).await?;
        stream::iter(later).for_each(|(kind, workload)| self.park(kind, workload)).await;
        self.hold_bare_pods(all).await?;
        self.await_idle_claims(all).await?;
        self.release_claims(Afterwards::StillParked).await
    }

    /// Leaves what parking overwrote to its managers again, on those that have since been started.
    pub(super) async fn give_fields_back<'o>(
        &self,
        kind: &Kind,
        listed: impl IntoIterator<Item = &'o Object>,
    ) {
        let give_back = async |one: &Object| {
            let edit = |live: &mut Object| {
                ownership::give_back(live);
                Ok::<_, Failure>(())
            };
            let reference = one.reference(kind);
            if let Err(failure) = self.cluster.modify(&reference, edit).await {
                self.warn(format!(
                    "a server-side apply of {reference} may need --force-conflicts once: {failure}"
                ));
            }
        };
        let borrowers = listed.into_iter().filter(|one| one.annotation(keys::LENT_FIELDS).is_some());
        stream::iter(borrowers).for_each_concurrent(AT_ONCE, give_back).await;
    }

    pub(super) fn name_retired(&self, kind: &Kind, workloads: &[Object]) {
        for retired in
            workloads.iter().filter(|one| self.cutover.is_none() && one.annotation(keys::RETIRED).is_some())
        {
            self.warn(format!(
                "{} stays parked, since its source has lost it; to start it, remove its annotation {}",
                retired.reference(kind),
                keys::RETIRED
            ));
        }
    }

    async fn start(&self, kind: &Kind, workload: &Object, token: &str) {
        let is_a_timer = kind.is(&Kind::CRON_JOB) && self.can_start(kind, workload);
        if is_a_timer && let Err(failure) = self.carry_last_slot(workload).await {
            return (self.report)(Report::Failed(workload.reference(kind), failure));
        }
        let start = |switches: &Switches, object: &mut Object| {
            if !switches.are_on(object) {
                let [listed, live] = [workload, &*object].map(|one| one.annotation(keys::FENCING_TOKEN));
                may_switch(listed, live).map_err(Failure::permanent)?;
                object.set(&Object::annotation_pointer(keys::FENCING_TOKEN), listed.and(Some(token)));
            }
            switches.unpark(object);
            object.remove_annotation(keys::STOPPED_FOR);
            if switches.are_on(object) {
                object.annotate(keys::STARTED, "true");
            }
            Ok(())
        };
        if self.switch(kind, workload, start).await && is_a_timer {
            let name = workload.name();
            self.warn(format!(
                "CronJob {name} may at once fire the last slot that it does not know to have run"
            ));
        }
    }

    /// A CronJob that is resumed runs the latest slot since the one in its status, or since it was created.
    async fn carry_last_slot(&self, copy: &Object) -> Result<()> {
        let own = copy.text("/status/lastScheduleTime");
        let Some(slot) = copy.annotation(keys::LAST_SCHEDULED).filter(|slot| *slot > own) else {
            return Ok(());
        };
        let status = json!({"status": {"lastScheduleTime": slot}}).into();
        match self.cluster.patch_status(&copy.reference(&Kind::CRON_JOB), &status).await {
            Err(error) if error.is_forbidden() => {
                self.warn(format!("CronJob {} may run its slot of {slot} again: {error}", copy.name()))
            }
            patched => drop(patched?),
        }
        Ok(())
    }

    async fn park(&self, kind: &Kind, workload: &Object) {
        self.switch(kind, workload, |switches, object| {
            if !switches.can_stop() {
                switches.park(object);
            } else if switches.are_on(object) && !select::is_finished(kind, object) {
                switches.park(object);
                // Its operator may have started it since it was handed over.
                object.remove_annotation(keys::STOPPED_FOR);
                object.annotate(keys::STARTED, "true");
            }
            Ok(())
        })
        .await;
    }

    /// Returns whether that turned the workload on or off.
    async fn switch(
        &self,
        kind: &Kind,
        workload: &Object,
        edit: impl Fn(&Switches, &mut Object) -> Result<()>,
    ) -> bool {
        let (reference, mut is_turned) = (workload.reference(kind), false);
        let edit = |object: &mut Object| {
            let switches = Switches::of(kind, object, &self.registry).map_err(Failure::permanent)?;
            let was_on = switches.are_on(object);
            edit(&switches, object)?;
            is_turned = was_on != switches.are_on(object);
            Ok(())
        };
        match self.cluster.modify(&reference, edit).await {
            Ok(_) if is_turned => (self.report)(Report::Changed(reference)),
            Ok(_) => {}
            Err(failure) => {
                (self.report)(Report::Failed(reference, failure));
                return false;
            }
        }
        is_turned
    }
}
