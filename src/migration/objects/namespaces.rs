//! The destination's namespaces.

use std::rc::Rc;

use futures::future::try_join_all;

use crate::activation::tell;
use crate::api::{Kind, Object, ObjectRef};
use crate::apply::Order;
use crate::handover::Request;
use crate::migration::context::Clusters;
use crate::migration::status::RunStatus;
use crate::plan::Planner;
use crate::supervision::{Failure, Result};

/// Credentials that may not manage namespaces must find theirs already there.
pub async fn prepare_namespaces(
    clusters: &Clusters,
    planner: &Rc<Planner>,
    namespaces: &[Object],
) -> Result<()> {
    let manages_them = clusters.destination(None).may_create("", "namespaces", None).await?;
    let prepare = async |namespace: &Object| {
        let item = planner.item(&Kind::NAMESPACE, namespace.clone()).map_err(Failure::permanent)?;
        let target = item.target.clone();
        if manages_them {
            let applied = clusters.applier(planner, &target).apply(Order::new(item)).await;
            return applied.map(drop).map_err(|failure| failure.about(&target));
        }
        if lacks_namespace(clusters, &target.name).await? { Err(cannot_create(&target)) } else { Ok(()) }
    };
    try_join_all(namespaces.iter().map(prepare)).await.map(drop)
}

/// Credentials that may not look are taken to have theirs.
pub async fn lacks_namespace(clusters: &Clusters, name: &str) -> Result<bool> {
    match clusters.destination(None).get(&Kind::NAMESPACE.named(name)).await {
        Err(error) if error.is_forbidden() => Ok(false),
        found => Ok(found?.is_none()),
    }
}

pub fn cannot_create(namespace: &ObjectRef) -> Failure {
    Failure::permanent(format!(
        "{namespace} does not exist on the destination, and the pair's credentials may not create it; \
         create it there, or set spec.adminClusterPair"
    ))
}

/// A side that has handed over is a fit standby again, once a run has brought it everything.
pub async fn mark_as_refreshed(clusters: &Clusters, planner: &Planner, status: &RunStatus) -> Result<()> {
    let is_whole = status.failed_objects().is_none() && status.torn_claims().is_empty();
    if !is_whole || !planner.spec.includes_resources() || !planner.spec.includes_volumes() {
        return Ok(());
    }
    let mark = async |namespace: &str| {
        tell(&clusters.destination(Some(namespace)), namespace, Request::Refresh).await
    };
    try_join_all(planner.destination_namespaces().map(mark)).await.map(drop)
}
