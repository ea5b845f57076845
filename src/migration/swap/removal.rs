//! Deleting the claims and StatefulSets of a swap, and nothing that they own.

use std::time::Duration;

use futures::future::join_all;

use crate::api::{Kind, Object};
use crate::apply::movers;
use crate::cluster::{Cluster, Dependents, Query};
use crate::plan::{pods, select};
use crate::supervision::{Failure, Result};

/// For one of the cluster's controllers to act.
pub const PATIENCE: Duration = Duration::from_secs(30);
const PROTECTION: &str = "kubernetes.io/pvc-protection";

/// Fails only once all have ended, so that no write is still on its way when the next attempt looks.
pub async fn to_their_ends<T>(
    steps: impl Iterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    join_all(steps).await.into_iter().collect()
}

pub async fn remove_set(cluster: &Cluster, set: &Object) -> Result<()> {
    cluster.delete(&Kind::STATEFUL_SET, set, Dependents::Keep).await?;
    await_departure(cluster, &Kind::STATEFUL_SET, set).await
}

pub async fn remove_claim(cluster: &Cluster, claim: &Object) -> Result<()> {
    cluster.delete(&Kind::CLAIM, claim, Dependents::Keep).await?;
    let reference = claim.reference(&Kind::CLAIM);
    let all = Query::within(&Kind::POD, reference.namespace());
    let mounts_it = |pod: &&Object| {
        pods::uses_claim(pod, claim.name())
            && !pod.text("/spec/nodeName").is_empty()
            && !select::is_finished(&Kind::POD, pod)
    };
    // A sender that a schedule keeps would go on reading the old volume.
    for mover in cluster.list(&all).await?.iter().filter(mounts_it).filter(|pod| movers::is_a_part(pod)) {
        movers::delete(cluster, &mover.reference(&Kind::POD)).await?;
    }
    let left = cluster.wait_until_all(&all, PATIENCE, |pods| !pods.iter().any(|pod| mounts_it(&pod))).await?;
    if let Some(pod) = left.iter().find(mounts_it) {
        return Err(Failure::transient(format!(
            "{reference} cannot be made again while pod {} has it; stop that pod",
            pod.name()
        )));
    }
    // Kubernetes would keep it for as long as any finished pod names it, and those are not Drover's to delete.
    cluster.set_finalizer(&reference, claim.uid(), PROTECTION, false).await?;
    await_departure(cluster, &Kind::CLAIM, claim).await
}

pub async fn await_departure(cluster: &Cluster, kind: &Kind, object: &Object) -> Result<()> {
    let (reference, is_it) = (object.reference(kind), |found: &Object| found.uid() == object.uid());
    let found = cluster.wait_until(&reference, PATIENCE, |found| !found.is_some_and(is_it)).await?;
    found.filter(is_it).map_or(Ok(()), |found| {
        Err(Failure::transient(format!(
            "{reference} is to be made again, and is held by its finalizers, {}; let their controllers finish",
            found.at("/metadata/finalizers")
        )))
    })
}
