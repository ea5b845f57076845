//! Copying back into the claims of a side that has handed over.
//!
//! All such claims are inspected before any claim or object is written, so a refusal costs nothing.

use std::collections::BTreeMap;

use futures::future::{join_all, try_join_all};

use crate::api::{Object, names};
use crate::migration::claim::Claim;
use crate::migration::volume::{ReverseSync, VolumeHandle, guard, snapshot};
use crate::supervision::{Failure, Result};

/// For each volume, its claim on the destination if that is such an original.
pub async fn find(volumes: &[VolumeHandle]) -> Result<Vec<Option<Object>>> {
    let find = async |VolumeHandle { claim, .. }: &VolumeHandle| {
        if claim.item.copied_from.is_none() {
            return Ok(None);
        }
        let live = claim.run.clusters.remote.cluster.get(&claim.item.target).await?.unwrap_or_default();
        Ok(guard::is_an_original(claim, &live).await?.then_some(live))
    };
    try_join_all(volumes.iter().map(find)).await
}

/// For each volume, any writes of its original that never went across.
pub async fn inspect(volumes: &mut [VolumeHandle], originals: &[Option<Object>]) -> Vec<Option<String>> {
    let inspect = async |(volume, original): (&mut VolumeHandle, &Option<Object>)| {
        original.as_ref()?;
        volume.reverse_sync(ReverseSync::Inspect).await.ok()?
    };
    join_all(volumes.iter_mut().zip(originals).map(inspect)).await
}

/// Makes inspected claims ordinary copies of the source's, losing nothing unless told to.
pub async fn adopt(
    volumes: &mut [VolumeHandle],
    originals: &[Option<Object>],
    stale_writes: &[Option<String>],
) -> Result<()> {
    let mut first_in = BTreeMap::new();
    for (volume, finding) in volumes.iter().zip(stale_writes).filter(|(_, finding)| finding.is_some()) {
        first_in.entry(volume.claim.destination_namespace()).or_insert(finding.as_deref());
    }
    // A log is of no use without the tables beside it, so a namespace's claims are kept together.
    let keep = async |(index, VolumeHandle { claim, .. }): (usize, &VolumeHandle)| {
        let first = first_in.get(claim.destination_namespace()).copied().flatten();
        let Some((live, first)) = originals[index].as_ref().zip(first) else { return Ok(None) };
        let by_association = || format!("{first}, and {} has files that go with them", claim.item.target);
        set_aside(claim, live, stale_writes[index].clone().unwrap_or_else(by_association)).await.map(Some)
    };
    let notes = try_join_all(volumes.iter().enumerate().map(keep)).await?;
    let adoptions = volumes.iter_mut().zip(notes);
    try_join_all(adoptions.map(|(volume, note)| volume.reverse_sync(ReverseSync::Adopt { note })))
        .await
        .map(drop)
}

/// Says what has become of the stale writes.
async fn set_aside(claim: &Claim, live: &Object, finding: String) -> Result<String> {
    let (run, target) = (&claim.run, &claim.item.target);
    let name =
        names::shortened(&format!("{}-before-{}", target.name, names::digest(&[&run.migration.uid])), 253);
    let may_discard = run.spec().discard_stale_writes || run.planner.may_overwrite(target);
    let note = match snapshot::keep(claim, live, &name).await {
        Ok(Some(snapshot)) => format!("{finding}, which are kept in {snapshot}"),
        Err(failure) if failure.is_transient() => return Err(failure),
        _ if may_discard => format!("{finding}, which were discarded"),
        outcome => {
            let why = outcome
                .err()
                .map_or("its storage offers no snapshot".to_owned(), |failure| failure.to_string());
            return Err(Failure::permanent(format!(
                "{finding}, and {why}; save what you need of them, and then set discardStaleWrites, or pass --discard-stale-writes"
            )));
        }
    };
    run.migration.warn("StaleWrites", &note).await;
    Ok(note)
}
