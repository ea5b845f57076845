//! What uses a claim, on either cluster.

use futures::future::try_join_all;

use super::context::Clusters;
use crate::api::{Kind, Object, ObjectRef, keys};
use crate::cluster::{Cluster, Query};
use crate::handover;
use crate::plan::park::{Switches, WORKLOADS};
use crate::plan::placement::{self, Consumer};
use crate::plan::{Planner, hold, pods, select};
use crate::supervision::{Failure, Result};

/// The workloads of one namespace that use claims, and then its pods that do.
pub struct Usage(Vec<Object>);

impl Usage {
    pub async fn of(clusters: &Clusters, namespace: &str, claims: &[&str]) -> Result<Self> {
        let (source, pod) = (clusters.source(), Kind::POD);
        let list = async |kind: &Kind| {
            let is_wanted = |object: &Object| {
                (kind.is(&pod) || !select::is_replica(kind, object))
                    && claims.iter().any(|claim| pods::uses_claim(object, claim))
            };
            source
                .list_as_if_served(&Query::within(kind, namespace), |object| Some(object).filter(is_wanted))
                .await
        };
        let kinds =
            WORKLOADS.iter().filter_map(|kind| clusters.served_by_source.preferred(kind.id())).chain([&pod]);
        Ok(Self(try_join_all(kinds.filter(|_| !claims.is_empty()).map(list)).await?.concat()))
    }

    /// As it is at the source, and as it will be on the destination.
    pub fn consumers_of(&self, claim: &str, clusters: &Clusters, planner: &Planner) -> [Consumer; 2] {
        let Some(user) = placement::user_of(claim, &self.0) else { return Default::default() };
        let running = self.0.iter().filter(|pod| pod.text("/status/phase") == "Running");
        let consumer = Consumer::of(claim, user, placement::user_of(claim, running));
        let kind = clusters.served_by_source.preferred(hold::kind_of(user));
        let copy = kind.and_then(|kind| planner.item(kind, user.clone()).ok());
        let moved =
            consumer.moved(claim, &copy.map_or_else(|| user.clone(), |copy| planner.running_form(&copy)));
        [consumer, moved]
    }

    /// The UIDs of whatever owns the users of a claim.
    pub fn owners_of_users(&self, claim: &str) -> impl Iterator<Item = String> {
        let users = self.0.iter().filter(|user| pods::uses_claim(user, claim));
        users.flat_map(Object::owners).map(|owner| owner.uid)
    }

    pub fn mount_of(&self, claim: &str) -> String {
        pods::mount_of(claim, &self.0)
    }

    pub fn node_of(&self, claim: &str) -> Option<&str> {
        let holders = self.0.iter().filter(|pod| pods::holds_claim(pod, claim));
        holders.map(|pod| pod.text("/spec/nodeName")).find(|node| !node.is_empty())
    }
}

/// The destination's workloads that use the claim, and keep it from being overwritten.
pub async fn started_workloads(
    clusters: &Clusters,
    planner: &Planner,
    destination: &Cluster,
    target: &ObjectRef,
    has_handed_over: bool,
) -> Result<Vec<ObjectRef>> {
    let list = async |kind: &Kind| {
        let started = |workload: Object| {
            let is_on =
                Switches::of(kind, &workload, &planner.registry).is_ok_and(|all| all.are_on(&workload));
            let is_live = !select::is_replica(kind, &workload) && !select::is_finished(kind, &workload);
            let has_run = workload.annotation(keys::STARTED).is_some();
            let usage = handover::Usage { runs: is_on, has_run, has_handed_over, has_changed: false };
            (is_live && !usage.may_overwrite() && pods::uses_claim(&workload, &target.name))
                .then(|| workload.reference(kind))
        };
        destination.list_as_if_served(&Query::within(kind, target.namespace()), started).await
    };
    let kinds = WORKLOADS.iter().filter(|kind| kind.group != "keda.sh" && !kind.is(&Kind::APP_WRAPPER));
    match try_join_all(kinds.filter_map(|kind| clusters.served_by_destination.preferred(kind.id())).map(list))
        .await
    {
        Err(error) if error.is_forbidden() => Err(Failure::permanent(format!(
            "{error}; any workload might be using the claim, so let the pair's account list that kind"
        ))),
        started => Ok(started?.concat()),
    }
}
