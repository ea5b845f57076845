//! The copy driver: a new claim on the destination, filled by a pair of movers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use futures::stream::FuturesUnordered;
use tracing::warn;

use super::actor::{Pass, make_pass};
use super::claim::Volume;
use super::movers::Movers;
use super::survey::{self, Usage};
use super::{Driver, binding, checks, class, record, sweep_destination, sweep_source};
use crate::api::{CopyState, Kind, Stage, State, keys};
use crate::apply::Order;
use crate::migration::inventory::Inventory;
use crate::migration::ledger::Fact;
use crate::migration::lifecycle::Subject;
use crate::migration::run::Run;
use crate::plan::{Item, Links, Step};
use crate::supervision::{Failure, Permits};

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
        let ledger = run.reporter.ledger().await?;
        let claims = run.read(|kind| kind.is(&Kind::CLAIM)).await?;
        let mut by_namespace: BTreeMap<&str, Vec<&Item>> = BTreeMap::new();
        for claim in claims.bound_claims() {
            by_namespace
                .entry(claim.source.namespace.as_deref().unwrap_or_default())
                .or_default()
                .push(claim);
        }
        let survey = async |(namespace, claims): (&str, Vec<&Item>)| {
            let names: Vec<_> = claims.iter().map(|claim| claim.source.name.as_str()).collect();
            let usage = Usage::of(run, namespace, &names).await?;
            let volume =
                |claim: &Item| Volume::new(run, claim.clone(), &usage, ledger.bytes_sent(&claim.source));
            Ok::<Vec<_>, Failure>(claims.into_iter().map(volume).collect())
        };
        let volumes = try_join_all(by_namespace.into_iter().map(survey)).await?.concat();
        Ok(Self { run, volumes, is_resumed: ledger.volumes_are_done() })
    }

    fn destination_namespaces(&self) -> Vec<String> {
        let namespaces = self.volumes.iter().filter_map(|volume| volume.claim.target.namespace.clone());
        namespaces.collect::<BTreeSet<_>>().into_iter().collect()
    }

    async fn copy(&self) -> Result<(), Failure> {
        let (run, namespaces) = (self.run, self.destination_namespaces());
        run.reporter.tell(Fact::Entered(Stage::Volumes));
        self.volumes.iter().for_each(|volume| volume.enter(State::Pending, "Waiting for its turn"));
        run.reporter.commit(Fact::MoverNamespaces(namespaces.clone())).await?;
        self.carry_pull_secrets().await?;
        binding::bind_as_the_application_would(run, &self.volumes).await?;

        if run.rules.hold_the_application() {
            self.copy_under_hold().await?;
        } else {
            let quiesced = run.rules.around(self.pass(Pass::Only)).await?;
            quiesced.output.and(quiesced.post_rule)?;
        }

        // A mover that lingered would keep a ReadWriteOnce volume from the application's node.
        tokio::try_join!(
            sweep_source(&run.subject),
            sweep_destination(&run.subject, &run.destination.cluster, &namespaces),
        )?;
        run.reporter.tell(Fact::MoverNamespaces(Vec::new()));
        Ok(())
    }

    /// A copy of files is no snapshot, so most of it is made before the application is held.
    async fn copy_under_hold(&self) -> Result<(), Failure> {
        let Subject { shared, uid, .. } = &*self.run.subject;
        let warm = async |volume| (volume, make_pass(volume, Pass::Warm).await);
        let mut passes: FuturesUnordered<_> = self.volumes.iter().map(warm).collect();
        let (mut warmed, mut outcomes) = (FuturesUnordered::new(), Vec::new());
        while !passes.is_empty() {
            tokio::select! {
                Some((volume, outcome)) = passes.next() => {
                    warmed.push(stand_by(volume));
                    outcomes.push((volume, outcome));
                }
                Some(()) = warmed.next() => {}
            }
        }
        self.sum_up(outcomes)?;
        // Taken first, so that a held application never waits for other runs' copies.
        let share = shared.volumes.urgent_share(uid);
        let _reserved = tokio::select! {
            permit = share.acquire() => permit,
            Some(()) = warmed.next() => share.acquire().await,
        };
        drop(warmed);
        let quiesced =
            self.run.rules.around(self.pass(Pass::Final { reserve: Permits::new(1).share(uid) })).await?;
        quiesced.output?;
        try_join_all(self.volumes.iter().map(|volume| finish_after_hold(volume, &quiesced.held))).await?;
        quiesced.post_rule
    }

    /// Every volume gets as far as it can, so that the next run has less to do.
    async fn pass(&self, pass: Pass) -> Result<(), Failure> {
        self.sum_up(
            join_all(self.volumes.iter().map(async |volume| (volume, make_pass(volume, pass.clone()).await)))
                .await,
        )
    }

    fn sum_up(&self, outcomes: Vec<(&Rc<Volume>, Result<(), Failure>)>) -> Result<(), Failure> {
        let mut failures =
            outcomes.into_iter().filter_map(|(volume, outcome)| Some((volume, outcome.err()?)));
        let Some((volume, failure)) = failures.next() else { return Ok(()) };
        let (failed, total, claim) = (1 + failures.count(), self.volumes.len(), &volume.claim.source);
        Err(Failure::permanent(format!("{failed} of {total} volumes failed, first {claim}: {failure}")))
    }

    /// Movers start before the objects are applied, and cannot wait for these.
    async fn carry_pull_secrets(&self) -> Result<(), Failure> {
        let run = self.run;
        let namespaces: BTreeSet<_> =
            self.volumes.iter().flat_map(|volume| &volume.claim.source.namespace).collect();
        for namespace in
            namespaces.into_iter().filter(|_| run.destination.pair.mover_image_pull_secret.is_empty())
        {
            for name in &run.config().mover.image_pull_secrets {
                let Some(secret) = run.here().get(&Kind::SECRET.at(namespace, name)).await? else { continue };
                let item = Rc::new(run.planner.item(&Kind::SECRET, secret).map_err(Failure::permanent)?);
                if run.there(Some(namespace)).get(&item.target).await?.is_none() {
                    run.applier(&item.target).apply(Order::new(item)).await?;
                }
            }
        }
        Ok(())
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
    async fn check(&self) -> Result<(), Failure> {
        if self.volumes.is_empty() || self.is_resumed {
            return Ok(());
        }
        checks::check(self.run, &self.volumes, &self.destination_namespaces()).await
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
    if volume.entry().status == State::Skipped {
        return Ok(());
    }
    let users = volume.quiet_users.take().unwrap_or_default();
    if !users.is_empty() && users.iter().all(|pod| held_pods.contains(pod.uid())) {
        record::mark_held(volume).await?;
    }
    volume.report(|entry| entry.status = State::Successful);
    Ok(())
}

/// Between passes, a sender must still make way for an application that moves.
async fn stand_by(volume: &Volume) {
    let sender = Movers::sender_of(volume);
    if let Ok(Some(pod)) = sender.get().await {
        survey::wanted_elsewhere(volume, pod.text("/spec/nodeName")).await;
        if let Err(failure) = sender.delete().await {
            warn!(%failure, "a mover is keeping a volume from its pod");
        }
    }
    std::future::pending().await
}
