//! The end of one claim's copy.

use tracing::warn;

use super::commands::Finish;
use super::record;
use super::state::Volume;
use crate::api::{Consistency, State, WholeCopy, keys};
use crate::migration::movers::{MoverPod, Movers, control};
use crate::migration::status::VolumeEvent;
use crate::supervision::Result;

pub async fn finish(volume: &mut Volume, command: Finish) -> Result<()> {
    let (claim, receiver) = (volume.claim.clone(), Movers::receiver_of(&volume.claim));
    let (state, reason, mut copy) = match command {
        Finish::Commit(copy) => (State::Successful, "Volume migrated successfully".to_owned(), copy),
        Finish::KeepTorn(copy, reason) => {
            (State::PartialSuccess, reason, WholeCopy { consistency: Consistency::Live, ..copy })
        }
        Finish::Discard(reason) => return discard(volume, &receiver, reason).await,
    };
    if volume.is_staged() {
        claim.enter(State::InProgress, "Committing");
        let report = control::commit(&claim, &receiver, &copy.checkpoint).await?;
        volume.skipped.recur(report.skipped);
        copy.checkpoint = report.checkpoint;
    }
    let live = record::mark_complete(&claim, &copy).await?;
    if volume.is_staged() {
        // Activation may have removed the receiver by now, and the next pass tidies too.
        if let Err(failure) = control::tidy(&claim, &receiver).await {
            warn!(%failure, "a marker is left in the volume");
        }
        dismiss_unless_kept(volume, &receiver).await?;
    }
    // Only now, since a stage is read back by its commit.
    let evidence = volume.reading.as_ref().and_then(|reading| reading.evidence.clone());
    evidence.into_iter().for_each(|evidence| claim.report(VolumeEvent::Compared(evidence)));
    let Volume { skipped, shortfall, note, journal, .. } = volume;
    let skipped =
        (skipped.count > 0).then(|| format!("{} skipped: {}", skipped.count, skipped.named.join(", ")));
    let notes = [
        skipped,
        record::match_reclaim_policy(&claim, &live).await?,
        shortfall.clone(),
        note.clone(),
        journal.note.clone(),
    ];
    let notes = notes.into_iter().flatten().collect();
    claim.report(VolumeEvent::Ended { state, consistency: copy.consistency, reason, notes });
    Ok(())
}

/// A claim that has no earlier state stays incomplete.
async fn discard(volume: &Volume, receiver: &MoverPod, reason: String) -> Result<()> {
    let claim = &volume.claim;
    if volume.is_staged() {
        control::discard(claim, receiver).await?;
        record::annotate(claim, |live| live.remove_annotation(keys::COPY_STAGE)).await?;
        dismiss_unless_kept(volume, receiver).await?;
    }
    let (state, consistency) = (State::PartialSuccess, Consistency::Live);
    claim.report(VolumeEvent::Ended { state, consistency, reason, notes: Vec::new() });
    Ok(())
}

async fn dismiss_unless_kept(volume: &Volume, receiver: &MoverPod) -> Result<()> {
    if volume.keeps_its_movers() { Ok(()) } else { receiver.delete().await }
}
