//! The volume actors of one run, and the passes that they all make together.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{OptionFuture, join_all, try_join_all};

use super::{binding, commit, originals};
use crate::api::{Consistency, Kind, Stage};
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::movers::{Movers, sweep_destination, sweep_source};
use crate::migration::status::{RunEvent, VolumeEvent};
use crate::migration::volume::{Batch, Pass, VolumeHandle, ensure_destination_claim};
use crate::supervision::{Failure, Permit, Permits, Result, Share, try_each};

pub struct Volumes {
    run: Rc<RunContext>,
    /// By namespace.
    pub all: Vec<VolumeHandle>,
    pub batch: Batch,
    /// How long the last round of warm passes took, with the waits for permits and movers.
    pub last_warming: Duration,
}

impl Volumes {
    pub fn start(run: &Rc<RunContext>, claims: &[Rc<Claim>]) -> Self {
        let batch = Batch::new(run);
        let all = claims.iter().map(|claim| VolumeHandle::start(claim.clone(), &batch)).collect();
        Self { run: run.clone(), all, batch, last_warming: Duration::ZERO }
    }

    pub fn claims(&self) -> Vec<Rc<Claim>> {
        self.all.iter().map(|volume| volume.claim.clone()).collect()
    }

    pub fn by_namespace(&mut self) -> impl Iterator<Item = &mut [VolumeHandle]> {
        self.all.chunk_by_mut(|one, next| one.claim.item.source.namespace == next.claim.item.source.namespace)
    }

    /// Prepares for copying back into original claims, before anything is written. See [`originals`].
    pub async fn adopt_originals(&mut self) -> Result<()> {
        let returning = originals::find(&self.all).await?;
        if returning.iter().all(Option::is_none) {
            return Ok(());
        }
        self.allow_movers().await?;
        let stale_writes = originals::inspect(&mut self.all, &returning).await;
        self.outcome()?;
        originals::adopt(&mut self.all, &returning, &stale_writes).await
    }

    pub async fn prepare(&mut self) -> Result<()> {
        self.open().await?;
        self.bind().await
    }

    /// Finishes what an earlier run has left half committed.
    pub async fn open(&mut self) -> Result<()> {
        self.allow_movers().await?;
        try_join_all(self.by_namespace().map(|volumes| commit::resume(&volumes[0].claim))).await.map(drop)
    }

    /// On the destination, ahead of the passes that would.
    pub async fn create_claims(&self) -> Result<()> {
        let create = async |VolumeHandle { claim, .. }: &VolumeHandle| {
            ensure_destination_claim(claim, false)
                .await
                .map(drop)
                .map_err(|failure| failure.about(&claim.item.source))
        };
        try_each(&self.all, self.run.config().limits.volumes, create).await
    }

    pub async fn bind(&self) -> Result<()> {
        binding::bind_as_the_application_would(&self.run, &self.claims()).await
    }

    /// Leaves the movers running, and gives the bytes that it had to send. Every volume gets as far
    /// as it can, so that the next run has less to do.
    pub async fn warm(&mut self, is_wanted: impl Fn(&Claim) -> bool) -> Result<u64> {
        let before = self.bytes_sent();
        let wanted = self.all.iter_mut().filter(|volume| is_wanted(&volume.claim));
        join_all(wanted.map(|volume| volume.pass(Pass::Warm))).await;
        self.outcome().map(|()| self.bytes_sent().saturating_sub(before))
    }

    /// Taken first, so that a held or stopped application never waits for other runs' copies. Passes
    /// take turns at it through the share.
    pub async fn reserve(&self) -> (Option<Permit>, Share) {
        let urgent = self.run.volume_permits().urgent();
        let permit = OptionFuture::from(self.all.first().map(|_| urgent.acquire())).await;
        (permit, Permits::new(1).share(&self.run.migration.uid))
    }

    pub async fn final_pass(&mut self, reserved: &Share) -> Result<()> {
        join_all(self.all.iter_mut().map(|volume| volume.pass(Pass::Final { reserved: reserved.clone() })))
            .await;
        self.outcome()?;
        for VolumeHandle { claim, reading, skipped, .. } in &self.all {
            let is_final =
                reading.as_ref().is_some_and(|reading| reading.outcome.consistency == Consistency::Stopped);
            // A cutover leaves behind whatever it has not copied.
            let may_lack = !self.run.spec().cutover && (claim.is_independent || skipped.is_some());
            if (!is_final || skipped.is_some()) && !may_lack {
                let cause = skipped.as_deref().unwrap_or("something else writes to it; stop that");
                return Err(Failure::permanent(format!("{} has no final copy: {cause}", claim.item.source)));
            }
        }
        Ok(())
    }

    /// Follows the [final pass](Self::final_pass).
    pub async fn commit(&mut self) -> Result<()> {
        join_all(self.by_namespace().map(commit::whole)).await.into_iter().collect()
    }

    /// How long the final pass would take, unless some volume cannot be read until then.
    pub fn expected_final_pass(&self) -> Option<Duration> {
        let copied = self.all.iter().filter(|volume| volume.skipped.is_none());
        let each: Vec<_> = copied
            .map(|volume| volume.reading.as_ref().map(|last| last.forecast.final_pass + last.forecast.extra))
            .collect::<Option<_>>()?;
        let at_once = u32::try_from(self.run.config().limits.volumes).unwrap_or(u32::MAX);
        Some(each.iter().copied().max().unwrap_or_default().max(each.iter().sum::<Duration>() / at_once))
    }

    /// Once the application runs again: a look at every file of each source whose final pass went by its journal.
    pub async fn recheck(&self) -> Result<()> {
        let recheck = async |volume: &VolumeHandle| {
            let claim = &volume.claim.item.source;
            match volume.recheck().await {
                Ok(None) => {}
                Ok(Some(path)) => {
                    return Err(Failure::permanent(format!(
                        "{path} in {claim} has changed at the source, and the destination lacks that; find what wrote \
                         it, and carry it over by hand"
                    )));
                }
                // The journal was complete, so this was only a second opinion.
                Err(failure) => self.run.migration.warn("NotRechecked", &format!("{claim}: {failure}")).await,
            }
            Ok(())
        };
        try_each(&self.all, self.run.config().limits.volumes, recheck).await
    }

    /// Fails if any volume has.
    pub fn outcome(&self) -> Result<()> {
        let mut failures =
            self.all.iter().filter_map(|volume| Some((&volume.claim.item.source, volume.failure.as_ref()?)));
        let Some((claim, first)) = failures.next() else { return Ok(()) };
        let (failed, total) = (1 + failures.count(), self.all.len());
        Err(Failure::permanent(format!("{failed} of {total} volumes failed, first {claim}: {first}")))
    }

    /// Until the next pass.
    pub async fn dismiss_movers(&self) -> Result<()> {
        try_join_all(self.all.iter().map(VolumeHandle::dismiss_movers)).await?;
        try_join_all(self.all.iter().map(async |volume| Movers::receiver_of(&volume.claim).clear().await))
            .await
            .map(drop)
    }

    /// A mover that lingered would keep a ReadWriteOnce volume from the application's node. Those that a schedule keeps
    /// are watched for that.
    pub async fn remove_movers(&self) -> Result<()> {
        let RunContext { migration, clusters, reporter, .. } = &*self.run;
        let (destination, namespaces) = (&clusters.remote.cluster, self.namespaces());
        let kept = try_join_all(self.all.iter().map(VolumeHandle::keep_movers)).await?.concat();
        tokio::try_join!(
            sweep_source(migration, &kept),
            sweep_destination(migration, destination, &namespaces, &kept)
        )?;
        reporter.tell(RunEvent::MoverNamespaces(Vec::new()));
        Ok(())
    }

    fn bytes_sent(&self) -> u64 {
        let readings = self.all.iter().flat_map(|volume| &volume.reading);
        readings.fold(0, |sum, reading| reading.bytes_sent.saturating_add(sum))
    }

    async fn allow_movers(&self) -> Result<()> {
        self.run.reporter.tell(RunEvent::Entered(Stage::Volumes));
        for VolumeHandle { claim, .. } in &self.all {
            claim.report(VolumeEvent::Queued(claim.item.volume.clone().unwrap_or_default()));
        }
        self.run.reporter.commit(RunEvent::MoverNamespaces(self.namespaces())).await?;
        self.carry_pull_secrets().await
    }

    /// On the destination. A cutover has pods pull images wherever it has workloads.
    fn namespaces(&self) -> Vec<String> {
        let with_claims = self.all.iter().map(|volume| volume.claim.destination_namespace());
        let all = self.run.planner.destination_namespaces().filter(|_| self.run.spec().cutover);
        let read = self.run.planner.namespaces.iter().filter(|_| self.run.clusters.is_mirrored);
        with_claims
            .chain(all)
            .chain(read.map(String::as_str))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(str::to_owned)
            .collect()
    }

    /// Movers start before the objects are applied, and cannot wait for these.
    async fn carry_pull_secrets(&self) -> Result<()> {
        let RunContext { clusters, planner, .. } = &*self.run;
        let namespaces: BTreeSet<_> =
            self.all.iter().flat_map(|volume| &volume.claim.item.source.namespace).collect();
        for namespace in
            namespaces.into_iter().filter(|_| clusters.remote.pair.mover_image_pull_secret.is_empty())
        {
            for name in &self.run.config().mover.image_pull_secrets {
                let Some(secret) = clusters.source().get(&Kind::SECRET.at(namespace, name)).await? else {
                    continue;
                };
                let item = planner.item(&Kind::SECRET, secret).map_err(Failure::permanent)?;
                if clusters.destination(Some(namespace)).get(&item.target).await?.is_none() {
                    self.run.apply(item).await?;
                }
            }
        }
        Ok(())
    }
}
