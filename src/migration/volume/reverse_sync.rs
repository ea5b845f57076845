//! A claim that was in use, has since handed over to this run's source, and is being copied back to.
//!
//! It is stale, though it has been started. The pass that last read it left a checkpoint on the
//! source's claim, and that tells whether it took any write which never went across.

use super::state::Volume;
use super::{guard, record};
use crate::api::{Consistency, CopyState, Object, State, WholeCopy, keys};
use crate::migration::movers::{Movers, control};
use crate::mover::{self, Contents};
use crate::supervision::Result;

/// Describes any such writes.
pub async fn inspect(volume: &mut Volume) -> Result<Option<String>> {
    let claim = &*volume.claim;
    claim.enter(State::InProgress, "Looking for writes that never went across");
    guard::check_unused(claim).await?;
    let source = claim.source().get(&claim.item.source).await?.unwrap_or_default();
    let checkpoint = source.annotation(keys::COPY_CHECKPOINT).and_then(mover::reversed);
    let receiver = Movers::start_lone_receiver(claim).await?;
    let contents = control::inspect(claim, &receiver, checkpoint.as_deref()).await?;
    // An original that was still running may have crashed since, with new data under old times.
    let was_stopped = source.annotation(keys::COPY_CONSISTENCY) == Some(&Consistency::Stopped.to_string());
    let checkpoint = match checkpoint.filter(|_| was_stopped && contents == Contents::Untouched) {
        Some(checkpoint) => checkpoint,
        None => control::accept(claim, &receiver).await?,
    };
    receiver.delete().await?;
    let stale_writes = match &contents {
        Contents::Written { path } => {
            Some(format!("{} took writes after it was last copied, such as to {path}", claim.item.target))
        }
        Contents::Empty | Contents::Untouched | Contents::Unfinished => None,
    };
    let copy = WholeCopy {
        checkpoint,
        instant: "original".to_owned(),
        is_of_every_claim: false,
        consistency: Consistency::Stopped,
        time: source.annotation(keys::COPY_TIME).unwrap_or_default().to_owned(),
    };
    volume.original = Some((contents, copy));
    Ok(stale_writes)
}

pub async fn adopt(volume: &mut Volume, note: Option<String>) -> Result<()> {
    let Some((contents, copy)) = volume.original.take() else { return Ok(()) };
    volume.note = note;
    let record = |live: &mut Object| {
        live.remove_annotation(keys::STARTED);
        copy.record(live);
        // With stale writes it is still whole, and stays so until the new state has arrived.
        if matches!(contents, Contents::Empty | Contents::Unfinished) {
            CopyState::Incomplete.record(live);
        }
    };
    record::annotate(&volume.claim, record).await.map(drop)
}
