//! Keeping claims through a stop, whatever their controllers make of it. See [`safeguard`] for how.

use std::time::Duration;

use futures::TryFutureExt;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{AT_ONCE, Afterwards, Workloads};
use crate::api::{Kind, Object, ObjectRef, RECLAIM_POLICY, keys};
use crate::apply::movers;
use crate::cluster::{ClusterError, Persist, Query};
use crate::plan::{pods, safeguard};
use crate::supervision::{Failure, Result, try_each};

/// For controllers to finish what a stop or a start has set off.
const PATIENCE: Duration = Duration::from_secs(30);

impl Workloads<'_> {
    /// Protects the claims of `stopping` from deletion, before any is parked. Returns those claims.
    pub async fn safeguard(&self, stopping: &[&(Kind, Object)], persist: Persist) -> Result<Vec<Object>> {
        let is_at_stake = |claim| Some(claim).filter(|claim| safeguard::is_at_stake(claim, stopping));
        let claims = self.cluster.list_as(&Query::within(&Kind::CLAIM, self.namespace), is_at_stake).await?;
        if claims.is_empty() {
            return Ok(claims);
        }
        // Kubernetes' own controllers spare the claims of what Drover parks, so there it is only a precaution.
        let is_vital = stopping.iter().any(|(kind, object)| safeguard::is_operated(kind, object));
        let namespace = self.cluster.get_if_allowed(&Kind::NAMESPACE.named(self.namespace)).await?;
        let protect = async |claim: &Object| {
            let cause = match self.protect(claim, namespace.as_ref(), persist).await {
                Ok(None) => return Ok(()),
                Ok(Some(cause)) => Failure::permanent(cause),
                Err(error) if error.is_verdict() => Failure::from(error),
                Err(error) => return Err(error.into()),
            };
            let refusal = format!(
                "an operator might delete claim {} once its application was parked, and the claim cannot be made safe: {cause}; \
                 allow updates of the claim, and of its volume's reclaim policy",
                claim.name()
            );
            if is_vital { Err(Failure::permanent(refusal).caused_by(cause.cause())) } else { Ok(()) }
        };
        try_each(&claims, AT_ONCE, protect).await?;
        Ok(claims)
    }

    /// Gives what stands in the way, if the server raises no objection and yet it does not hold.
    async fn protect(
        &self,
        claim: &Object,
        namespace: Option<&Object>,
        persist: Persist,
    ) -> Result<Option<&'static str>, ClusterError> {
        let Some(namespace) = namespace else { return Ok(Some("its Namespace cannot be read")) };
        let anchor = async {
            let edit = |live: &mut Object| safeguard::anchor(live, namespace);
            let reference = claim.reference(&Kind::CLAIM);
            if persist == Persist::Yes {
                return self.edit(claim, edit).await;
            }
            let mut anchored = claim.clone();
            edit(&mut anchored);
            let owners = json!({"metadata": {"ownerReferences": anchored.owners()}});
            self.cluster.patch_as(&reference, &owners, persist).await.map(Some)
        };
        let retain = async {
            let reference = Kind::VOLUME.named(claim.text("/spec/volumeName"));
            let volume = self.cluster.get(&reference).await?;
            let Some(volume) = volume.filter(|volume| volume.text("/spec/claimRef/uid") == claim.uid())
            else {
                return Ok(None);
            };
            self.cluster
                .patch_as(&reference, &safeguard::retention(&volume, claim, namespace), persist)
                .await
                .map(Some)
        };
        // Either protection helps alone, so one's failure does not stop the other.
        let (claim, volume) = tokio::join!(anchor, retain);
        let holds = claim?.is_none_or(|claim| safeguard::is_anchored(&claim))
            && volume?.is_none_or(|volume| volume.text(RECLAIM_POLICY) == "Retain");
        Ok((!holds).then_some("admission undoes the change"))
    }

    /// Comes before a start. Reserves each volume whose claim has been deleted for the next claim of
    /// that name, and gives those claims. They are to be created once their operator wants them again.
    pub(super) async fn reserve_orphaned_volumes(&self) -> Result<Vec<Object>> {
        let mut lost = Vec::new();
        for volume in self.safeguarded_volumes().await? {
            let Some(saved) = safeguard::saved_claim(&volume, self.namespace) else { continue };
            let mut live = self.cluster.get(&saved.reference(&Kind::CLAIM)).await?;
            if let Some(claim) = live.take_if(|claim| claim.is_terminating()) {
                self.see_off(&claim).await?;
            }
            let is_its_own = |claim: &Object| claim.uid() == volume.text("/spec/claimRef/uid");
            match live {
                Some(claim) if is_its_own(&claim) => {}
                // Its release says so.
                Some(claim) if !["", volume.name()].contains(&claim.text("/spec/volumeName")) => {}
                _ => {
                    let unbound = json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}});
                    let reference = volume.reference(&Kind::VOLUME);
                    self.cluster.patch(&reference, &unbound).await?;
                    // Until the binder has seen that, it would provision an empty volume for the claim.
                    let is_seen = |now: Option<&Object>| {
                        now.is_none_or(|now| {
                            now.text("/status/phase") == "Available"
                                || !now.at("/spec/claimRef/uid").is_null()
                        })
                    };
                    self.cluster.wait_until(&reference, PATIENCE, is_seen).await?;
                    lost.push(saved);
                }
            }
        }
        Ok(lost)
    }

    /// Follows the start. An operator that is still acting on the stop would delete them again, and that
    /// would use up their volumes' reservations.
    pub(super) async fn create_again(&self, lost: &[Object]) -> Result<()> {
        if lost.is_empty() {
            return Ok(());
        }
        let are_wanted =
            |all: &[Object]| lost.iter().all(|claim| all.iter().any(|one| one.name() == claim.name()));
        let (claims, workloads) = (Query::within(&Kind::CLAIM, self.namespace), self.workloads().await?);
        tokio::select! {
            found = self.cluster.wait_until_all(&claims, PATIENCE, are_wanted) => drop(found?),
            seen = self.await_operators(&workloads) => drop(seen?),
        }
        for claim in lost {
            self.cluster.create_if_absent(&Kind::CLAIM, claim).await?;
            self.warn(format!(
                "claim {} was deleted while it was parked, and has been made again on its own volume",
                claim.name()
            ));
        }
        Ok(())
    }

    /// Undoes [`Self::safeguard`], for each claim that is out of danger. The next start sees to the rest.
    pub async fn release_claims(&self, afterwards: Afterwards) -> Result<()> {
        let claims = Query::within(&Kind::CLAIM, self.namespace);
        let (volumes, mut all) =
            tokio::try_join!(self.safeguarded_volumes(), self.cluster.list(&claims).err_into())?;
        let volume_of =
            |claim: &Object| volumes.iter().find(|volume| volume.name() == claim.text("/spec/volumeName"));
        for volume in &volumes {
            let saved = safeguard::saved_claim(volume, self.namespace).unwrap_or_default();
            let is_replaced = |claim: &Object| {
                claim.name() == saved.name() && !["", volume.name()].contains(&claim.text("/spec/volumeName"))
            };
            if all.iter().any(is_replaced) {
                let (claim, volume) = (saved.name(), volume.name());
                self.warn(format!(
                    "claim {claim} was replaced while it was parked; what it held is kept in volume {volume}"
                ));
            }
        }
        let is_safeguarded = |claim: &Object| safeguard::is_anchored(claim) || volume_of(claim).is_some();
        all.retain(is_safeguarded);
        if all.is_empty() || !self.await_calm(&all, afterwards).await? {
            return Ok(());
        }
        let is_safe =
            |claim: &Object| claim.text("/status/phase") == "Bound" && !safeguard::is_owned_by_a_pod(claim);
        let are_safe = |all: &[Object]| all.iter().filter(|claim| is_safeguarded(claim)).all(is_safe);
        let release = async |claim: Object| {
            if claim.is_terminating() {
                self.warn(format!(
                    "claim {} has been deleted, and its volume is kept; `drover deactivate --all` and then `drover activate` make it again",
                    claim.name()
                ));
            }
            let unanchor = |live: &mut Object| {
                if is_safe(live) {
                    safeguard::unanchor(live);
                }
            };
            let live =
                self.edit(&claim, unanchor).await?.filter(|live| is_safe(live) && !live.is_terminating());
            match live.as_ref().and_then(volume_of) {
                Some(volume) => self
                    .cluster
                    .patch(&volume.reference(&Kind::VOLUME), &safeguard::release(volume))
                    .await
                    .map(drop),
                None => Ok(()),
            }
        };
        let mut all = self.cluster.wait_until_all(&claims, PATIENCE, are_safe).await?;
        all.retain(is_safeguarded);
        match try_each(all, AT_ONCE, release).await {
            Err(error) if error.is_verdict() => {
                self.warn(format!("a claim's volume is left as Retain: {error}"));
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    }

    /// Says whether every controller is done with the stop.
    async fn await_calm(&self, claims: &[Object], afterwards: Afterwards) -> Result<bool> {
        let workloads = self.workloads().await?;
        let operated = || {
            workloads
                .iter()
                .flat_map(|(kind, all)| all.iter().filter(|one| safeguard::is_operated(kind, one)))
        };
        // An operator may act on a stop at any time, for as long as that lasts.
        if operated().any(|one| one.annotation(keys::PARKED).is_some()) {
            return Ok(false);
        }
        let awaits_operator = afterwards == Afterwards::Started && operated().next().is_some();
        let is_calm = |pods: &[Object]| {
            let mut users =
                pods.iter().filter(|pod| claims.iter().any(|claim| pods::holds_claim(pod, claim.name())));
            let is_condemned = |pod: &Object| {
                pod.is_terminating() && pod.owners().iter().any(|owner| owner.kind == "StatefulSet")
            };
            !users.clone().any(is_condemned) && (!awaits_operator || users.any(|pod| !pod.is_terminating()))
        };
        let pods = Query::within(&Kind::POD, self.namespace);
        let calm = async { Ok(is_calm(&self.cluster.wait_until_all(&pods, PATIENCE, is_calm).await?)) };
        if !awaits_operator {
            return calm.await;
        }
        tokio::select! {
            is_calm = async { Ok(self.await_operators(&workloads).await? && calm.await?) } => is_calm,
            never = self.keep_prompting_stateful_sets() => never,
        }
    }

    async fn await_operators(&self, workloads: &[(&Kind, Vec<Object>)]) -> Result<bool, ClusterError> {
        let resources = workloads.iter().filter(|(kind, _)| safeguard::is_operated(kind, &Object::default()));
        let resources = resources.flat_map(|(kind, all)| all.iter().map(|one| one.reference(kind)));
        Ok(!try_join_all(resources.map(|resource| self.await_operator(resource))).await?.contains(&false))
    }

    /// Says whether the operator has seen the start. It may still be acting on the stop until then, and
    /// one that reports nothing is given all the time allowed.
    async fn await_operator(&self, resource: ObjectRef) -> Result<bool, ClusterError> {
        let has_seen = |one: &Object| {
            let conditions =
                one.items("/status/conditions").iter().map(|condition| &condition["observedGeneration"]);
            let seen =
                conditions.chain([one.at("/status/observedGeneration")]).filter_map(Value::as_u64).max();
            seen.map(|seen| Some(seen) >= one.at("/metadata/generation").as_u64())
        };
        let found = self
            .cluster
            .wait_until(&resource, PATIENCE, |one| one.is_none_or(|one| has_seen(one) == Some(true)));
        Ok(found.await?.as_ref().and_then(has_seen) != Some(false))
    }

    /// Returns once a claim that is being deleted has gone.
    async fn see_off(&self, claim: &Object) -> Result<()> {
        let all = Query::within(&Kind::POD, self.namespace).labelled(keys::MOVER);
        for mover in
            self.cluster.list(&all).await?.iter().filter(|mover| pods::uses_claim(mover, claim.name()))
        {
            movers::delete(self.cluster, &mover.reference(&Kind::POD)).await?;
        }
        let reference = claim.reference(&Kind::CLAIM);
        let has_gone = |found: Option<&Object>| found.is_none_or(|found| found.uid() != claim.uid());
        if has_gone(self.cluster.wait_until(&reference, PATIENCE, has_gone).await?.as_ref()) {
            return Ok(());
        }
        Err(Failure::transient(format!(
            "{reference} is being deleted, and cannot be made again until it has gone"
        )))
    }

    async fn safeguarded_volumes(&self) -> Result<Vec<Object>> {
        let Some(namespace) = self.cluster.get_if_allowed(&Kind::NAMESPACE.named(self.namespace)).await?
        else {
            return Ok(Vec::new());
        };
        let volumes =
            Query::all(&Kind::VOLUME).labelled(format!("{}={}", keys::SAFEGUARDED, namespace.uid()));
        Ok(self.cluster.list_if_allowed(&volumes).await?)
    }

    pub(super) async fn edit(
        &self,
        claim: &Object,
        edit: impl Fn(&mut Object),
    ) -> Result<Option<Object>, ClusterError> {
        let edit = |live: &mut Object| {
            edit(live);
            Ok(())
        };
        self.cluster.modify(&claim.reference(&Kind::CLAIM), edit).await
    }
}

/// From kinds in the order in which they are stopped: those to start before [`Workloads::create_again`], and after.
///
/// Where claims are `lost`, operators' resources go first. A StatefulSet that started sooner would make its claim
/// for an operator that still deletes it, and the one after that would get an empty volume.
pub(super) fn in_starting_order<'k, T>(all: Vec<(&'k Kind, T)>, lost: &[Object]) -> [Vec<(&'k Kind, T)>; 2] {
    let goes_first =
        |(kind, _): &(&Kind, T)| !lost.is_empty() && safeguard::is_operated(kind, &Object::default());
    all.into_iter().rev().partition(goes_first).into()
}
