//! Has new claims bound where their application can use them.
//!
//! Many volumes are made in the zone of their first pod, for good. Receivers come one claim at a
//! time, and would part the claims of one pod or pile replicas together. So a stand-in for each
//! replica goes first, with all its claims and its constraints.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::claim::Volume;
use super::end::End;
use super::manifests::Manifest;
use crate::api::{Object, names};
use crate::migration::run::Run;
use crate::supervision::Failure;

/// The claims of each replica of one workload.
type Family<'a> = BTreeMap<&'a str, Vec<&'a Volume>>;

pub async fn bind_as_the_application_would(run: &Run, volumes: &[Rc<Volume>]) -> Result<(), Failure> {
    let mut families: BTreeMap<&str, Family> = BTreeMap::new();
    for volume in volumes.iter().filter(|volume| !volume.consumer.family.is_empty()) {
        let consumer = &volume.consumer;
        families.entry(&consumer.family).or_default().entry(&consumer.replica).or_default().push(volume);
    }
    let needs_care = |family: &Family| {
        family
            .values()
            .flatten()
            .enumerate()
            .any(|(index, volume)| index > 0 || volume.consumer.is_particular())
    };
    let families = stream::iter(families.into_values().filter(needs_care)).map(Ok);
    families.try_for_each_concurrent(run.config().limits.volumes, |family| bind(run, family)).await
}

async fn bind(run: &Run, mut family: Family<'_>) -> Result<(), Failure> {
    let mut is_bound_already = true;
    for volume in family.values().flatten() {
        is_bound_already &=
            volume.there().get(&volume.claim.target).await?.is_some_and(|claim| is_bound(&claim));
    }
    if is_bound_already {
        return Ok(());
    }
    for claims in family.values_mut() {
        for volume in std::mem::take(claims) {
            match volume.claim_there().await {
                Ok(Some(_)) => claims.push(volume),
                Err(failure) if failure.is_transient() => return Err(failure),
                // Its own actor will find the same, and report it.
                _ => {}
            }
        }
    }
    // Replicas are kept apart only from those that exist, so none leaves until all are placed.
    let replicas = family.iter().filter(|(_, claims)| !claims.is_empty());
    let stand_ins = try_join_all(replicas.map(|(replica, claims)| place(run, replica, claims))).await?;
    try_join_all(stand_ins.iter().map(End::clear)).await.map(drop)
}

async fn place(run: &Run, replica: &str, claims: &[&Volume]) -> Result<End, Failure> {
    let (first, uid) = (claims[0], &run.subject.uid);
    let name = format!("drover-bind-{}", names::digest(&[uid, replica]));
    let stand_in = End::new(&run.subject, first.there(), &first.claim.target, name);
    if stand_in.get().await?.is_none() {
        let transfer = names::digest(&[uid, &first.consumer.family]);
        let manifest = Manifest { run, pod: &stand_in.pod, transfer: &transfer, consumer: &first.consumer };
        let names: Vec<_> = claims.iter().map(|volume| volume.claim.target.name.as_str()).collect();
        stand_in.create_pod(manifest.stand_in(&names), &first.consumer).await?;
    }
    for Volume { claim, .. } in claims.iter().copied() {
        let patience = run.config().timeouts.mover_start;
        let found =
            stand_in.cluster.wait_until(&claim.target, patience, |claim| claim.is_none_or(is_bound)).await?;
        if found.is_some_and(|claim| !is_bound(&claim)) {
            let cause = stand_in.why_pending(&stand_in.get().await?.unwrap_or_default()).await?;
            return Err(Failure::permanent(format!(
                "{} has no place on the destination that suits its workload: {cause}",
                claim.source
            )));
        }
    }
    Ok(stand_in)
}

fn is_bound(claim: &Object) -> bool {
    claim.text("/status/phase") == "Bound"
}
