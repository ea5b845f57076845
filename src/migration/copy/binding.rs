//! Has new claims bound where their application can use them.
//!
//! Many volumes are made in the zone of their first pod, for good. Receivers come one claim at a
//! time, and would part the claims of one pod or pile replicas together. So a pod for each
//! replica goes first, with all its claims and its constraints.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;

use crate::api::{Object, names};
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::movers::{MoverPod, Movers};
use crate::migration::volume::ensure_destination_claim;
use crate::supervision::{Result, try_each};

/// The claims of each replica of one workload.
type Family<'a> = BTreeMap<&'a str, Vec<&'a Claim>>;

pub async fn bind_as_the_application_would(run: &RunContext, claims: &[Rc<Claim>]) -> Result<()> {
    let mut families: BTreeMap<&str, Family> = BTreeMap::new();
    for claim in claims.iter().filter(|claim| !claim.consumer.family.is_empty()) {
        let consumer = &claim.consumer;
        families.entry(&consumer.family).or_default().entry(&consumer.replica).or_default().push(claim);
    }
    let needs_care = |family: &Family| {
        let mut claims = family.values().flatten();
        claims.next().is_some_and(|first| first.successor.is_particular()) || claims.next().is_some()
    };
    let families = families.into_values().filter(needs_care);
    try_each(families, run.config().limits.volumes, |family| bind(run, family)).await
}

async fn bind(run: &RunContext, mut family: Family<'_>) -> Result<()> {
    let mut is_bound_already = true;
    for claim in family.values().flatten() {
        is_bound_already &=
            claim.destination().get(&claim.item.target).await?.is_some_and(|live| is_bound(&live));
    }
    if is_bound_already {
        return Ok(());
    }
    for claims in family.values_mut() {
        for claim in std::mem::take(claims) {
            match ensure_destination_claim(claim, false).await {
                Ok(Ok(_)) => claims.push(claim),
                Err(failure) if failure.is_transient() => return Err(failure),
                // Its own actor will find the same, and report it.
                _ => {}
            }
        }
    }
    // Replicas are kept apart only from those that exist, so none leaves until all are placed.
    let replicas = family.iter().filter(|(_, claims)| !claims.is_empty());
    let binders = try_join_all(replicas.map(|(replica, claims)| place(run, replica, claims))).await?;
    try_join_all(binders.iter().map(MoverPod::clear)).await.map(drop)
}

async fn place(run: &RunContext, replica: &str, claims: &[&Claim]) -> Result<MoverPod> {
    let (first, uid) = (claims[0], &run.migration.uid);
    let name = format!("drover-bind-{}", names::digest(&[uid, replica]));
    let names: Vec<_> = claims.iter().map(|claim| claim.item.target.name.as_str()).collect();
    let binder =
        Movers::start_binder(first, name, &names::digest(&[uid, &first.consumer.family]), &names).await?;
    for Claim { item, .. } in claims.iter().copied() {
        let bound = binder.await_binding(&item.target.name, run.config().timeouts.mover_start).await;
        bound.map_err(|failure| failure.about(&item.source))?;
    }
    Ok(binder)
}

fn is_bound(claim: &Object) -> bool {
    claim.text("/status/phase") == "Bound"
}
