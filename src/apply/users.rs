//! Which pods use a claim. Nothing may replace, delete or overwrite one that is in use.

use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::{Cluster, ClusterError, Query};
use crate::plan::pods;

/// The pods, other than movers, that use a claim: running ones first.
pub async fn claim_users(cluster: &Cluster, claim: &ObjectRef) -> Result<Vec<Object>, ClusterError> {
    let query = Query::within(&Kind::POD, claim.namespace());
    let mut users =
        cluster.list_as(&query, |pod| pods::holds_claim(&pod, &claim.name).then_some(pod)).await?;
    users.sort_by_key(|pod| (pod.text("/spec/nodeName").is_empty(), pod.is_terminating()));
    Ok(users)
}
