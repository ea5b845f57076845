//! Waiting for what has been started to serve.

use std::time::Duration;

use futures::future::try_join_all;

use super::Workloads;
use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::Query;
use crate::plan::application::{is_ready, is_silently_ready};
use crate::supervision::Result;

/// No watch of a resource tells when the workloads of one with no status are ready.
const GLANCE: Duration = Duration::from_secs(2);

impl Workloads<'_> {
    /// Returns once all that it would start is ready, or gives the first that is not.
    pub async fn await_ready(&self, patience: Duration) -> Result<Option<ObjectRef>> {
        let pod = Kind::POD;
        let kinds = self.switchable_kinds().into_iter().chain([&pod]);
        let found = try_join_all(kinds.map(|kind| self.await_kind(kind, patience))).await?;
        Ok(found.into_iter().flatten().next())
    }

    async fn await_kind(&self, kind: &Kind, patience: Duration) -> Result<Option<ObjectRef>> {
        let (query, is_custom) = (Query::within(kind, self.namespace), kind.group.contains('.'));
        let is_late = |object: &Object| self.is_late(kind, object);
        let all = tokio::select! {
            all = self.cluster.wait_until_all(&query, patience, |all| !all.iter().any(is_late)) => all,
            ready = self.await_the_silent(kind), if is_custom => return ready.map(|()| None),
        };
        match all {
            Err(error) if (error.is_forbidden() || error.is_not_found()) && is_custom => Ok(None),
            all => Ok(all?.into_iter().find(is_late).map(|late| late.reference(kind))),
        }
    }

    async fn await_the_silent(&self, kind: &Kind) -> Result<()> {
        loop {
            tokio::time::sleep(GLANCE).await;
            let Ok(mut late) = self.cluster.list(&Query::within(kind, self.namespace)).await else {
                continue;
            };
            late.retain(|one| self.is_late(kind, one));
            if late.iter().all(|one| one.at("/status").is_null()) {
                let listing = self.list_with_claims().await?;
                if late.iter().all(|one| is_silently_ready(one, &listing, &self.registry)) {
                    return Ok(());
                }
            }
        }
    }

    fn is_late(&self, kind: &Kind, object: &Object) -> bool {
        self.chooses(object) && !is_ready(kind, object, &self.registry)
    }
}
