//! Copying back to a side that was in use, and has since handed over to this run's source.
//!
//! Such a claim is stale, though it has been started. The pass that last read it left a checkpoint
//! on the source's claim, and that tells whether it took any write which never went across.

use super::claim::Volume;
use super::movers::Movers;
use super::{record, snapshot, transfer};
use crate::activation::read_side_if_allowed;
use crate::api::{Active, Consistency, CopyState, Object, WholeCopy, keys, names};
use crate::mover::{self, Contents};
use crate::supervision::Failure;

/// Whether the destination's namespace says that its applications have gone elsewhere.
pub async fn is_stale_side(volume: &Volume) -> Result<bool, Failure> {
    let namespace = volume.claim.target.namespace.as_deref().unwrap_or_default();
    Ok(read_side_if_allowed(&volume.there(), namespace).await?.active == Active::Elsewhere)
}

pub async fn is_due(volume: &Volume, claim: &Object) -> Result<bool, Failure> {
    let was_in_use = claim.annotation(keys::STARTED).is_some()
        || matches!(CopyState::of(claim), None | Some(CopyState::Pending));
    Ok(was_in_use
        && volume.claim.copied_from.as_deref() == Some(claim.uid())
        && is_stale_side(volume).await?)
}

/// Makes it an ordinary copy of the source's claim, losing nothing unless told to.
pub async fn adopt(volume: &Volume, movers: &Movers<'_>, claim: &Object) -> Result<Object, Failure> {
    let source = volume.here().get(&volume.claim.source).await?.unwrap_or_default();
    let checkpoint = source.annotation(keys::COPY_CHECKPOINT).and_then(mover::reversed);
    let is_whole = match transfer::inspect(volume, movers, checkpoint.as_deref()).await? {
        Contents::Written { path } => set_writes_aside(volume, claim, &path).await.map(|()| false)?,
        contents => contents == Contents::Untouched,
    };
    let whole = WholeCopy {
        checkpoint: checkpoint.unwrap_or_default(),
        consistency: Consistency::Stopped,
        time: source.annotation(keys::COPY_TIME).unwrap_or_default().to_owned(),
    };
    let adopt = |claim: &mut Object| {
        claim.remove_annotation(keys::STARTED);
        whole.record(claim);
        if !is_whole {
            CopyState::Incomplete.record(claim);
        }
    };
    record::annotate(volume, adopt).await
}

async fn set_writes_aside(volume: &Volume, claim: &Object, path: &str) -> Result<(), Failure> {
    let (run, target) = (&volume.run, &volume.claim.target);
    let finding = format!("{target} took writes after it was last copied, such as to {path}");
    let name =
        names::shortened(&format!("{}-before-{}", target.name, names::digest(&[&run.subject.uid])), 253);
    let may_discard = run.spec().discard_stale_writes || run.planner.may_overwrite(target);
    let note = match snapshot::keep(&run.destination.cluster, claim, &name, run.config().timeouts.snapshot)
        .await
    {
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
    run.subject.warn("StaleWrites", &note).await;
    volume.notes.borrow_mut().push(note);
    Ok(())
}
