//! The copy driver: a new claim on the destination, filled by a pair of movers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use futures::TryFutureExt;
use futures::future::try_join_all;

use super::claim::Volume;
use super::snapshot::Offers;
use super::survey::Usage;
use super::{Driver, Passes, checks, class, record};
use crate::api::{CopyState, Finding, Gravity, Kind, Object, State, keys};
use crate::cluster::Query;
use crate::migration::inventory::Inventory;
use crate::migration::ledger::Ledger;
use crate::migration::run::Run;
use crate::plan::{Item, Links, Step};
use crate::supervision::Failure;

pub struct Copier<'a> {
    run: &'a Rc<Run>,
    volumes: Vec<Rc<Volume>>,
    /// The volumes were finished before a restart.
    is_resumed: bool,
}

/// What became of a bound claim's data.
enum Fate {
    Copied,
    /// The destination has somebody else's claim, and `onConflict` is `Skip`.
    LeftAlone,
    Late,
}

impl<'a> Copier<'a> {
    pub async fn new(run: &'a Rc<Run>) -> Result<Self, Failure> {
        let ledger = run.reporter.consult(Ledger::clone).await?;
        let claims = run.read(|kind| kind.is(&Kind::CLAIM)).await?;
        let mut by_namespace: BTreeMap<&str, Vec<&Item>> = BTreeMap::new();
        for claim in claims.bound_claims() {
            by_namespace
                .entry(claim.source.namespace.as_deref().unwrap_or_default())
                .or_default()
                .push(claim);
        }
        let wants_offers = run.spec().point_in_time != Some(false) && !by_namespace.is_empty();
        let offers = if wants_offers { Offers::read(&run.here()).await? } else { Offers::default() };
        let survey = async |(namespace, claims): (&str, Vec<&Item>)| {
            let names: Vec<_> = claims.iter().map(|claim| claim.source.name.as_str()).collect();
            let usage = Usage::of(run, namespace, &names).await?;
            let method = |claim: Object| {
                Some((usage.node_of(claim.name()).and(Some(claim.uid().to_owned()))?, offers.method(&claim)?))
            };
            // Only a claim that is in use is worth a snapshot.
            let mut methods = HashMap::new();
            if wants_offers && names.iter().any(|name| usage.node_of(name).is_some()) {
                methods.extend(run.here().list_as(&Query::within(&Kind::CLAIM, namespace), method).await?);
            }
            let volume = |claim: &Item| {
                let method = methods.get(&claim.source_uid).cloned();
                Volume::new(run, claim.clone(), &usage, method, ledger.bytes_sent(&claim.source))
            };
            Ok::<Vec<_>, Failure>(claims.into_iter().map(volume).collect())
        };
        let volumes = try_join_all(by_namespace.into_iter().map(survey)).await?.concat();
        Ok(Self { run, volumes, is_resumed: ledger.volumes_are_done() })
    }

    async fn copy(&self) -> Result<(), Failure> {
        let (rules, passes) = (&self.run.rules, Passes::new(self.run, &self.volumes));
        passes.adopt_originals().await?;
        passes.prepare().await?;
        let outcome = if rules.hold_the_application() {
            self.copy_around_hold().await?
        } else {
            let quiesced = rules.around(passes.take_snapshots().and_then(|()| passes.only())).await?;
            quiesced.output.and(quiesced.post_rule)
        };
        passes.commit().await.and(outcome)?;
        passes.clear().await
    }

    /// The outer error leaves nothing fit to commit. The inner one is that of single volumes.
    async fn copy_around_hold(&self) -> Result<Result<(), Failure>, Failure> {
        let (frozen, live): (Vec<_>, Vec<_>) =
            self.volumes.iter().cloned().partition(|volume| volume.method.is_some());
        let (from_snapshots, under_hold) = (Passes::new(self.run, &frozen), Passes::new(self.run, &live));
        // A copy of files is no snapshot, so most of it is made before the application is held.
        under_hold.warm().await?;
        let reserved = under_hold.reserve().await;
        let work = async {
            from_snapshots.take_snapshots().await?;
            Ok::<_, Failure>(under_hold.last().await)
        };
        let quiesced = self.run.rules.around(work).await?;
        drop(reserved);
        let outcome = quiesced.output?;
        try_join_all(live.iter().map(|volume| finish_after_hold(volume, &quiesced.held))).await?;
        quiesced.post_rule?;
        Ok(outcome.and(from_snapshots.only().await))
    }

    /// After a restart the status says that the volumes are done. It could be forged, so the
    /// destination's claim must agree.
    async fn fate(&self, volume: &Volume) -> Result<Fate, Failure> {
        if !self.is_resumed {
            return Ok(if volume.entry().status == State::Skipped { Fate::LeftAlone } else { Fate::Copied });
        }
        let (claim, planner) = (&volume.claim, &self.run.planner);
        Ok(match self.run.there(claim.target.namespace.as_deref()).get(&claim.target).await? {
            Some(live) if matches!(planner.decide(claim, &Links::Unknown, Some(&live)), Step::Skip(_)) => {
                Fate::LeftAlone
            }
            Some(live) if CopyState::of(&live) == Some(CopyState::Complete) => Fate::Copied,
            _ => Fate::Late,
        })
    }
}

impl Driver for Copier<'_> {
    fn volumes(&self) -> &[Rc<Volume>] {
        &self.volumes
    }

    async fn check(&self) -> Result<(), Failure> {
        let findings = checks::check(self.run, if self.is_resumed { &[] } else { &self.volumes }).await?;
        let blocker = findings.into_iter().find(|finding| finding.severity == Gravity::Blocker);
        blocker.map_or(Ok(()), |finding| Err(Failure::permanent(finding)))
    }

    async fn inspect(&self, _: &Inventory, venue: impl Fn(&str) -> String) -> Result<Vec<Finding>, Failure> {
        let rehearsals =
            try_join_all(self.volumes.iter().map(|volume| checks::rehearse(volume, &venue))).await?;
        Ok([checks::check(self.run, &self.volumes).await?, rehearsals.concat()].concat())
    }

    /// The passes make the claims.
    async fn rewrite_early(&self, inventory: &mut Inventory) -> Result<(), Failure> {
        inventory.items.retain(|item| item.volume.is_none());
        Ok(())
    }

    async fn start(&self) -> Result<Inventory, Failure> {
        if self.volumes.is_empty() {
            return self.run.read_between_rules().await;
        }
        if !self.is_resumed {
            self.copy().await?;
        }
        self.run.read_everything().await
    }

    async fn rewrite(&self, inventory: &mut Inventory) -> Result<(), Failure> {
        const LATE: &str =
            "was bound after the volumes had been copied, so its data has not moved; run again";
        let known: HashMap<_, _> =
            self.volumes.iter().map(|volume| (&volume.claim.source_uid, volume)).collect();
        let (mut late, mut starting) = (HashSet::new(), HashSet::new());
        for claim in inventory.bound_claims().cloned().collect::<Vec<_>>() {
            let volume = known.get(&claim.source_uid);
            match if let Some(volume) = volume { self.fate(volume).await? } else { Fate::Late } {
                Fate::Copied
                    if claim.owners.is_empty()
                        && volume.is_some_and(|volume| volume.consumer.family.is_empty()) => {}
                Fate::Copied => {
                    starting.extend(self.run.spec().start_applications.then_some(claim.source_uid))
                }
                Fate::LeftAlone => {
                    self.run.hold_back_users(inventory, &claim.source, "is somebody else's there")
                }
                Fate::Late => {
                    self.run.hold_back_users(inventory, &claim.source, LATE);
                    late.insert(claim.source_uid);
                }
            }
        }
        inventory.fail_where(|item| late.contains(&item.source_uid).then(|| format!("it {LATE}")));
        // Claims are applied before workloads, so the mark is there before the first write.
        for item in inventory.items.iter_mut().filter(|item| starting.contains(&item.source_uid)) {
            let mut claim = item.desired.unpack();
            claim.annotate(keys::STARTED, "true");
            item.desired = claim.pack();
        }
        Ok(())
    }

    async fn follow_up(&self) -> Result<(), Failure> {
        try_join_all(self.volumes.iter().map(|volume| class::report(volume))).await.map(drop)
    }
}

/// Only once the hold is known to have lasted may a copy be called `Held`.
async fn finish_after_hold(volume: &Volume, held_pods: &BTreeSet<String>) -> Result<(), Failure> {
    if matches!(volume.entry().status, State::Skipped | State::Failed) {
        return Ok(());
    }
    let users = volume.quiet_users.take().unwrap_or_default();
    if !users.is_empty() && users.iter().all(|pod| held_pods.contains(pod.uid())) {
        record::mark_held(volume).await?;
    }
    if volume.staged.borrow().is_none() {
        volume.report(|entry| entry.status = State::Successful);
    }
    Ok(())
}
