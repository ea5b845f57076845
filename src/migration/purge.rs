//! Deletes from the destination what earlier runs put there and the source has since lost.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tracing::info;

use super::ledger::{Fact, Outcome};
use super::run::Run;
use super::volume::started_workloads;
use crate::api::{Kind, Object, ObjectRef, keys};
use crate::apply::claim_users;
use crate::cluster::{Dependents, Query};
use crate::plan::{Omission, Presence, Purge, overwrite_entry, pods, select};
use crate::supervision::Failure;

impl Run {
    pub async fn purge(&self, presence: &BTreeMap<String, Presence>) {
        let listed = presence
            .iter()
            .flat_map(|(namespace, presence)| presence.kinds().map(move |kind| (namespace, presence, kind)));
        // Claims go first, while the workloads that show whether they have been written to are there.
        let (claims, others): (Vec<_>, Vec<_>) = listed.partition(|(_, _, kind)| kind.is(&Kind::CLAIM));
        let purge = async |(namespace, presence, kind): (&String, &Presence, &Kind)| {
            if let Err(failure) = self.purge_kind(namespace, presence, kind).await {
                self.report_unplanned(
                    kind.at(namespace, "*"),
                    Outcome::Failed(format!("not purged: {failure}")),
                );
            }
        };
        for kinds in [claims, others] {
            stream::iter(kinds).for_each_concurrent(self.config().limits.applies, purge).await;
        }
    }

    /// A Job or Pod that has finished at the source must not be left for activation to run again.
    pub async fn withdraw_finished(&self, omissions: &[Omission]) -> Result<(), Failure> {
        let withdraw = async |Omission { source, .. }: &Omission| {
            let place = self.planner.parked_place(source);
            let there = self.there(place.namespace.as_deref());
            if let Some(live) =
                there.get(&place).await?.filter(|live| self.planner.is_waiting_copy(source, live))
            {
                there.delete(&place.kind, &live, Dependents::Delete).await?;
                info!(object = %place, "withdrawn, since it has finished at the source");
            }
            Ok(())
        };
        let finished =
            stream::iter(omissions.iter().filter(|omission| omission.reason == select::FINISHED)).map(Ok);
        finished.try_for_each_concurrent(self.config().limits.applies, withdraw).await
    }

    /// The copies of what the source has lost, each with any reason that it shows to spare it.
    pub async fn orphans(
        &self,
        namespace: &str,
        presence: &Presence,
        kind: &Kind,
    ) -> Result<Vec<(Object, Option<String>)>, Failure> {
        let target = self.spec().destination_namespace(namespace);
        let there = self.there(Some(target));
        let judge = |live: Object| match self.planner.purge(kind, &live, namespace, presence) {
            Purge::Leave => None,
            Purge::Delete => Some((identity(&live), None)),
            Purge::Spare(reason) => Some((identity(&live), Some(reason))),
        };
        match there.list_as(&Query::within(kind, target), judge).await {
            // What these credentials may not create, they have not put there.
            Err(error)
                if error.is_forbidden()
                    && !there.may_create(&kind.group, &kind.plural, Some(target)).await? =>
            {
                Ok(Vec::new())
            }
            listing => Ok(listing?),
        }
    }

    async fn purge_kind(&self, namespace: &str, presence: &Presence, kind: &Kind) -> Result<(), Failure> {
        let Some(kind) = self.served_there.preferred(kind.id()) else { return Ok(()) };
        let doomed = self.orphans(namespace, presence, kind).await?;
        let purge = async |(live, reason_to_spare): (Object, Option<String>)| {
            let source = kind.at(namespace, live.name());
            let spared = match reason_to_spare {
                Some(reason) => Ok(Some(reason)),
                None => self.delete_unless_in_use(kind, &live).await,
            };
            match spared {
                Ok(None) => self.reporter.tell(Fact::Resource(source, Outcome::Purged)),
                Ok(Some(reason)) => {
                    self.report_unplanned(source, Outcome::Skipped(format!("not purged: {reason}")))
                }
                Err(failure) => {
                    self.report_unplanned(source, Outcome::Failed(format!("not purged: {failure}")))
                }
            }
        };
        stream::iter(doomed).for_each_concurrent(self.config().limits.applies, purge).await;
        Ok(())
    }

    async fn delete_unless_in_use(&self, kind: &Kind, live: &Object) -> Result<Option<String>, Failure> {
        let there = self.there(live.namespace());
        if kind.is(&Kind::CLAIM)
            && let Some(reason) = self.reason_to_keep_claim(&live.reference(kind)).await?
        {
            return Ok(Some(reason));
        }
        // Its dependents are judged one by one. They may include claims that the source still has.
        let dependents = if pods::owns_only_pods(kind) { Dependents::Delete } else { Dependents::Keep };
        there.delete(kind, live, dependents).await?;
        info!(object = %live.reference(kind), "purged");
        Ok(None)
    }

    pub async fn reason_to_keep_claim(&self, claim: &ObjectRef) -> Result<Option<String>, Failure> {
        let there = self.there(claim.namespace.as_deref());
        let user = claim_users(&there, claim)
            .await?
            .first()
            .map(|pod| format!("pod {} uses it on the destination", pod.name()));
        if self.planner.may_overwrite(claim)
            || (user.is_none() && started_workloads(self, &there, claim, true).await?.is_empty())
        {
            return Ok(user);
        }
        // The witnesses may be gone by the next run.
        if !self.spec().dry_run {
            there.patch(claim, &json!({"metadata": {"annotations": {keys::STARTED: "true"}}})).await?;
        }
        Ok(Some(format!(
            "it has run on the destination; to delete it, add {} to spec.overwriteStarted",
            overwrite_entry(claim)
        )))
    }
}

/// All that deleting it takes.
fn identity(live: &Object) -> Object {
    let mut identity = Object::default();
    for field in ["/metadata/name", "/metadata/namespace", "/metadata/uid"] {
        identity.set(field, live.at(field).clone());
    }
    identity
}
