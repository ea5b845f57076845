//! Deletes from the destination what earlier runs put there and the source has since lost.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use tracing::info;

use super::ledger::{Fact, Outcome};
use super::run::Run;
use crate::api::{Kind, Object};
use crate::apply::claim_users;
use crate::cluster::{Dependents, Query};
use crate::plan::{Presence, Purge, pods};
use crate::supervision::Failure;

impl Run {
    pub async fn purge(&self, presence: &BTreeMap<String, Presence>) {
        let listed = presence
            .iter()
            .flat_map(|(namespace, presence)| presence.kinds().map(move |kind| (namespace, presence, kind)));
        let purge = async |(namespace, presence, kind): (&String, &Presence, &Kind)| {
            if let Err(failure) = self.purge_kind(namespace, presence, kind).await {
                self.report_unplanned(
                    kind.at(namespace, "*"),
                    Outcome::Failed(format!("not purged: {failure}")),
                );
            }
        };
        stream::iter(listed).for_each_concurrent(self.config().limits.applies, purge).await;
    }

    async fn purge_kind(&self, namespace: &str, presence: &Presence, kind: &Kind) -> Result<(), Failure> {
        let Some(kind) = self.served_there.preferred(kind.id()) else { return Ok(()) };
        let target = self.spec().destination_namespace(namespace);
        let there = self.there(Some(target));
        let judge = |live: Object| match self.planner.purge(kind, &live, namespace, presence) {
            Purge::Leave => None,
            Purge::Delete => Some((identity(&live), None)),
            Purge::Spare(reason) => Some((identity(&live), Some(reason))),
        };
        let doomed = match there.list_as(&Query::within(kind, target), judge).await {
            // What these credentials may not create, they have not put there.
            Err(error)
                if error.is_forbidden()
                    && !there.may_create(&kind.group, &kind.plural, Some(target)).await? =>
            {
                return Ok(());
            }
            listing => listing?,
        };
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
            && let Some(pod) = claim_users(&there, &live.reference(kind)).await?.first()
        {
            return Ok(Some(format!("pod {} uses it on the destination", pod.name())));
        }
        // Its dependents are judged one by one. They may include claims that the source still has.
        let dependents = if pods::owns_only_pods(kind) { Dependents::Delete } else { Dependents::Keep };
        there.delete(kind, live, dependents).await?;
        info!(object = %live.reference(kind), "purged");
        Ok(None)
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
