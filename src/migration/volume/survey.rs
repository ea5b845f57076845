//! What uses the source's claims, and on which nodes.

use std::collections::HashMap;
use std::pin::pin;

use futures::StreamExt;
use futures::future::try_join_all;

use super::claim::Volume;
use crate::api::{Kind, Object};
use crate::apply::claim_users;
use crate::cluster::{Change, Query};
use crate::migration::run::Run;
use crate::plan::park::WORKLOADS;
use crate::plan::placement::Consumer;
use crate::plan::{pods, select};
use crate::supervision::Failure;

/// The workloads of one namespace that use claims, and then its pods that do.
#[derive(Default)]
pub struct Usage(Vec<Object>);

impl Usage {
    pub async fn of(run: &Run, namespace: &str, claims: &[&str]) -> Result<Self, Failure> {
        let (source, pod) = (run.here(), Kind::POD);
        let list = async |kind: &Kind| {
            let is_wanted = |object: &Object| {
                (kind.is(&pod) || !select::is_replica(kind, object))
                    && claims.iter().any(|claim| pods::uses_claim(object, claim))
            };
            source
                .list_as_if_served(&Query::within(kind, namespace), |object| Some(object).filter(is_wanted))
                .await
        };
        let kinds = WORKLOADS.iter().filter_map(|kind| run.served_here.preferred(kind.id())).chain([&pod]);
        Ok(Self(try_join_all(kinds.map(list)).await?.concat()))
    }

    pub fn consumer_of(&self, claim: &str) -> Consumer {
        Consumer::of(claim, &self.0).unwrap_or_default()
    }

    /// The UIDs of whatever owns the users of a claim.
    pub fn owners_of_users(&self, claim: &str) -> impl Iterator<Item = String> {
        self.0
            .iter()
            .filter(|user| pods::uses_claim(user, claim))
            .flat_map(Object::owners)
            .map(|owner| owner.uid)
    }

    pub fn mount_of(&self, claim: &str) -> String {
        pods::mount_of(claim, &self.0)
    }

    pub fn node_of(&self, claim: &str) -> Option<&str> {
        let holders = self.0.iter().filter(|pod| pods::holds_claim(pod, claim));
        holders.map(|pod| pod.text("/spec/nodeName")).find(|node| !node.is_empty())
    }
}

/// The pods that use the claim, once any that were all stopping have gone. They write as they stop.
pub async fn settled_users(volume: &Volume) -> Result<Vec<Object>, Failure> {
    let (source, claim) = (volume.here(), &volume.claim.source);
    let users = claim_users(&source, claim).await?;
    if users.is_empty() || !users.iter().all(Object::is_terminating) {
        return Ok(users);
    }
    let is_stopping = |pod: &Object| pod.is_terminating() && pods::holds_claim(pod, &claim.name);
    let query = Query::within(&Kind::POD, claim.namespace.as_deref().unwrap_or_default());
    source
        .wait_until_all(&query, volume.run.config().timeouts.mover_start, |pods| {
            !pods.iter().any(is_stopping)
        })
        .await?;
    Ok(claim_users(&source, claim).await?)
}

/// Resolves with a pod's name once the sender alone keeps the volume on its node.
pub async fn wanted_elsewhere(volume: &Volume, senders_node: &str) -> String {
    if volume.allows("ReadWriteMany") {
        return std::future::pending().await;
    }
    let claim = &volume.claim.source;
    let query = Query::within(&Kind::POD, claim.namespace.as_deref().unwrap_or_default());
    let (mut changes, mut nodes, mut is_listed) = (pin!(volume.here().watch(&query)), HashMap::new(), false);
    loop {
        match changes.next().await {
            Some(Change::Present(pod)) if pods::holds_claim(&pod, &claim.name) && !pod.is_terminating() => {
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
