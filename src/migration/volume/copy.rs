//! The copy driver: a new claim on the destination, filled by a pair of movers.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use futures::future::{join_all, try_join_all};

use super::actor::Turn;
use super::claim::Volume;
use super::instant::{Hold, Instant};
use super::survey::Usage;
use super::unfit::withhold_unfit;
use super::{Driver, Passes, checks, class, commit, group, snapshot};
use crate::api::{CopyState, Finding, Gravity, Kind, Object, keys};
use crate::cluster::Query;
use crate::migration::inventory::Inventory;
use crate::migration::ledger::Ledger;
use crate::migration::run::Run;
use crate::plan::fitness;
use crate::plan::storage::{Classes, Storage};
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
        let classes = if by_namespace.is_empty() { Classes::default() } else { read_classes(run).await? };
        let idle_movers = Rc::default();
        let survey = async |(namespace, claims): (&str, Vec<&Item>)| {
            let names: Vec<_> = claims.iter().map(|claim| claim.source.name.as_str()).collect();
            let usage = Usage::of(run, namespace, &names).await?;
            let storage = |claim: Object| {
                let storage = classes.storage_of(&claim);
                // Only a claim that is in use is worth a snapshot.
                let is_wanted =
                    run.spec().point_in_time != Some(false) && usage.node_of(claim.name()).is_some();
                let plain = Storage { mounts_once: storage.mounts_once, ..Storage::default() };
                Some((
                    claim.uid().to_owned(),
                    (if is_wanted { storage } else { plain }, fitness::flaw(&claim)),
                ))
            };
            let found = run.here().list_as(&Query::within(&Kind::CLAIM, namespace), storage).await?;
            let mut found: HashMap<_, _> = found.into_iter().collect();
            let volume = |claim: &Item| {
                let (storage, flaw) = found.remove(&claim.source_uid).unwrap_or_default();
                Volume::new(
                    run,
                    claim.clone(),
                    &usage,
                    storage,
                    flaw,
                    &idle_movers,
                    ledger.bytes_sent(&claim.source),
                )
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
        let namespaces = commit::by_namespace(&self.volumes).into_values();
        let instants: Vec<_> = namespaces.map(|volumes| Instant::new(self.run, volumes)).collect();
        let (commits, post_rule) = if rules.hold_the_application() {
            let post_rule = self.capture_under_hold(&instants).await?;
            let finish = async |instant: &Instant<'_>| {
                // An application that may still be held is news that must not wait for a long copy.
                if post_rule.is_ok() {
                    instant.copy_the_rest().await;
                }
                instant.commit().await
            };
            (join_all(instants.iter().map(finish)).await, post_rule)
        } else {
            let copy = async |instant: &Instant<'_>| {
                instant.capture(None).await;
                instant.copy_the_rest().await;
                instant.commit().await
            };
            let quiesced = rules.around(join_all(instants.iter().map(copy))).await?;
            (quiesced.output, quiesced.post_rule)
        };
        commits.into_iter().collect::<Result<(), _>>()?;
        passes.outcome().and(post_rule)?;
        passes.clear().await
    }

    /// The outer error leaves nothing fit to commit. The inner one is the post rule's.
    async fn capture_under_hold(&self, instants: &[Instant<'_>]) -> Result<Result<(), Failure>, Failure> {
        let is_read_live = |volume: &&Rc<Volume>| {
            let is_a_neighbour = |other: &Rc<Volume>| {
                !Rc::ptr_eq(volume, other)
                    && !other.is_independent
                    && other.claim.source.namespace == volume.claim.source.namespace
            };
            let has_a_snapshot = volume.storage.method.is_some()
                && (self.run.rules.have_a_background_action() || !self.volumes.iter().any(is_a_neighbour));
            !volume.is_independent && !has_a_snapshot && volume.storage.group.is_none()
        };
        let live: Vec<_> = self.volumes.iter().filter(is_read_live).cloned().collect();
        let passes = Passes::new(self.run, &live);
        // A copy of files is no snapshot, so most of it is made before the application is held.
        passes.warm().await?;
        let _reserved = passes.reserve().await;
        let turn = if live.is_empty() { Turn::Urgent } else { passes.reserved_turn() };
        let capture = async |pods: &_| {
            let hold = Hold { pods, turn };
            join_all(instants.iter().map(|instant| instant.capture(Some(&hold)))).await;
        };
        let quiesced = self.run.rules.around_hold(capture).await?;
        instants.iter().for_each(|instant| instant.credit_hold(&quiesced.held));
        Ok(quiesced.post_rule)
    }

    /// After a restart the status says that the volumes are done. It could be forged, so the
    /// destination's claim must agree.
    async fn fate(&self, volume: &Volume) -> Result<Fate, Failure> {
        if !self.is_resumed {
            return Ok(if volume.is_skipped() { Fate::LeftAlone } else { Fate::Copied });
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

    fn has_running_writers(&self) -> bool {
        !self.is_resumed && self.volumes.iter().any(|volume| volume.node.is_some() && !volume.is_independent)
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
        let unfit = withhold_unfit(self.run, inventory).await?;
        let (mut late, mut starting) = (HashSet::new(), HashSet::new());
        for claim in inventory.bound_claims().cloned().collect::<Vec<_>>() {
            let volume = known.get(&claim.source_uid);
            match if let Some(volume) = volume { self.fate(volume).await? } else { Fate::Late } {
                Fate::Copied if claim.source.namespace.as_ref().is_some_and(|own| unfit.contains(own)) => {}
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

async fn read_classes(run: &Run) -> Result<Classes, Failure> {
    let here = run.here();
    let (classes, groups) = tokio::join!(snapshot::read_classes(&here), group::read_classes(&here));
    Ok(Classes { groups: groups?, ..classes? })
}
