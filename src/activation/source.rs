//! Stopping the source of a cutover, and bringing it back.
//!
//! Each object is marked in the write that stops it, so the marks say exactly what to undo.

use futures::future::try_join_all;
use futures::{StreamExt, TryFutureExt, stream};

use super::{AT_ONCE, JOB, Workloads};
use crate::api::{Kind, Object, ObjectRef, keys};
use crate::cluster::{Dependents, Persist, Query};
use crate::plan::application::Application;
use crate::plan::park::Switches;
use crate::plan::{hold, select};
use crate::supervision::{Failure, Result, try_each};

impl Workloads<'_> {
    /// Everything that can be parked, and everything in between that and its pods, and the pods.
    /// Those that would wake others come first.
    pub async fn list_all(&self) -> Result<Vec<(Kind, Object)>> {
        let pod = Kind::POD;
        let list = async |kind: &Kind| {
            let with_kind = |object| Some((kind.clone(), object));
            self.cluster.list_as_if_served(&Query::within(kind, self.namespace), with_kind).await
        };
        // Once its backend has stopped, a webhook would refuse the very writes that start it again.
        let mut all = self.served_webhooks().await?;
        all.extend(try_join_all(self.switchable_kinds().into_iter().chain([&pod]).map(list)).await?.concat());
        Ok(all)
    }

    /// Those of the listing that must be parked to stop the application.
    pub fn running<'c>(
        &self,
        listing: &'c [(Kind, Object)],
        application: &Application,
    ) -> Vec<&'c (Kind, Object)> {
        let is_running = |(kind, object): &&(Kind, Object)| {
            // Suspending a CronJob does not stop the Jobs that it has begun.
            let is_its_own = if kind.id() == JOB {
                !select::is_wrapped(object)
            } else {
                !select::is_replica(kind, object)
            };
            let is_on = if kind.is(&Kind::POD) {
                !object.is_terminating() && object.owners().is_empty()
            } else {
                self.is_on(kind, object)
            };
            application.has(object) && is_its_own && is_on && !select::is_finished(kind, object)
        };
        listing.iter().filter(is_running).collect()
    }

    /// Their claims must have been [safeguarded](Self::safeguard). Does not wait for their pods.
    pub async fn stop(&self, running: &[&(Kind, Object)]) -> Result<()> {
        for one_kind in running.chunk_by(|one, other| one.0 == other.0) {
            let stop = async |(kind, object): &(Kind, Object)| {
                let stopped = self.stop_one(kind, object).await;
                stopped.map_err(|failure| failure.about(object.reference(kind)))
            };
            try_each(one_kind.iter().copied(), AT_ONCE, stop).await?;
        }
        Ok(())
    }

    /// Finds out whether the server would take the parking, and as it was meant.
    pub async fn dry_run_stop(&self, kind: &Kind, workload: &Object) -> Result<()> {
        let mut parked = workload.clone();
        let switches = self.park_for_cutover(kind, &mut parked)?;
        // For a built-in kind, a change since the listing cannot alter the answer.
        if !kind.group.contains('.') {
            parked.remove("/metadata/resourceVersion");
        }
        let tried = match self.cluster.replace(kind, &parked, Persist::DryRun).await {
            Err(error) if error.is_conflict() => return Ok(()),
            tried => tried?,
        };
        if switches.are_on(&tried) || !switches.are_guarded(&tried) {
            return Err(Failure::permanent(
                "the source's admission undoes its parking, or the Retain that protects its claims",
            ));
        }
        Ok(())
    }

    /// Starts what this cutover stopped. Each object gets its turn, whatever becomes of the others.
    pub async fn roll_back(&self) -> Result<()> {
        let (lost, mut outcomes) = (self.reserve_orphaned_volumes().await?, Vec::new());
        for (kind, all) in self.workloads().await?.iter().rev() {
            let stopped = stream::iter(all.iter().filter(|workload| self.chooses(workload)));
            let restarts = stopped.map(|workload| self.restart(workload.reference(kind)));
            outcomes.extend(restarts.buffered(AT_ONCE).collect::<Vec<_>>().await);
        }
        outcomes.push(self.create_again(&lost).await);
        let holders = self.cluster.list(&self.holders(keys::HELD_POD)).await?;
        for holder in holders.iter().filter(|holder| self.chooses(holder)) {
            outcomes.push(self.restart_pod(holder).await);
        }
        for (kind, webhook) in self.webhooks().await? {
            // Restore the webhook even if its backend is late, or requests would go unchecked.
            let _ = self.await_backends(&webhook).await;
            outcomes.push(self.restart(webhook.reference(&kind)).await);
        }
        outcomes.into_iter().collect()
    }

    /// The first that this cutover stopped, and that somebody has started again.
    pub async fn first_revived(&self) -> Result<Option<ObjectRef>> {
        let revived = |(kind, all): (_, Vec<Object>)| {
            Some(all.iter().find(|one| self.chooses(one) && self.is_on(kind, one))?.reference(kind))
        };
        Ok(self.workloads().await?.into_iter().find_map(revived))
    }

    /// On the destination: keeps this cutover from starting what the source has lost since it began.
    pub async fn disown_unless(&self, is_wanted: impl Fn(&Kind, &Object) -> bool) -> Result<()> {
        let (holder, holders) = (Kind::CONFIG_MAP, Query::within(&Kind::CONFIG_MAP, self.namespace));
        let is_chosen = |object| Some(object).filter(|object| self.chooses(object));
        let (mut all, held) =
            tokio::try_join!(self.workloads(), self.cluster.list_as(&holders, is_chosen).err_into())?;
        all.push((&holder, held));
        for (kind, objects) in all {
            for lost in objects.iter().filter(|object| self.chooses(object) && !is_wanted(kind, object)) {
                self.cluster.annotate(&lost.reference(kind), keys::CUTOVER, None).await?;
            }
        }
        Ok(())
    }

    async fn stop_one(&self, kind: &Kind, object: &Object) -> Result<()> {
        if kind.is(&Kind::POD) {
            return self.hold_pod(object).await;
        }
        let switches = Switches::of(kind, object, &self.registry).map_err(Failure::permanent)?;
        if !switches.are_guarded(object) {
            self.dry_run_stop(kind, object).await?;
        }
        self.cluster
            .modify(&object.reference(kind), |live| self.park_for_cutover(kind, live).map(drop))
            .await?;
        self.delete_named_pods(kind, object).await
    }

    fn park_for_cutover(&self, kind: &Kind, object: &mut Object) -> Result<Switches> {
        let switches = Switches::of(kind, object, &self.registry).map_err(Failure::permanent)?;
        switches.park(object);
        object.annotate(keys::CUTOVER, self.cutover.unwrap_or_default());
        Ok(switches)
    }

    async fn restart(&self, workload: ObjectRef) -> Result<()> {
        let restart = |object: &mut Object| {
            let switches =
                Switches::of(&workload.kind, object, &self.registry).map_err(Failure::permanent)?;
            switches.unpark(object);
            object.remove_annotation(keys::CUTOVER);
            if object.annotation(keys::MIGRATED).is_none() {
                switches.forget(object);
            }
            Ok(())
        };
        self.cluster.modify(&workload, restart).await.map(drop)
    }

    async fn restart_pod(&self, holder: &Object) -> Result<()> {
        if hold::peek(holder).is_some_and(|held| hold::kind_of(&held) == Kind::POD.id()) {
            Self { cutover: None, ..self.clone() }.create_from(holder).await?;
        }
        Ok(self.cluster.delete(&Kind::CONFIG_MAP, holder, Dependents::Keep).await?)
    }
}
