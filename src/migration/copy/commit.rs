//! Ending the passes over a namespace's claims: they all become copies of the new instant, or none does.

use futures::future::try_join_all;
use tracing::warn;

use crate::activation::staged;
use crate::api::{CopyState, Kind, Staged, keys};
use crate::cluster::Query;
use crate::migration::claim::Claim;
use crate::migration::volume::{Finish, Reading, VolumeHandle, guard, record};
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Result, try_each};

/// Finishes the commits that an earlier run began beside this claim. If one cannot be, a pass in place mends it.
pub async fn resume(claim: &Claim) -> Result<()> {
    let destination = &claim.run.clusters.remote.cluster;
    let mut claims = destination.list(&Query::within(&Kind::CLAIM, claim.destination_namespace())).await?;
    claims.retain(|claim| claim.annotation(keys::STARTED).is_none());
    for claim in staged::resume(destination, &claims).await? {
        match staged::settle(destination, &claim, true).await {
            Err(failure) if !failure.is_transient() => {
                warn!(%failure, "the copy is torn");
                staged::abandon(destination, &claim).await?;
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Commits the claims of a namespace, which were read at one instant.
pub async fn whole(volumes: &mut [VolumeHandle]) -> Result<()> {
    commit(all_read(volumes).unwrap_or_default()).await
}

/// Ends the passes over a namespace whose claims were read at no one instant.
pub async fn torn(volumes: &mut [VolumeHandle], cause: &str) -> Result<()> {
    let remedy = format!(
        "cut over, pass --brief-stop (spec.briefStop), hold the application with a pre rule, or, if files from \
         different moments are fine, annotate the claim {}=true",
        keys::INDEPENDENT_FILES
    );
    if volumes.iter().any(VolumeHandle::has_a_whole_state_at_stake) {
        let reason = format!("{cause}, so the destination keeps its last whole state; {remedy}");
        let volumes = volumes.iter_mut().filter(|volume| volume.skipped.is_none());
        let discards = volumes.map(|volume| volume.finish(Finish::Discard(reason.clone())));
        return try_join_all(discards).await.map(drop);
    }
    let reason = format!("{cause}, so the copy is torn, and good only as a head start; {remedy}");
    let (fine, torn): (Vec<_>, Vec<_>) =
        all_read(volumes).into_iter().flatten().partition(|(volume, _)| volume.claim.is_independent);
    let keep = |Reading { outcome, .. }| Finish::KeepTorn(outcome, reason.clone());
    try_join_all(torn.into_iter().map(|(volume, reading)| volume.finish(keep(reading)))).await?;
    commit(fine).await
}

fn all_read(volumes: &mut [VolumeHandle]) -> Option<Vec<(&mut VolumeHandle, Reading)>> {
    let copied = volumes.iter_mut().filter(|volume| volume.skipped.is_none());
    copied.map(|volume| volume.reading.clone().map(|reading| (volume, reading))).collect()
}

/// Every staged claim has its outcome on record before any is `Committing`, and is that before any is changed.
async fn commit(mut due: Vec<(&mut VolumeHandle, Reading)>) -> Result<()> {
    let Some(at_once) = due.first().map(|(first, _)| first.claim.run.config().limits.volumes) else {
        return Ok(());
    };
    let check = async |(volume, _): &mut (&mut VolumeHandle, Reading)| {
        let checked = guard::check_still_unused(&volume.claim, volume.is_staged()).await;
        checked.inspect_err(|failure| volume.fail(failure))
    };
    try_each(&mut due, at_once, check).await?;
    for state in [CopyState::Complete, CopyState::Committing] {
        let mark = async |(volume, reading): &(&mut VolumeHandle, Reading)| {
            let Some(staged) = reading.staged.clone() else { return Ok(()) };
            let staged = Staged { outcome: Some(reading.outcome.clone()), ..staged };
            record::mark_staged(&volume.claim, staged, state).await
        };
        try_join_all(due.iter().map(mark)).await?;
    }
    if due.iter().any(|(volume, _)| volume.is_staged()) {
        die_if_asked("committing");
    }
    try_each(due, at_once, |(volume, reading)| volume.finish(Finish::Commit(reading.outcome))).await
}
