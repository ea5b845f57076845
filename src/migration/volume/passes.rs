//! Passes over all the claims of a run, and the movers that stay between them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::rc::Rc;

use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use futures::stream::FuturesUnordered;
use tracing::warn;

use super::actor::{Pass, make_pass};
use super::claim::Volume;
use super::movers::Movers;
use super::{binding, comeback, commit, snapshot, survey, sweep_destination, sweep_source};
use crate::api::{Kind, Stage, State};
use crate::apply::{Order, claim_users};
use crate::migration::ledger::Fact;
use crate::migration::run::Run;
use crate::supervision::{Failure, Permit, Permits};

pub struct Passes<'a> {
    run: &'a Run,
    volumes: &'a [Rc<Volume>],
}

impl<'a> Passes<'a> {
    pub fn new(run: &'a Run, volumes: &'a [Rc<Volume>]) -> Self {
        Self { run, volumes }
    }

    /// Comes before any claim or object is written. See [`comeback`].
    pub async fn adopt_originals(&self) -> Result<(), Failure> {
        let returning = comeback::find(self.volumes).await?;
        if returning.is_empty() {
            return Ok(());
        }
        self.allow_movers().await?;
        let inspections =
            returning.iter().map(async |(volume, _)| (*volume, make_pass(volume, Pass::Inspection).await));
        self.sum_up(join_all(inspections).await)?;
        comeback::adopt(&returning).await
    }

    pub async fn prepare(&self) -> Result<(), Failure> {
        self.allow_movers().await?;
        commit::resume(self.volumes).await?;
        binding::bind_as_the_application_would(self.run, self.volumes).await
    }

    async fn allow_movers(&self) -> Result<(), Failure> {
        let reporter = &self.run.reporter;
        reporter.tell(Fact::Entered(Stage::Volumes));
        self.volumes.iter().for_each(|volume| volume.enter(State::Pending, "Waiting for its turn"));
        reporter.commit(Fact::MoverNamespaces(self.namespaces())).await?;
        self.carry_pull_secrets().await
    }

    pub async fn only(&self) -> Result<(), Failure> {
        self.all(Pass::Only).await
    }

    /// Leaves the movers running, and gives the bytes that it had to send.
    pub async fn warm(&self) -> Result<u64, Failure> {
        let sent =
            || self.volumes.iter().map(|volume| volume.entry().bytes_sent).fold(0, u64::saturating_add);
        let warm = async |volume: &'a Rc<Volume>| {
            if volume.allows("ReadWriteOncePod")
                && !claim_users(&self.run.here(), &volume.claim.source).await?.is_empty()
            {
                if volume.method.is_none() {
                    volume.enter(State::Pending, "Waiting for its one pod to stop");
                    return Ok(());
                }
                snapshot::take(volume).await?;
            }
            make_pass(volume, Pass::Warm).await
        };
        let mut passes: FuturesUnordered<_> =
            self.volumes.iter().map(async |one| (one, warm(one).await)).collect();
        let (before, mut warmed, mut outcomes) = (sent(), FuturesUnordered::new(), Vec::new());
        while !passes.is_empty() {
            tokio::select! {
                Some((volume, outcome)) = passes.next() => {
                    warmed.push(stand_by(volume));
                    outcomes.push((volume, outcome));
                }
                Some(never) = warmed.next() => match never {},
            }
        }
        self.sum_up(outcomes).map(|()| sent() - before)
    }

    /// For whatever comes between two passes.
    pub async fn meanwhile<T>(&self, work: impl Future<Output = T>) -> T {
        let mut senders: FuturesUnordered<_> = self.volumes.iter().map(|volume| stand_by(volume)).collect();
        tokio::select! {
            biased;
            outcome = work => outcome,
            Some(never) = senders.next() => match never {},
        }
    }

    /// Taken first, so that a held or stopped application never waits for other runs' copies.
    pub async fn reserve(&self) -> Option<Permit> {
        self.volumes.first()?;

        Some(self.meanwhile(self.run.volume_permits().urgent().acquire()).await)
    }

    /// The caller holds the [reserved](Self::reserve) permit.
    pub async fn last(&self) -> Result<(), Failure> {
        self.all(Pass::Final { reserve: Permits::new(1).share(&self.run.subject.uid) }).await
    }

    /// Fixes the moment of each claim that is to be copied from a snapshot or clone.
    pub async fn take_snapshots(&self) -> Result<(), Failure> {
        try_join_all(self.volumes.iter().map(|volume| snapshot::take(volume))).await.map(drop)
    }

    pub async fn commit(&self) -> Result<(), Failure> {
        commit::all(self.volumes).await
    }

    /// A mover that lingered would keep a ReadWriteOnce volume from the application's node.
    pub async fn clear(&self) -> Result<(), Failure> {
        let (run, namespaces) = (self.run, self.namespaces());
        tokio::try_join!(
            sweep_source(&run.subject),
            sweep_destination(&run.subject, &run.destination.cluster, &namespaces),
        )?;
        run.reporter.tell(Fact::MoverNamespaces(Vec::new()));
        Ok(())
    }

    /// On the destination. A cutover has pods pull images wherever it has workloads.
    fn namespaces(&self) -> Vec<String> {
        let with_claims = self.volumes.iter().filter_map(|volume| volume.claim.target.namespace.as_deref());
        let all = self.run.destination_namespaces().filter(|_| self.run.spec().cutover);
        with_claims.chain(all).collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
    }

    /// Every volume gets as far as it can, so that the next run has less to do.
    async fn all(&self, pass: Pass) -> Result<(), Failure> {
        let passes = self.volumes.iter().map(async |volume| (volume, make_pass(volume, pass.clone()).await));
        self.sum_up(join_all(passes).await)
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
}

/// Between passes, a sender must still make way for an application that moves.
async fn stand_by(volume: &Volume) -> Infallible {
    let sender = Movers::sender_of(volume);
    if let Ok(Some(pod)) = sender.get().await {
        survey::wanted_elsewhere(volume, pod.text("/spec/nodeName")).await;
        if let Err(failure) = sender.delete().await {
            warn!(%failure, "a mover is keeping a volume from its pod");
        }
    }
    std::future::pending().await
}
