//! Ending the passes over a namespace's claims: they all become copies of the new instant, or none does.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tracing::warn;

use super::claim::{Reading, Volume};
use super::movers::Movers;
use super::{guard, record, transfer};
use crate::activation::staged;
use crate::api::{Consistency, CopyState, Kind, Staged, State, WholeCopy, keys};
use crate::cluster::Query;
use crate::supervision::Failure;
use crate::supervision::faults::die_if_asked;

pub enum Verdict {
    /// What was read is of one instant.
    Whole,
    Torn {
        cause: String,
    },
}

/// Finishes the commits that an earlier run began. If one cannot be, a pass in place mends it.
pub async fn resume(volumes: &[Rc<Volume>]) -> Result<(), Failure> {
    let resume = async |(namespace, volumes): (&str, Vec<Rc<Volume>>)| {
        let there = &volumes[0].run.destination.cluster;
        let mut claims = there.list(&Query::within(&Kind::CLAIM, namespace)).await?;
        claims.retain(|claim| claim.annotation(keys::STARTED).is_none());
        for claim in staged::resume(there, &claims).await? {
            match staged::settle(there, &claim, true).await {
                Err(failure) if !failure.is_transient() => {
                    warn!(%failure, "the copy is torn");
                    staged::abandon(there, &claim).await?;
                }
                outcome => outcome?,
            }
        }
        Ok(())
    };
    try_join_all(by_namespace(volumes).into_iter().map(resume)).await.map(drop)
}

/// Takes the claims of one namespace, none of which has failed.
pub async fn together(volumes: &[Rc<Volume>], verdict: Verdict) -> Result<(), Failure> {
    let volumes: Vec<_> = volumes.iter().filter(|volume| !volume.is_skipped()).map(Rc::as_ref).collect();
    let due: Option<Vec<_>> =
        volumes.iter().map(|volume| Some((*volume, volume.reading.borrow().clone()?))).collect();
    match (verdict, due) {
        (Verdict::Torn { cause }, _) if volumes.iter().any(|volume| volume.has_a_whole_state_at_stake()) => {
            let reason = format!("{cause}, so the destination keeps its last whole state; {}", remedy());
            try_join_all(volumes.iter().map(|volume| keep_last_state(volume, &reason))).await.map(drop)
        }
        (Verdict::Torn { cause }, Some(due)) => {
            let reason = format!("{cause}, so the copy is torn, and good only as a head start; {}", remedy());
            let (fine, torn): (Vec<_>, Vec<_>) =
                due.into_iter().partition(|(volume, _)| volume.is_independent);
            try_join_all(torn.into_iter().map(|(volume, reading)| keep_torn(volume, reading, &reason)))
                .await?;
            commit_all(&fine).await
        }
        (Verdict::Whole, Some(due)) => commit_all(&due).await,
        (_, None) => Ok(()),
    }
}

fn remedy() -> String {
    format!(
        "cut over, pass --brief-stop (spec.briefStop), hold the application with a pre rule, or, if files from \
         different moments are fine, annotate the claim {}=true",
        keys::INDEPENDENT_FILES
    )
}

async fn commit_all(due: &[(&Volume, Reading)]) -> Result<(), Failure> {
    let Some((first, _)) = due.first() else { return Ok(()) };
    let check = async |(volume, _): &(&Volume, Reading)| {
        guard::check_still_unused(volume).await.inspect_err(|failure| volume.fail(failure))
    };
    stream::iter(due).map(Ok).try_for_each_concurrent(first.run.config().limits.volumes, check).await?;
    for state in [CopyState::Complete, CopyState::Committing] {
        let mark = async |(volume, reading): &(&Volume, Reading)| {
            let Some(staged) = reading.staged.clone() else { return Ok(()) };
            record::mark_staged(volume, Staged { outcome: Some(reading.outcome.clone()), ..staged }, state)
                .await
        };
        try_join_all(due.iter().map(mark)).await?;
    }
    if due.iter().any(|(_, reading)| reading.staged.is_some()) {
        die_if_asked("committing");
    }
    let commit = async |(volume, reading): &(&Volume, Reading)| {
        commit(volume, reading).await.inspect_err(|failure| volume.fail(failure))
    };
    stream::iter(due).map(Ok).try_for_each_concurrent(first.run.config().limits.volumes, commit).await
}

async fn commit(volume: &Volume, Reading { staged, outcome, .. }: &Reading) -> Result<(), Failure> {
    let claim = if staged.is_some() {
        volume.enter(State::InProgress, "Committing");
        let receiver = Movers::receiver_of(volume);
        let report = transfer::commit(volume, &receiver, &outcome.checkpoint).await?;
        volume.skipped.borrow_mut().recur(report.skipped);
        let claim =
            record::mark_complete(volume, &WholeCopy { checkpoint: report.checkpoint, ..outcome.clone() })
                .await?;
        // Activation may have removed the receiver by now, and the next pass tidies too.
        if let Err(failure) = transfer::tidy(volume, &receiver).await {
            warn!(%failure, "a marker is left in the volume");
        }
        receiver.delete().await?;
        claim
    } else {
        record::mark_complete(volume, outcome).await?
    };
    volume.enter(State::Successful, &record::sum_up(volume, &claim, "Volume migrated successfully").await?);
    Ok(())
}

async fn keep_torn(volume: &Volume, mut reading: Reading, reason: &str) -> Result<(), Failure> {
    reading.outcome.consistency = Consistency::Live;
    let claim = record::mark_complete(volume, &reading.outcome).await?;
    volume.enter(State::PartialSuccess, &record::sum_up(volume, &claim, reason).await?);
    Ok(())
}

/// A claim that has no earlier state stays incomplete.
async fn keep_last_state(volume: &Volume, reason: &str) -> Result<(), Failure> {
    if volume.is_staged() {
        let receiver = Movers::receiver_of(volume);
        transfer::discard(volume, &receiver).await?;
        record::annotate(volume, |claim| claim.remove_annotation(keys::COPY_STAGE)).await?;
        receiver.delete().await?;
    }
    volume.report(|entry| entry.consistency = Some(Consistency::Live));
    volume.enter(State::PartialSuccess, reason);
    Ok(())
}

/// By their namespace on the destination.
pub fn by_namespace(volumes: &[Rc<Volume>]) -> BTreeMap<&str, Vec<Rc<Volume>>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for volume in volumes {
        groups
            .entry(volume.claim.target.namespace.as_deref().unwrap_or_default())
            .or_default()
            .push(volume.clone());
    }
    groups
}
