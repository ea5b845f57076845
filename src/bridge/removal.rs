//! Removing one end of a bridge. Its relays take no new call, and drain for up to `bridge.drain`.

use futures::future::try_join_all;

use super::end::End;
use crate::api::{Kind, keys, names};
use crate::cluster::{Cluster, ClusterError, Dependents, Query};

const PARTS: [Kind; 4] = [Kind::DEPLOYMENT, Kind::DISRUPTION_BUDGET, Kind::SERVICE, Kind::SECRET];

impl End {
    /// Safe to repeat, from wherever it or the building stopped.
    pub async fn remove(&self, cluster: &Cluster) -> Result<(), ClusterError> {
        if self.is_an_entrance() {
            self.restore(cluster).await?;
        }
        try_join_all(PARTS.iter().map(async |kind| delete_all(cluster, kind, &self.own_parts(kind)).await))
            .await?;
        self.delete_policies(cluster, "").await?;
        cluster.delete(&Kind::CONFIG_MAP, &self.stored, Dependents::Delete).await
    }

    /// Takes callers off the entrance to a Service that has stayed behind. Says whether that leaves it none.
    pub async fn forget_callers(
        &self,
        cluster: &Cluster,
        is_one: impl Fn(&[String; 2]) -> bool,
    ) -> Result<bool, ClusterError> {
        let Some(live) = self.update(cluster, |live| live.record.callers.retain(|one| !is_one(one))).await?
        else {
            return Ok(false);
        };
        for [namespace, _] in self.record.callers.iter().filter(|one| is_one(one)) {
            if names::is_label(namespace) && live.record.callers.iter().all(|[other, _]| other != namespace) {
                self.delete_policies(cluster, &format!(",{}={namespace}", keys::BRIDGE_CALLER)).await?;
            }
        }
        Ok(live.record.callers.is_empty())
    }

    /// Those for callers' egress lie in the callers' namespaces.
    async fn delete_policies(&self, cluster: &Cluster, more_labels: &str) -> Result<(), ClusterError> {
        let kind = &Kind::NETWORK_POLICY;
        let within = |namespace| Query::of(kind, namespace).labelled(self.selector() + more_labels);
        match delete_all(cluster, kind, &within(None)).await {
            Err(error) if error.is_forbidden() => {
                delete_all(cluster, kind, &within(Some(&self.namespace))).await
            }
            deleted => deleted,
        }
    }
}

async fn delete_all(cluster: &Cluster, kind: &Kind, query: &Query) -> Result<(), ClusterError> {
    let all = cluster.list(query).await?;
    try_join_all(all.iter().map(|part| cluster.delete(kind, part, Dependents::Delete))).await.map(drop)
}
