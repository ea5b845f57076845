//! Copying all the claims of a namespace as they were at one instant, while their application runs.
//!
//! One atomic snapshot fixes that instant, for one claim or a group of them: the *anchor*. Every
//! other claim is copied before it, and then looked at again after it. If none has changed, each
//! was at that instant as it is in its copy. If one has, the round is repeated.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use futures::future::join_all;
use tokio::time::sleep;

use super::actor::{Pass, Turn};
use super::claim::Volume;
use super::commit::{self, Verdict};
use super::passes::Passes;
use super::{group, snapshot};
use crate::api::{Consistency, Kind, Object};
use crate::apply::claim_users;
use crate::cluster::Dependents;
use crate::migration::run::Run;
use crate::mover::Repeats;
use crate::supervision::Failure;

/// An application that writes while it is held is unlikely to stop, and is waiting.
const PASSES_UNDER_HOLD: usize = 3;

/// A pre rule that is in force.
pub struct Hold<'a> {
    /// The UIDs of the pods that it keeps from writing.
    pub pods: &'a BTreeSet<String>,
    pub turn: Turn,
}

pub struct Instant<'a> {
    run: &'a Run,
    volumes: Vec<Rc<Volume>>,
    /// Those whose snapshots have been taken, or could have been, and are yet to be read.
    anchor: RefCell<Vec<Rc<Volume>>>,
    groups: RefCell<Vec<(Kind, Object)>>,
    /// By claim, in how many rounds it has changed.
    changes: RefCell<HashMap<String, u32>>,
}

impl<'a> Instant<'a> {
    pub fn new(run: &'a Run, volumes: Vec<Rc<Volume>>) -> Self {
        // Waiting movers sit on pods and attachments that `limits.volumes` is there to bound.
        let are_few = volumes.len() == 1 || run.rules.hold_the_application();
        volumes.iter().for_each(|volume| volume.keeps_movers.set(are_few && !volume.is_independent));
        Self {
            run,
            volumes,
            anchor: RefCell::default(),
            groups: RefCell::default(),
            changes: RefCell::default(),
        }
    }

    /// Does all that must fall within a hold. Failures show in the volumes' entries.
    pub async fn capture(&self, hold: Option<&Hold<'_>>) {
        let most = self.run.config().migration.max_passes;
        let mut repeats = Repeats::up_to(if hold.is_some() { most.min(PASSES_UNDER_HOLD) } else { most });
        let turn = |otherwise| hold.map_or(otherwise, |hold| hold.turn.clone());
        self.round(turn(Turn::Ordinary), hold).await;
        while self.busy().is_some() && !self.volumes.iter().any(|volume| volume.has_failed()) {
            let Some(pause) = repeats.next() else { break };
            self.release().await;
            self.passes().meanwhile(sleep(pause)).await;
            self.round(turn(Turn::Urgent), hold).await;
        }
    }

    /// Only once the hold is known to have lasted may a copy be called `Held`.
    pub fn credit_hold(&self, held_pods: &BTreeSet<String>) {
        for volume in &self.volumes {
            if let Some(reading) = volume.reading.borrow_mut().as_mut()
                && !reading.users.is_empty()
                && reading.users.iter().all(|pod| held_pods.contains(pod.uid()))
                && reading.outcome.consistency == Consistency::Quiet
            {
                reading.outcome.consistency = Consistency::Held;
            }
        }
    }

    /// Copies the anchor, and the claims that need agree with nothing.
    pub async fn copy_the_rest(&self) {
        let independent = self.volumes.iter().filter(|volume| volume.is_independent).cloned();
        let rest: Vec<_> = self.anchor.borrow().iter().cloned().chain(independent).collect();
        let is_in_vain =
            self.busy().is_some() && self.volumes.iter().any(|volume| volume.has_a_whole_state_at_stake());
        if !is_in_vain {
            let work = async {
                join_all(rest.iter().filter(|volume| volume.snapshot.borrow().is_none()).map(take_snapshot))
                    .await;
                Passes::new(self.run, &rest).each(Pass::Copy { turn: Turn::Ordinary, confirms: false }).await;
            };
            let _ = tokio::join!(self.dismiss_movers(), work);
            self.anchor.take();
        }
        self.release().await;
    }

    /// Does nothing unless every claim has been dealt with.
    pub async fn commit(&self) -> Result<(), Failure> {
        self.dismiss_movers().await?;
        match self.busy() {
            _ if self.volumes.iter().any(|volume| volume.has_failed()) => Ok(()),
            Some(cause) => commit::together(&self.volumes, Verdict::Torn { cause }).await,
            None if self.anchor.borrow().is_empty() => commit::together(&self.volumes, Verdict::Whole).await,
            None => Ok(()),
        }
    }

    async fn round(&self, turn: Turn, hold: Option<&Hold<'_>>) {
        let (held, together) = self.choose_anchor(hold).await;
        let anchor = [&held[..], &together].concat();
        let is_anchored = |volume: &Rc<Volume>| anchor.iter().any(|other| Rc::ptr_eq(volume, other));
        let others: Vec<_> = self.strict().filter(|volume| !is_anchored(volume)).cloned().collect();
        let is_alone = others.len() == 1 && anchor.is_empty();
        self.anchor.replace(anchor);

        let passes = Passes::new(self.run, &others);
        passes.each(Pass::Copy { turn: turn.clone(), confirms: is_alone }).await;
        if !is_alone && self.busy().is_none() {
            let take = async {
                tokio::join!(join_all(held.iter().map(take_snapshot)), self.take_together(&together))
            };
            passes.meanwhile(take).await;
            let turn = if hold.is_some() { turn } else { Turn::Urgent };
            passes.each(Pass::Confirmation { turn }).await;
        }
        let is_proved = self.busy().is_none();
        for volume in &others {
            let Some(reading) = &mut *volume.reading.borrow_mut() else { continue };
            *self.changes.borrow_mut().entry(volume.claim.source.name.clone()).or_default() +=
                u32::from(reading.changed.is_some());
            if is_proved && reading.outcome.consistency == Consistency::Live {
                reading.outcome.consistency = Consistency::Quiet;
            }
        }
    }

    /// The claims that the hold keeps still, whose snapshots agree whenever they are taken, and
    /// then the set that one snapshot does the most for.
    async fn choose_anchor(&self, hold: Option<&Hold<'_>>) -> (Vec<Rc<Volume>>, Vec<Rc<Volume>>) {
        let (mut held, mut sets, mut groups) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for volume in self.strict() {
            if volume.storage.method.is_some() && is_held(volume, hold).await {
                held.push(volume.clone());
                continue;
            }
            sets.extend(volume.storage.method.as_ref().map(|_| vec![volume.clone()]));
            volume
                .storage
                .group
                .iter()
                .for_each(|class| groups.entry(class).or_default().push(volume.clone()));
        }
        sets.extend(groups.into_values().filter(|group| group.len() > 1));
        let changes = self.changes.borrow();
        let worth = |set: &Vec<Rc<Volume>>| {
            let changes: u32 = set.iter().filter_map(|volume| changes.get(&volume.claim.source.name)).sum();
            (changes, set.iter().filter(|volume| volume.storage.mounts_once).count(), set.len())
        };
        (held, sets.into_iter().rev().max_by_key(worth).unwrap_or_default())
    }

    async fn take_together(&self, volumes: &[Rc<Volume>]) {
        let [first, _, ..] = volumes else { return drop(join_all(volumes.iter().map(take_snapshot)).await) };
        let Some(class) = &first.storage.group else { return };
        match group::take(volumes, class).await {
            Ok(group) => self.groups.borrow_mut().push((class.kind.clone(), group)),
            Err(failure) => volumes.iter().for_each(|volume| volume.fail(&failure)),
        }
    }

    /// Whatever this misses, the run's sweep finds.
    async fn release(&self) {
        join_all(self.volumes.iter().map(|volume| snapshot::release(volume))).await;
        for (kind, group) in self.groups.take() {
            let _ = self.run.subject.shared.source.briefly().delete(&kind, &group, Dependents::Delete).await;
        }
    }

    async fn dismiss_movers(&self) -> Result<(), Failure> {
        self.volumes.iter().for_each(|volume| volume.keeps_movers.set(false));
        let dismissals =
            self.volumes.iter().map(|volume| volume.idle_movers.dismiss(&volume.claim.source_uid));
        join_all(dismissals).await.into_iter().collect()
    }

    /// What kept the last round from being of one instant.
    fn busy(&self) -> Option<String> {
        let anchor = self.anchor.borrow();
        self.strict().filter(|volume| !anchor.iter().any(|other| Rc::ptr_eq(volume, other))).find_map(
            |volume| {
                let path = volume.reading.borrow().as_ref()?.changed.clone()?;
                let place = if path == "." { String::new() } else { format!(", such as at {path}") };
                Some(format!("claim {} kept changing while it was read{place}", volume.claim.source.path()))
            },
        )
    }

    /// Those that must agree with each other, and are not known to be left alone.
    fn strict(&self) -> impl Iterator<Item = &Rc<Volume>> {
        self.volumes.iter().filter(|volume| !volume.is_independent && !volume.is_skipped())
    }

    fn passes(&self) -> Passes<'_> {
        Passes::new(self.run, &self.volumes)
    }
}

async fn take_snapshot(volume: &Rc<Volume>) {
    if !volume.has_failed()
        && let Err(failure) = snapshot::take(volume).await
    {
        volume.fail(&failure);
    }
}

async fn is_held(volume: &Volume, hold: Option<&Hold<'_>>) -> bool {
    let Some(hold) = hold else { return false };
    let users = claim_users(&volume.here(), &volume.claim.source).await;
    users.is_ok_and(|users| !users.is_empty() && users.iter().all(|pod| hold.pods.contains(pod.uid())))
}
