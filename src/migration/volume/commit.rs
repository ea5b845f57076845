//! Committing what passes have staged: all the claims of a namespace, or none.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::{join_all, try_join_all};
use futures::{StreamExt, TryStreamExt, stream};
use tracing::warn;

use super::claim::Volume;
use super::movers::Movers;
use super::{record, transfer};
use crate::activation::staged;
use crate::api::{CopyState, Kind, Staged, State, WholeCopy, keys};
use crate::cluster::Query;
use crate::mover::PassReport;
use crate::supervision::Failure;
use crate::supervision::faults::die_if_asked;

#[derive(Clone)]
pub struct Uncommitted {
    /// `None` if it was made in place.
    pub staged: Option<Staged>,
    pub outcome: WholeCopy,
    pub report: PassReport,
}

/// Finishes the commits that an earlier run began. If one cannot be, a pass in place mends it.
pub async fn resume(volumes: &[Rc<Volume>]) -> Result<(), Failure> {
    let resume = async |(namespace, volumes): (&str, Vec<&Volume>)| {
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

/// A namespace in which any volume has failed keeps its earlier state.
pub async fn all(volumes: &[Rc<Volume>]) -> Result<(), Failure> {
    let is_sound =
        |volumes: &Vec<&Volume>| volumes.iter().all(|volume| volume.entry().status != State::Failed);
    let namespaces = by_namespace(volumes).into_values().filter(is_sound);
    join_all(namespaces.map(together)).await.into_iter().collect()
}

async fn together<'a>(volumes: Vec<&'a Volume>) -> Result<(), Failure> {
    let due: Vec<_> =
        volumes.into_iter().filter_map(|volume| Some((volume, volume.staged.take()?))).collect();
    let Some((first, _)) = due.first() else { return Ok(()) };
    for state in [CopyState::Complete, CopyState::Committing] {
        let mark = |(volume, pass): &'_ (&'a Volume, Uncommitted)| {
            Some(record::mark_staged(
                volume,
                Staged { outcome: Some(pass.outcome.clone()), ..pass.staged.clone()? },
                state,
            ))
        };
        try_join_all(due.iter().filter_map(mark)).await?;
    }
    die_if_asked("committing");
    let commit = async |(volume, pass): &(&Volume, Uncommitted)| {
        let outcome = commit(volume, pass).await;
        outcome.inspect_err(|failure| volume.enter(State::Failed, &failure.to_string()))
    };
    stream::iter(&due).map(Ok).try_for_each_concurrent(first.run.config().limits.volumes, commit).await
}

async fn commit(volume: &Volume, pass: &Uncommitted) -> Result<(), Failure> {
    volume.enter(State::InProgress, "Committing");
    let receiver = Movers::receiver_of(volume);
    let committed = match pass.staged {
        Some(_) => transfer::commit(volume, &receiver, &pass.outcome.checkpoint).await?,
        None => PassReport { checkpoint: pass.outcome.checkpoint.clone(), ..Default::default() },
    };
    let report = PassReport {
        skipped: [pass.report.skipped.clone(), committed.skipped].concat(),
        skipped_count: pass.report.skipped_count.saturating_add(committed.skipped_count),
        ..pass.report.clone()
    };
    let claim = record::mark_complete(
        volume,
        &WholeCopy { checkpoint: committed.checkpoint, ..pass.outcome.clone() },
    )
    .await?;
    let reason = record::sum_up(volume, &claim, &report).await?;
    receiver.delete().await?;
    volume.enter(State::Successful, &reason);
    Ok(())
}

fn by_namespace(volumes: &[Rc<Volume>]) -> BTreeMap<&str, Vec<&Volume>> {
    let mut groups: BTreeMap<_, Vec<&Volume>> = BTreeMap::new();
    for volume in volumes {
        groups.entry(volume.claim.target.namespace.as_deref().unwrap_or_default()).or_default().push(volume);
    }
    groups
}
