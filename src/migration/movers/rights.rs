//! What a pair's credentials must allow, for movers to run on its destination.

use crate::cluster::Cluster;
use crate::supervision::Result;

const MOVER_RIGHTS: [&str; 4] = ["persistentvolumeclaims", "pods", "secrets", "pods/portforward"];

/// The first thing that movers need and the credentials may not create.
pub async fn missing_mover_right(cluster: &Cluster, namespace: Option<&str>) -> Result<Option<&'static str>> {
    for resource in MOVER_RIGHTS {
        if !cluster.may_create("", resource, namespace).await? {
            return Ok(Some(resource));
        }
    }
    Ok(None)
}
