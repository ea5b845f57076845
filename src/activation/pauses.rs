//! Pausing and resuming the controllers that would start a namespace's application. See [`pauses`].

use futures::future::try_join_all;

use super::{Report, Workloads};
use crate::api::{Kind, Object, ObjectRef, keys};
use crate::cluster::Query;
use crate::plan::pauses;
use crate::supervision::{Failure, Result};

impl Workloads<'_> {
    /// For this cutover. Gives the controller as it then is, unless it has gone.
    pub async fn pause(&self, controller: &ObjectRef) -> Result<Option<Object>> {
        let run = self.cutover.unwrap_or_default();
        let pause = |live: &mut Object| {
            pauses::pause(&controller.kind, live, self.namespace, run).map_err(Failure::permanent)
        };
        self.cluster
            .modify(controller, pause)
            .await
            .map_err(|failure| failure.about(format!("{controller} could not be paused")))
    }

    /// Lets go of what one run has paused for this namespace, or what any has.
    pub(super) async fn resume_controllers(&self, run: Option<&str>) -> Result<()> {
        let kinds: Vec<_> = pauses::KINDS.into_iter().filter_map(|id| self.catalog.preferred(id)).collect();
        let paused = try_join_all(kinds.iter().map(|kind| self.list_paused(kind))).await?;
        for (kind, controller) in
            kinds.into_iter().zip(paused).flat_map(|(kind, all)| all.into_iter().map(move |one| (kind, one)))
        {
            let (reference, release) = (controller.reference(kind), |live: &mut Object| {
                pauses::release(kind, live, self.namespace, run).map_err(Failure::permanent)
            });
            let Some(released) = self.cluster.modify(&reference, release).await? else { continue };
            let others = Vec::from_iter(pauses::namespaces(&released));
            if others.is_empty() {
                self.give_fields_back(kind, [&released]).await;
                (self.report)(Report::Changed(reference));
            } else {
                self.warn(format!(
                    "{reference} stays paused, since it would start {} here again",
                    others.join(", ")
                ));
            }
        }
        Ok(())
    }

    async fn list_paused(&self, kind: &Kind) -> Result<Vec<Object>> {
        let mut found = match self.cluster.list_if_served(&Query::all(kind).labelled(keys::PAUSED)).await {
            Err(error) if error.is_forbidden() => {
                self.cluster
                    .list_if_allowed(&Query::within(kind, self.namespace).labelled(keys::PAUSED))
                    .await?
            }
            found => found?,
        };
        found.retain(|controller| pauses::namespaces(controller).contains(self.namespace));
        Ok(found)
    }
}
