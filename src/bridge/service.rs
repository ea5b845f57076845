//! Leading a Service to its entrance, and away from it.

use std::time::Duration;

use super::end::End;
use crate::api::{Kind, Object};
use crate::cluster::{Cluster, ClusterError, Dependents, Query};
use crate::plan::diversion::{self, Diversion};

const MANAGERS: &str = "/metadata/managedFields";

impl End {
    pub async fn divert(&self, cluster: &Cluster) -> Result<(), ClusterError> {
        self.edit_selector(cluster, |service| diversion::divert(service, &self.record.id)).await
    }

    /// Gives the Service its own selector again, or deletes one that only stood in.
    pub async fn restore(&self, cluster: &Cluster) -> Result<(), ClusterError> {
        let its_own = |service: &Object| Diversion::of(service).filter(|it| it.bridge == self.record.id);
        match cluster.get(&self.service()).await? {
            Some(service) if its_own(&service).is_some_and(|it| it.is_placeholder) => {
                cluster.delete(&Kind::SERVICE, &service, Dependents::Delete).await
            }
            _ => {
                self.edit_selector(cluster, |service| {
                    its_own(service).iter().for_each(|_| diversion::restore(service))
                })
                .await
            }
        }
    }

    /// Says whether the Service's endpoints are now its relays, and no others. Nodes hear of that a little later.
    pub async fn await_diversion(&self, cluster: &Cluster, patience: Duration) -> Result<bool, ClusterError> {
        let relays = self.running_pods(cluster).await?;
        let is_done = |slices: &[Object]| {
            let mut endpoints = slices.iter().flat_map(|slice| slice.items("/endpoints")).peekable();
            endpoints.peek().is_some()
                && endpoints.all(|one| relays.iter().any(|pod| one["targetRef"]["uid"] == pod.uid()))
        };
        Ok(is_done(
            &cluster
                .wait_until_all(&slices_of(&self.namespace, &self.record.service), patience, is_done)
                .await?,
        ))
    }

    /// The selector stays its author's field, so that the Service can be restored exactly. That takes a second write.
    pub(super) async fn edit_selector(
        &self,
        cluster: &Cluster,
        edit: impl Fn(&mut Object),
    ) -> Result<(), ClusterError> {
        let mut managers = None;
        let edit = |service: &mut Object| {
            let before = service.clone();
            edit(service);
            managers = (*service != before).then(|| before.at(MANAGERS).clone()).or(managers.take());
            Ok::<_, ClusterError>(())
        };
        cluster.modify(&self.service(), edit).await?;
        let Some(managers) = managers.filter(|all| all.is_array()) else { return Ok(()) };
        let give_back = |service: &mut Object| {
            service.set(MANAGERS, managers.clone());
            Ok(())
        };
        cluster.modify(&self.service(), give_back).await.map(drop)
    }
}

pub fn slices_of(namespace: &str, service: &str) -> Query {
    Query::within(&Kind::ENDPOINT_SLICE, namespace).labelled(format!("kubernetes.io/service-name={service}"))
}

pub fn has_a_ready_pod(slices: &[Object]) -> bool {
    slices.iter().flat_map(|slice| slice.items("/endpoints")).any(|one| one["conditions"]["ready"] != false)
}
