//! Proves that each pod will find a node with all its claims, those that stay included.
//!
//! A pod with those claims and its constraints goes before the scheduler. That also has a volume that waits for
//! its first pod made where the rest are.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;

use crate::api::{CopyState, Kind, Object, names};
use crate::cluster::Query;
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::movers::{MoverPod, Movers};
use crate::plan::{placement, pods, select};
use crate::supervision::{Failure, Result};

pub async fn place(run: &RunContext, claims: &[Rc<Claim>], listing: &[(Kind, Object)]) -> Result<()> {
    let Some(first) = claims.first() else { return Ok(()) };
    let all = run.clusters.source().list(&Query::within(&Kind::CLAIM, first.destination_namespace())).await?;
    let find = |name: &str| all.iter().find(|claim| claim.name() == name);
    let users = || listing.iter().filter(|(kind, one)| !select::is_replica(kind, one)).map(|(_, one)| one);
    let in_future = |name: &str| match claims.iter().find(|claim| claim.item.source.name == name) {
        Some(claim) => find(&claim.item.target.name),
        // The scheduler gives such a claim to no second pod.
        None => {
            find(name).filter(|claim| !claim.items("/spec/accessModes").contains(&"ReadWriteOncePod".into()))
        }
    };
    let mut replicas = BTreeMap::new();
    for claim in claims {
        let (name, copy) = (&claim.item.source.name, find(&claim.item.target.name));
        // One that an earlier attempt has begun to fill was placed then.
        let is_new = copy.and_then(CopyState::of) == Some(CopyState::Pending);
        let Some(user) = placement::user_of(name, users()).filter(|_| is_new) else { continue };
        let ordinal = pods::ordinal_of(user, name).or(user.at("/spec/ordinals/start").as_u64());
        let pod = pods::sample(user, ordinal.unwrap_or(0)).unwrap_or_default();
        let mounted = pod.items("/spec/volumes").iter().map(|one| &one["persistentVolumeClaim"]["claimName"]);
        let together: Vec<_> =
            mounted.filter_map(|name| in_future(name.as_str()?)).map(Object::name).collect();
        replicas.entry(&claim.consumer.replica).or_insert((claim, together));
    }
    // Replicas are kept apart only from those that exist, so none leaves until all are placed.
    let binders = try_join_all(replicas.values().map(|(claim, together)| schedule(claim, together))).await?;
    try_join_all(binders.iter().map(MoverPod::clear)).await.map(drop)
}

async fn schedule(claim: &Claim, together: &[&str]) -> Result<MoverPod> {
    let (uid, config) = (&claim.run.migration.uid, claim.run.config());
    let name = format!("drover-bind-{}", names::digest(&[uid, &claim.consumer.replica]));
    let binder =
        Movers::start_binder(claim, name, &names::digest(&[uid, &claim.consumer.family]), together).await?;
    let about_it = |failure: Failure| failure.about(&claim.item.source);
    binder.await_binding(&claim.item.target.name, config.timeouts.mover_start).await.map_err(about_it)?;
    let has_a_node = |pod: Option<&Object>| pod.is_some_and(|pod| !pod.text("/spec/nodeName").is_empty());
    let pod = binder.cluster.wait_until(&binder.pod, config.cutover.schedule_timeout, has_a_node).await?;
    if has_a_node(pod.as_ref()) {
        return Ok(binder);
    }
    let cause = binder.why_pending(&pod.unwrap_or_default()).await?;
    Err(about_it(Failure::permanent(format!(
        "its pod would find no node with the new volume: {cause}; use a class that is WaitForFirstConsumer, or one \
         for its zone"
    ))))
}
