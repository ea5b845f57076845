//! The pods that use a claim at the source.

use std::collections::HashMap;
use std::pin::pin;

use futures::StreamExt;

use crate::api::{Kind, Object, ObjectRef};
use crate::apply::claim_users;
use crate::cluster::{Change, Cluster, Query};
use crate::migration::claim::Claim;
use crate::plan::pods;
use crate::supervision::Result;

/// The pods that use the claim, once any that were all stopping have gone. They write as they stop.
pub async fn settled_users(claim: &Claim) -> Result<Vec<Object>> {
    let (source, own) = (claim.source(), &claim.item.source);
    let users = claim_users(&source, own).await?;
    if users.is_empty() || !users.iter().all(Object::is_terminating) {
        return Ok(users);
    }
    let is_stopping = |pod: &Object| pod.is_terminating() && pods::holds_claim(pod, &own.name);
    let query = Query::within(&Kind::POD, own.namespace());
    source
        .wait_until_all(&query, claim.run.config().timeouts.mover_start, |pods| !pods.iter().any(is_stopping))
        .await?;
    Ok(claim_users(&source, own).await?)
}

/// Resolves with a pod's name once the sender alone keeps the volume on its node.
pub async fn wanted_elsewhere(claim: &Claim, senders_node: &str) -> String {
    if claim.allows("ReadWriteMany") {
        return std::future::pending().await;
    }
    leaves_node(&claim.source(), &claim.item.source, senders_node).await
}

/// The same, for a claim that only one node can mount.
pub async fn leaves_node(source: &Cluster, own: &ObjectRef, senders_node: &str) -> String {
    let query = Query::within(&Kind::POD, own.namespace());
    let (mut changes, mut nodes, mut is_listed) = (pin!(source.watch(&query)), HashMap::new(), false);
    loop {
        match changes.next().await {
            Some(Change::Present(pod)) if pods::holds_claim(&pod, &own.name) && !pod.is_terminating() => {
                nodes.insert(pod.name().to_owned(), pod.text("/spec/nodeName").to_owned());
            }
            Some(Change::Present(pod) | Change::Deleted(pod)) => drop(nodes.remove(pod.name())),
            Some(Change::Relisting) => (nodes, is_listed) = (HashMap::new(), false),
            Some(Change::Relisted) => is_listed = true,
            None => std::future::pending().await,
        }
        let is_alone = is_listed && nodes.values().all(|node| node != senders_node);
        if let Some((pod, _)) = nodes.iter().find(|(_, node)| is_alone && !node.is_empty()) {
            return pod.clone();
        }
    }
}
