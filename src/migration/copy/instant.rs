//! Copying all the claims of a namespace as they were at one instant, while their application runs.
//!
//! One atomic snapshot fixes that instant, for one claim or a group of them: the *anchor*. Every
//! other claim is copied before it, and then looked at again after it. If none has changed, each
//! was at that instant as it is in its copy. If one has, the round is repeated.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::{join_all, try_join_all};
use tokio::time::sleep;

use super::commit;
use crate::api::{Consistency, Kind, Object};
use crate::apply::claim_users;
use crate::cluster::Dependents;
use crate::migration::claim::Claim;
use crate::migration::volume::{Pass, Priority, Snapshot, VolumeHandle, snapshot};
use crate::mover::Repeats;
use crate::supervision::Result;

/// An application that writes while it is held is unlikely to stop, and is waiting.
const PASSES_UNDER_HOLD: usize = 3;

/// A pre rule that is in force.
pub struct Hold<'a> {
    /// The UIDs of the pods that it keeps from writing.
    pub pods: &'a BTreeSet<String>,
    pub priority: Priority,
}

/// Volumes are known here by their index.
pub struct Instant<'a> {
    volumes: &'a mut [VolumeHandle],
    /// The volumes to be read from a snapshot, each with it once it has been taken.
    anchor: BTreeMap<usize, Option<Snapshot>>,
    group: Option<(Kind, Object)>,
    /// In how many rounds each has changed.
    changes: Vec<u32>,
}

impl<'a> Instant<'a> {
    pub fn new(volumes: &'a mut [VolumeHandle]) -> Self {
        Self { changes: vec![0; volumes.len()], volumes, anchor: BTreeMap::new(), group: None }
    }

    /// Does all that must fall within a hold. Failures are kept by the volumes' handles.
    pub async fn capture(&mut self, hold: Option<&Hold<'_>>) {
        let most = self.volumes[0].claim.run.config().migration.max_passes;
        let mut repeats = Repeats::up_to(if hold.is_some() { most.min(PASSES_UNDER_HOLD) } else { most });
        self.round(Priority::Ordinary, hold).await;
        while self.busy().is_some() && !self.has_failed() {
            let Some(pause) = repeats.next() else { break };
            self.release_snapshots().await;
            sleep(pause).await;
            self.round(Priority::Urgent, hold).await;
        }
    }

    /// Only once the hold is known to have lasted may a copy be called `Held`.
    pub fn credit_hold(&mut self, held_pods: &BTreeSet<String>) {
        for reading in self.volumes.iter_mut().flat_map(|volume| &mut volume.reading) {
            let is_held =
                !reading.users.is_empty() && reading.users.iter().all(|pod| held_pods.contains(pod));
            if is_held && reading.outcome.consistency == Consistency::Quiet {
                reading.outcome.consistency = Consistency::Held;
            }
        }
    }

    /// Copies the anchor, and the claims that need agree with nothing.
    pub async fn copy_the_rest(&mut self) {
        let is_in_vain =
            self.busy().is_some() && self.volumes.iter().any(VolumeHandle::has_a_whole_state_at_stake);
        if !is_in_vain {
            let anchor = std::mem::take(&mut self.anchor);
            let copy = async |(index, volume): (usize, &mut VolumeHandle)| {
                // The commit tries again.
                let _ = volume.dismiss_movers_unless_kept().await;
                let snapshot = match anchor.get(&index) {
                    Some(Some(taken)) => Some(taken.clone()),
                    None if !volume.claim.is_independent => return,
                    _ => take_snapshot(volume).await,
                };
                volume.pass(Pass::Copy { priority: Priority::Ordinary, confirms: false, snapshot }).await;
            };
            join_all(self.volumes.iter_mut().enumerate().map(copy)).await;
        }
        self.release_snapshots().await;
    }

    /// Does nothing unless every claim has been dealt with.
    pub async fn commit(&mut self) -> Result<()> {
        try_join_all(self.volumes.iter().map(VolumeHandle::dismiss_movers_unless_kept)).await?;
        match self.busy() {
            _ if self.has_failed() => Ok(()),
            Some(cause) => commit::torn(self.volumes, &cause).await,
            None if self.anchor.is_empty() => commit::whole(self.volumes).await,
            None => Ok(()),
        }
    }

    async fn round(&mut self, usual: Priority, hold: Option<&Hold<'_>>) {
        let priority = |otherwise| hold.map_or(otherwise, |hold| hold.priority.clone());
        let (singles, group) = self.choose_anchor(hold).await;
        self.anchor = singles.iter().chain(&group).map(|index| (*index, None)).collect();
        let others: Vec<_> = self.unanchored().collect();
        let is_alone = others.len() == 1 && self.anchor.is_empty();

        self.pass(&others, Pass::Copy { priority: priority(usual), confirms: is_alone, snapshot: None })
            .await;
        if !is_alone && self.busy().is_none() {
            self.take_anchor(&singles, &group).await;
            self.pass(&others, Pass::Confirm { priority: priority(Priority::Urgent) }).await;
        }
        let is_proved = self.busy().is_none();
        for index in others {
            let Some(reading) = &mut self.volumes[index].reading else { continue };
            self.changes[index] += u32::from(reading.changed.is_some());
            if is_proved && reading.outcome.consistency == Consistency::Live {
                reading.outcome.consistency = Consistency::Quiet;
            }
        }
    }

    async fn pass(&mut self, indices: &[usize], pass: Pass) {
        let chosen =
            self.volumes.iter_mut().enumerate().filter(|(index, _)| indices.binary_search(index).is_ok());
        join_all(chosen.map(|(_, volume)| volume.pass(pass.clone()))).await;
    }

    /// The claims that get a snapshot each, and those that get one as a group. The ones that a hold
    /// keeps still agree whenever theirs are taken. Of the rest, one snapshot goes where it does most.
    async fn choose_anchor(&self, hold: Option<&Hold<'_>>) -> (Vec<usize>, Vec<usize>) {
        let (mut singles, mut sets, mut groups) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for index in self.strict() {
            let claim = &self.volumes[index].claim;
            if claim.storage.method.is_some() && is_held(claim, hold).await {
                singles.push(index);
                continue;
            }
            sets.extend(claim.storage.method.as_ref().map(|_| vec![index]));
            claim.storage.group.iter().for_each(|class| groups.entry(class).or_default().push(index));
        }
        sets.extend(groups.into_values().filter(|group| group.len() > 1));
        let worth = |set: &Vec<usize>| {
            let mount_once =
                set.iter().filter(|index| self.volumes[**index].claim.storage.mounts_once).count();
            (set.iter().map(|index| self.changes[*index]).sum::<u32>(), mount_once, set.len())
        };
        let mut best = sets.into_iter().rev().max_by_key(worth).unwrap_or_default();
        if best.len() == 1 {
            singles.append(&mut best);
        }
        (singles, best)
    }

    async fn take_anchor(&mut self, singles: &[usize], group: &[usize]) {
        let chosen = self.volumes.iter_mut().enumerate().filter(|(index, _)| singles.contains(index));
        self.anchor
            .extend(join_all(chosen.map(async |(index, volume)| (index, take_snapshot(volume).await))).await);
        let members: Vec<_> = group.iter().map(|index| &*self.volumes[*index].claim).collect();
        let Some(class) = members.first().and_then(|first| first.storage.group.as_ref()) else { return };
        match snapshot::take_group(&members, class).await {
            Ok((object, snapshots)) => {
                self.group = Some((class.kind.clone(), object));
                self.anchor.extend(group.iter().copied().zip(snapshots.into_iter().map(Some)));
            }
            Err(failure) => group.iter().for_each(|index| self.volumes[*index].fail(&failure)),
        }
    }

    /// Whatever this misses, the run's sweep finds.
    async fn release_snapshots(&mut self) {
        let taken: Vec<_> =
            self.anchor.iter_mut().filter_map(|(index, taken)| Some((*index, taken.take()?))).collect();
        join_all(taken.iter().map(|(index, taken)| snapshot::release(&self.volumes[*index].claim, taken)))
            .await;
        if let Some((kind, group)) = self.group.take() {
            let _ = self.volumes[0].claim.source().delete(&kind, &group, Dependents::Delete).await;
        }
    }

    /// What kept the last round from being of one instant.
    fn busy(&self) -> Option<String> {
        self.unanchored().map(|index| &self.volumes[index]).find_map(
            |VolumeHandle { claim, reading, .. }| {
                let path = reading.as_ref()?.changed.as_ref()?;
                let place = if path == "." { String::new() } else { format!(", such as at {path}") };
                Some(format!("claim {} kept changing while it was read{place}", claim.item.source.path()))
            },
        )
    }

    fn has_failed(&self) -> bool {
        self.volumes.iter().any(|volume| volume.failure.is_some())
    }

    /// The volumes that must be of the same instant: neither independent nor skipped.
    fn strict(&self) -> impl Iterator<Item = usize> {
        (0..self.volumes.len()).filter(|index| {
            !self.volumes[*index].claim.is_independent && self.volumes[*index].skipped.is_none()
        })
    }

    fn unanchored(&self) -> impl Iterator<Item = usize> {
        self.strict().filter(|index| !self.anchor.contains_key(index))
    }
}

async fn take_snapshot(volume: &mut VolumeHandle) -> Option<Snapshot> {
    if volume.failure.is_some() {
        return None;
    }
    snapshot::take(&volume.claim).await.inspect_err(|failure| volume.fail(failure)).ok()?
}

async fn is_held(claim: &Claim, hold: Option<&Hold<'_>>) -> bool {
    let Some(hold) = hold else { return false };
    let users = claim_users(&claim.source(), &claim.item.source).await;
    users.is_ok_and(|users| !users.is_empty() && users.iter().all(|pod| hold.pods.contains(pod.uid())))
}
