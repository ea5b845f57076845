//! Bare Pods and stashed resources, which wait in ConfigMaps instead of being parked.

use futures::future::try_join_all;
use serde_json::json;

use super::{Report, Workloads, is_migrated};
use crate::api::{Kind, Object, Owner, keys};
use crate::cluster::{Dependents, Persist, Query};
use crate::handover::may_switch;
use crate::plan::park::Switches;
use crate::plan::{hold, select};
use crate::supervision::{Failure, Result};

impl Workloads<'_> {
    pub(super) async fn create_held(&self) -> Result<()> {
        for selector in hold::SELECTORS {
            for holder in self.cluster.list(&self.holders(selector)).await? {
                self.name_retired(&Kind::CONFIG_MAP, std::slice::from_ref(&holder));
                let is_spared = self.leaves(&holder) || holder.annotation(keys::RETIRED).is_some();
                let is_chosen = if self.cutover.is_some() { self.chooses(&holder) } else { !is_spared };
                if is_chosen && let Err(failure) = self.create_from(&holder).await {
                    (self.report)(Report::Failed(holder.reference(&Kind::CONFIG_MAP), failure));
                }
            }
        }
        Ok(())
    }

    pub(super) fn holders(&self, selector: &str) -> Query {
        Query::within(&Kind::CONFIG_MAP, self.namespace).labelled(selector)
    }

    /// What the holders say that they hold, each marked by the run that has marked its holder.
    pub(super) async fn list_held(&self) -> Result<Vec<(Kind, Object)>> {
        let open = |holder: Object| {
            let mut held = hold::peek(&holder)?;
            held.remove("/metadata/uid");
            for key in [keys::CUTOVER, keys::STOPPED_FOR] {
                held.set(&Object::annotation_pointer(key), holder.annotation(key));
            }
            Some((self.catalog.preferred(hold::kind_of(&held))?.clone(), held))
        };
        let list = async |selector| self.cluster.list_as(&self.holders(selector), open).await;
        Ok(try_join_all(hold::SELECTORS.map(list)).await?.concat())
    }

    /// The holder stays, so that the next run finds it unchanged and deactivation can be undone.
    pub(super) async fn create_from(&self, holder: &Object) -> Result<()> {
        let mut object = hold::open(holder, &self.registry).map_err(Failure::permanent)?;
        let served = self.catalog.find(hold::kind_of(&object)).filter(|served| served.namespaced);
        let versions = served.into_iter().flat_map(|served| &served.versions);
        let Some(kind) = versions.into_iter().find(|kind| kind.api_version() == object.text("/apiVersion"))
        else {
            return Err(Failure::permanent(
                "this cluster does not serve the kind that it holds; install its CRD",
            ));
        };
        let created = match self.cluster.get(&object.reference(kind)).await? {
            Some(existing) if existing.is_terminating() => {
                if kind.is(&Kind::POD) && holder.annotation(keys::OPENED).is_none() {
                    self.lift_guards(&existing).await?;
                }
                return Err(Failure::permanent("what it holds is still being deleted; try again"));
            }
            Some(existing) => self.renew(kind, existing, &object).await?,
            None if self.cutover.is_none() && holder.annotation(keys::OPENED).is_some() => {
                let (held, holder) = (object.reference(kind), holder.reference(&Kind::CONFIG_MAP));
                self.warn(format!(
                    "{held} has been deleted since it was started, and stays so; to create it again, remove the \
                     annotation {} from {holder}",
                    keys::OPENED
                ));
                return Ok(());
            }
            None => {
                object.annotate(keys::STARTED, "true");
                self.cutover.into_iter().for_each(|run| object.annotate(keys::CUTOVER, run));
                let created = self.cluster.create(kind, &object, Persist::Yes).await?;
                (self.report)(Report::Changed(created.reference(kind)));
                created
            }
        };
        self.give_fields_back(kind, [&created]).await;
        let marks = json!({"metadata": {"annotations": {keys::STOPPED_FOR: null, keys::OPENED: "true"}}});
        self.cluster.patch(&holder.reference(&Kind::CONFIG_MAP), &marks).await?;
        for (claim, owner) in hold::owned_claims(holder) {
            let (api_version, kind, name) =
                (kind.api_version(), kind.name.to_string(), created.name().to_owned());
            self.link(&claim, &Owner { api_version, kind, name, uid: created.uid().to_owned(), ..owner })
                .await?;
        }
        Ok(())
    }

    /// What it holds is there already, from before its side was last stopped, and is to be as it is held.
    async fn renew(&self, kind: &Kind, existing: Object, held: &Object) -> Result<Object> {
        let switches = Switches::of(kind, &existing, &self.registry).map_err(Failure::permanent)?;
        let is_parked = existing.annotation(keys::PARKED).is_some();
        let is_as_held = existing.at("/spec") == held.at("/spec")
            || held
                .annotation(keys::SOURCE_DIGEST)
                .is_some_and(|digest| existing.annotation(keys::SOURCE_DIGEST) == Some(digest));
        if kind.is(&Kind::POD) || !is_parked && is_as_held {
            return Ok(existing);
        }
        let reference = existing.reference(kind);
        if self.cutover.is_none() && !is_parked {
            self.warn(format!(
                "{reference} is there already, and is left as it is, though the source's differs"
            ));
            return Ok(existing);
        }
        let renew = |live: &mut Object| {
            let [listed, found] = [&existing, &*live].map(|one| one.annotation(keys::FENCING_TOKEN));
            may_switch(listed, found).map_err(Failure::permanent)?;
            switches.unpark(live);
            if !is_as_held {
                live.set("/spec", held.at("/spec").clone());
                live.set(
                    &Object::annotation_pointer(keys::SOURCE_DIGEST),
                    held.annotation(keys::SOURCE_DIGEST),
                );
            }
            live.remove_annotation(keys::STOPPED_FOR);
            live.annotate(keys::STARTED, "true");
            self.cutover.into_iter().for_each(|run| live.annotate(keys::CUTOVER, run));
            Ok::<_, Failure>(())
        };
        let renewed = self.cluster.modify(&reference, renew).await?;
        (self.report)(Report::Changed(reference));
        renewed.ok_or_else(|| Failure::transient("what it holds has just been deleted"))
    }

    async fn link(&self, claim: &str, owner: &Owner) -> Result<()> {
        let link = |claim: &mut Object| {
            let mut owners = claim.owners();
            owners.retain(|other| (&other.kind, &other.name) != (&owner.kind, &owner.name));
            owners.push(owner.clone());
            claim.set("/metadata/ownerReferences", json!(owners));
            Ok(())
        };
        self.cluster.modify(&Kind::CLAIM.at(self.namespace, claim), link).await.map(drop)
    }

    pub(super) async fn hold_bare_pods(&self, all: bool) -> Result<()> {
        for pod in self.list(&Kind::POD).await? {
            let is_running = select::verdict(&Kind::POD, &pod, &Default::default()) == select::Verdict::Move;
            if is_running && (all || is_migrated(&pod)) && !select::is_drovers(&pod) {
                let reference = pod.reference(&Kind::POD);
                (self.report)(match self.hold_pod(&pod).await {
                    Ok(()) => Report::Changed(reference),
                    Err(failure) => Report::Failed(reference, failure),
                });
            }
        }
        Ok(())
    }

    /// Deletes the pod only once its holder is stored.
    pub(super) async fn hold_pod(&self, pod: &Object) -> Result<()> {
        let holder = hold::wrap_running_pod(pod);
        let stored = self.cluster.create_if_absent(&Kind::CONFIG_MAP, &holder).await?;
        if hold::peek(&stored).is_none_or(|held| held.name() != pod.name()) {
            return Err(Failure::permanent(format!(
                "ConfigMap {} is in the way of holding it; remove that",
                stored.name()
            )));
        }
        let mut marks = Object::from(json!({"metadata": {"annotations": {keys::OPENED: null}}}));
        for (key, run) in
            [keys::CUTOVER, keys::STOPPED_FOR].into_iter().filter_map(|key| Some((key, self.cutover?)))
        {
            marks.annotate(key, run);
        }
        self.cluster.patch(&stored.reference(&Kind::CONFIG_MAP), marks.at("")).await?;
        self.cluster.delete(&Kind::POD, pod, Dependents::Keep).await?;
        self.lift_guards(pod).await
    }

    /// Only once it is being deleted, so that a pod which runs on keeps them.
    async fn lift_guards(&self, pod: &Object) -> Result<()> {
        for guard in hold::guards(pod) {
            self.cluster.set_finalizer(&pod.reference(&Kind::POD), pod.uid(), &guard, false).await?;
        }
        Ok(())
    }
}
