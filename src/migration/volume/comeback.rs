//! Copying back to a side that was in use, and has since handed over to this run's source.
//!
//! Such a claim is stale, though it has been started. The pass that last read it left a checkpoint
//! on the source's claim, and that tells whether it took any write which never went across.
//!
//! All such claims are inspected before any claim or object is written, so a refusal costs nothing.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;

use super::claim::Volume;
use super::movers::Movers;
use super::{guard, record, snapshot, transfer};
use crate::activation::read_side_if_allowed;
use crate::api::{Active, Consistency, CopyState, Object, State, WholeCopy, keys, names};
use crate::mover::{self, Contents};
use crate::supervision::Failure;

/// What an inspection found.
pub struct Original {
    contents: Contents,
    /// What it is, seen as a copy of the source's claim.
    last_copy: WholeCopy,
}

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

/// Those that are due, each with its claim on the destination.
pub async fn find(volumes: &[Rc<Volume>]) -> Result<Vec<(&Rc<Volume>, Object)>, Failure> {
    let copies = volumes.iter().filter(|volume| volume.claim.copied_from.is_some());
    let due = copies.map(|volume| async move {
        let claim = volume.run.destination.cluster.get(&volume.claim.target).await?.unwrap_or_default();
        Ok::<_, Failure>(is_due(volume, &claim).await?.then_some((volume, claim)))
    });
    Ok(try_join_all(due).await?.into_iter().flatten().collect())
}

/// Looks at the original's files, and changes nothing.
pub async fn inspect(volume: Rc<Volume>) -> Result<(), Failure> {
    volume.enter(State::InProgress, "Looking for writes that never went across");
    guard::check_unused(&volume).await?;
    let source = volume.here().get(&volume.claim.source).await?.unwrap_or_default();
    let checkpoint = source.annotation(keys::COPY_CHECKPOINT).and_then(mover::reversed);
    let receiver = Movers::start_lone_receiver(&volume).await?;
    let contents = transfer::inspect(&volume, &receiver, checkpoint.as_deref()).await?;
    // One that was still running may have crashed since, with new data under old times.
    let was_stopped = source.annotation(keys::COPY_CONSISTENCY) == Some(&Consistency::Stopped.to_string());
    let checkpoint = match checkpoint.filter(|_| was_stopped && contents == Contents::Untouched) {
        Some(checkpoint) => checkpoint,
        None => transfer::accept(&volume, &receiver).await?,
    };
    receiver.delete().await?;
    let last_copy = WholeCopy {
        checkpoint,
        instant: "original".to_owned(),
        is_of_every_claim: false,
        consistency: Consistency::Stopped,
        time: source.annotation(keys::COPY_TIME).unwrap_or_default().to_owned(),
    };
    volume.original.replace(Some(Original { contents, last_copy }));
    Ok(())
}

/// Makes inspected claims ordinary copies of the source's, losing nothing unless told to.
pub async fn adopt(returning: &[(&Rc<Volume>, Object)]) -> Result<(), Failure> {
    let mut stale = BTreeMap::new();
    for (volume, _) in returning {
        if let Some(finding) = stale_writes(volume) {
            stale.entry(&volume.claim.target.namespace).or_insert(finding);
        }
    }
    // A log is of no use without the tables beside it, so a namespace's claims are kept together.
    let keeping = returning.iter().filter_map(|(volume, claim)| {
        let (target, first) = (&volume.claim.target, stale.get(&volume.claim.target.namespace)?);
        let finding = stale_writes(volume)
            .unwrap_or_else(|| format!("{first}, and {target} has files that go with them"));
        Some(set_aside(volume, claim, finding))
    });
    try_join_all(keeping).await?;
    try_join_all(returning.iter().map(|(volume, _)| record_as_a_copy(volume))).await.map(drop)
}

fn stale_writes(volume: &Volume) -> Option<String> {
    match &volume.original.borrow().as_ref()?.contents {
        Contents::Written { path } => {
            Some(format!("{} took writes after it was last copied, such as to {path}", volume.claim.target))
        }
        Contents::Empty | Contents::Untouched | Contents::Unfinished => None,
    }
}

async fn set_aside(volume: &Volume, claim: &Object, finding: String) -> Result<(), Failure> {
    let (run, target) = (&volume.run, &volume.claim.target);
    let name =
        names::shortened(&format!("{}-before-{}", target.name, names::digest(&[&run.subject.uid])), 253);
    let may_discard = run.spec().discard_stale_writes || run.planner.may_overwrite(target);
    let note = match snapshot::keep(volume, claim, &name).await {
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

async fn record_as_a_copy(volume: &Volume) -> Result<(), Failure> {
    let Some(Original { contents, last_copy }) = volume.original.take() else { return Ok(()) };
    let record = |claim: &mut Object| {
        claim.remove_annotation(keys::STARTED);
        last_copy.record(claim);
        // With stale writes it is still whole, and stays so until the new state has arrived.
        if matches!(contents, Contents::Empty | Contents::Unfinished) {
            CopyState::Incomplete.record(claim);
        }
    };
    record::annotate(volume, record).await.map(drop)
}
