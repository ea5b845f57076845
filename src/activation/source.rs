//! Stopping a source, and bringing it back.
//!
//! Each object is marked in the write that stops it, so the marks say exactly what to undo.

use std::collections::HashSet;

use futures::future::{join_all, try_join_all};
use futures::{StreamExt, TryFutureExt, stream};

use super::mark::ask;
use super::safeguard::in_starting_order;
use super::{AT_ONCE, Workloads, is_its_own};
use crate::api::{Kind, Mark, Object, ObjectRef, Record, keys, names};
use crate::cluster::{Dependents, Persist, Query};
use crate::handover::{Epochs, Request, may_switch, rollback_leaves_a_token};
use crate::plan::application::{self, Application};
use crate::plan::park::Switches;
use crate::plan::{hold, select};
use crate::supervision::{Failure, Result, try_each};

impl Workloads<'_> {
    /// Everything that can be parked, and everything in between that and its pods, and the pods.
    /// Those that would wake others come first. Drover itself is left out.
    pub async fn list_all(&self) -> Result<Vec<(Kind, Object)>> {
        Ok(self.list_all_but_drover().await?.0)
    }

    /// Also gives the UIDs of what it has left out.
    pub async fn list_all_but_drover(&self) -> Result<(Vec<(Kind, Object)>, HashSet<String>)> {
        let pod = Kind::POD;
        let list = async |kind: &Kind| {
            let with_kind = |object| Some((kind.clone(), object));
            self.cluster.list_as_if_served(&Query::within(kind, self.namespace), with_kind).await
        };
        // Once its backend has stopped, a webhook would refuse the very writes that start it again.
        let mut all = self.served_webhooks().await?;
        all.extend(try_join_all(self.switchable_kinds().into_iter().chain([&pod]).map(list)).await?.concat());
        let drovers =
            application::leave_out_drover(&mut all, self.cluster.own_pod(self.namespace).as_deref());
        Ok((all, drovers))
    }

    /// The same and the claims, for credentials that may be a tenant's. It lacks the custom kinds that they may not list.
    pub async fn list_with_claims(&self) -> Result<Vec<(Kind, Object)>> {
        let (pod, claim) = (Kind::POD, Kind::CLAIM);
        let list = async |kind: &Kind| {
            let with_kind = |object| Some((kind.clone(), object));
            match self.cluster.list_as_if_served(&Query::within(kind, self.namespace), with_kind).await {
                Err(error) if error.is_forbidden() && kind.group.contains('.') => Ok(Vec::new()),
                found => found,
            }
        };
        let kinds = self.switchable_kinds().into_iter().chain([&pod, &claim]);
        let mut all = try_join_all(kinds.map(list)).await?.concat();
        application::leave_out_drover(&mut all, self.cluster.own_pod(self.namespace).as_deref());
        Ok(all)
    }

    /// Those of the listing that must be parked to stop the application.
    pub fn running<'c>(
        &self,
        listing: &'c [(Kind, Object)],
        application: &Application,
    ) -> Vec<&'c (Kind, Object)> {
        listing.iter().filter(|(kind, object)| application.has(object) && self.runs(kind, object)).collect()
    }

    /// The same, and those that are parked and must stay so.
    pub fn stoppable<'c>(
        &self,
        listing: &'c [(Kind, Object)],
        application: &Application,
    ) -> Vec<&'c (Kind, Object)> {
        let is_one = |(kind, object): &&(Kind, Object)| {
            application.has(object) && (self.runs(kind, object) || self.can_start(kind, object))
        };
        listing.iter().filter(is_one).collect()
    }

    /// Those that are not the application's, and would give a pod one of its claims.
    pub fn outside_writers<'c>(
        &self,
        listing: &'c [(Kind, Object)],
        application: &'c Application,
    ) -> impl Iterator<Item = (&'c Kind, &'c Object, &'c str)> {
        let is_outside = |(kind, object): &&(Kind, Object)| {
            !kind.is(&Kind::POD) && !application.has(object) && self.runs(kind, object)
        };
        let outside = listing.iter().filter(is_outside);
        outside.filter_map(|(kind, object)| Some((kind, object, application.claim_written_by(object)?)))
    }

    /// The first workload or pod that keeps the application from being stopped.
    pub fn first_writer<'c>(
        &self,
        listing: &'c [(Kind, Object)],
        application: &Application,
    ) -> Option<&'c (Kind, Object)> {
        let is_one = |(kind, object): &&(Kind, Object)| match kind.is(&Kind::POD) {
            true => application.runs_in(object),
            false => application.has(object) && self.runs(kind, object),
        };
        listing.iter().find(is_one)
    }

    /// Whether it is on, and only parking it would turn it off.
    pub fn runs(&self, kind: &Kind, object: &Object) -> bool {
        let is_on = if kind.is(&Kind::POD) {
            !object.is_terminating() && object.owners().is_empty()
        } else {
            self.is_on(kind, object)
        };
        is_its_own(kind, object) && is_on && !select::is_finished(kind, object)
    }

    /// Parks those that run, and gives each the fencing `token`. Their claims must have been
    /// [safeguarded](Self::safeguard). Does not wait for their pods.
    pub async fn stop(&self, stoppable: &[&(Kind, Object)], token: &str) -> Result<()> {
        for one_kind in stoppable.chunk_by(|one, other| one.0 == other.0) {
            let stop = async |(kind, object): &(Kind, Object)| {
                let stopped = self.stop_one(kind, object, token).await;
                stopped.map_err(|failure| failure.about(object.reference(kind)))
            };
            try_each(one_kind.iter().copied(), AT_ONCE, stop).await?;
        }
        Ok(())
    }

    /// Gives each the fencing `token`, and fails if one has been started since it was listed.
    pub async fn keep_parked(&self, parked: &[&(Kind, Object)], token: &str) -> Result<()> {
        let keep = async |(kind, listed): &(Kind, Object)| {
            let reference = listed.reference(kind);
            let keep = |live: &mut Object| {
                if self.is_on(kind, live) {
                    return Err(Failure::permanent(format!(
                        "{reference} was started on the other side meanwhile"
                    )));
                }
                live.annotate(keys::FENCING_TOKEN, token);
                live.annotate(keys::STOPPED_FOR, self.cutover.unwrap_or(token));
                Ok(())
            };
            self.cluster.modify(&reference, keep).await.map(drop)
        };
        try_each(parked.iter().copied(), AT_ONCE, keep).await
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

    /// Starts what this cutover stopped, and says whether the mark let it. Each object gets its turn,
    /// whatever becomes of the others: a kind may be unreadable until its operator runs again.
    pub async fn roll_back(&self, run: &Record) -> Result<bool> {
        let kinds = self.switchable_kinds();
        let listings = join_all(kinds.iter().map(|kind| self.list(kind))).await;
        let Ok(mark) = ask(self.cluster, self.namespace, Request::Restart, run, Epochs::default()).await?
        else {
            return Ok(false);
        };
        let (lost, mut outcomes) = (self.reserve_orphaned_volumes().await?, Vec::new());
        let [first, rest] = in_starting_order(kinds.into_iter().zip(listings).collect(), &lost);
        for (kinds, then_wanted) in [(first, &lost[..]), (rest, &[])] {
            for (kind, listing) in kinds {
                let all =
                    listing.inspect_err(|failure| outcomes.push(Err(failure.clone()))).unwrap_or_default();
                let is_its_doing =
                    |one: &&Object| self.chooses(one) || one.annotation(keys::STOPPED_FOR) == self.cutover;
                let restarts =
                    stream::iter(all.iter().filter(is_its_doing)).map(|one| self.restart(kind, one, &mark));
                outcomes.extend(restarts.buffered(AT_ONCE).collect::<Vec<_>>().await);
                self.give_fields_back(kind, &all).await;
            }
            outcomes.push(self.create_again(then_wanted).await);
        }
        let holders = self.cluster.list(&self.holders(keys::HELD_POD)).await?;
        for holder in holders.iter().filter(|holder| self.chooses(holder)) {
            outcomes.push(self.restart_pod(holder).await);
        }
        for (kind, webhook) in self.webhooks().await? {
            // Restore the webhook even if its backend is late, or requests would go unchecked.
            let _ = self.await_backends(&webhook).await;
            outcomes.push(self.restart(&kind, &webhook, &mark).await);
            self.give_fields_back(&kind, [&webhook]).await;
        }
        outcomes.push(self.resume_controllers(self.cutover).await);
        outcomes.into_iter().collect::<Result<()>>().map(|()| true)
    }

    /// Keeps what this cutover stopped from being started late. Gives the first that runs again, if any does.
    pub async fn keep_stopped(&self, token: &str) -> Result<Option<ObjectRef>> {
        let mut stopped = self.list_all().await?;
        stopped.retain(|(kind, one)| self.chooses(one) && is_its_own(kind, one));
        match stopped.iter().find(|(kind, one)| self.is_on(kind, one)) {
            Some((kind, revived)) => Ok(Some(revived.reference(kind))),
            None => self.keep_parked(&Vec::from_iter(&stopped), token).await.map(|()| None),
        }
    }

    /// On the destination: keeps this cutover from starting what the source has lost since it began.
    pub async fn disown_unless(&self, is_wanted: impl Fn(&Kind, &Object) -> bool) -> Result<()> {
        let list = async |selector| self.cluster.list(&self.holders(selector)).await;
        let (mut all, held) =
            tokio::try_join!(self.workloads(), try_join_all(hold::SELECTORS.map(list)).err_into())?;
        let holder = Kind::CONFIG_MAP;
        all.push((&holder, held.concat()));
        for (kind, objects) in all {
            for lost in objects.iter().filter(|object| self.chooses(object) && !is_wanted(kind, object)) {
                self.cluster.annotate(&lost.reference(kind), keys::CUTOVER, None).await?;
            }
        }
        Ok(())
    }

    async fn stop_one(&self, kind: &Kind, listed: &Object, token: &str) -> Result<()> {
        if kind.is(&Kind::POD) {
            return self.hold_pod(listed).await;
        }
        let switches = Switches::of(kind, listed, &self.registry).map_err(Failure::permanent)?;
        if switches.are_on(listed) && !switches.are_guarded(listed) {
            self.dry_run_stop(kind, listed).await?;
        }
        let stop = |live: &mut Object| {
            if live.annotation(keys::FENCING_TOKEN) != Some(token) {
                may_switch(listed.annotation(keys::FENCING_TOKEN), live.annotation(keys::FENCING_TOKEN))
                    .map_err(Failure::transient)?;
            }
            if self.is_on(kind, live) {
                self.park_for_cutover(kind, live)?;
            }
            live.annotate(keys::FENCING_TOKEN, token);
            live.annotate(keys::STOPPED_FOR, self.cutover.unwrap_or(token));
            Ok::<_, Failure>(())
        };
        self.cluster.modify(&listed.reference(kind), stop).await?;
        self.delete_named_pods(kind, listed).await
    }

    fn park_for_cutover(&self, kind: &Kind, object: &mut Object) -> Result<Switches> {
        let switches = Switches::of(kind, object, &self.registry).map_err(Failure::permanent)?;
        switches.park(object);
        object.annotate(keys::CUTOVER, self.cutover.unwrap_or_default());
        Ok(switches)
    }

    async fn restart(&self, kind: &Kind, listed: &Object, mark: &Mark) -> Result<()> {
        let restart = |object: &mut Object| {
            if object.annotation(keys::STOPPED_FOR) == self.cutover {
                object.remove_annotation(keys::STOPPED_FOR);
            }
            if !self.chooses(object) {
                return Ok(());
            }
            may_switch(listed.annotation(keys::FENCING_TOKEN), object.annotation(keys::FENCING_TOKEN))
                .map_err(Failure::transient)?;
            let switches = Switches::of(kind, object, &self.registry).map_err(Failure::permanent)?;
            switches.unpark(object);
            object.remove_annotation(keys::CUTOVER);
            let token = listed.annotation(keys::FENCING_TOKEN).filter(|_| rollback_leaves_a_token(mark));
            object.set(
                &Object::annotation_pointer(keys::FENCING_TOKEN),
                token.map(|token| names::digest(&[token])),
            );
            if object.annotation(keys::MIGRATED).is_none() {
                switches.forget(object);
            }
            Ok(())
        };
        self.cluster.modify(&listed.reference(kind), restart).await.map(drop)
    }

    async fn restart_pod(&self, holder: &Object) -> Result<()> {
        if hold::peek(holder).is_some_and(|held| hold::kind_of(&held) == Kind::POD.id()) {
            Self { cutover: None, ..self.clone() }.create_from(holder).await?;
        }
        Ok(self.cluster.delete(&Kind::CONFIG_MAP, holder, Dependents::Keep).await?)
    }
}
