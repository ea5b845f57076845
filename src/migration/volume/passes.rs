//! Passes over all the claims of a run, and the movers that stay between them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::rc::Rc;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use tracing::warn;

use super::actor::{Pass, Turn, make_pass};
use super::claim::Volume;
use super::commit::Verdict;
use super::movers::Movers;
use super::{binding, comeback, commit, snapshot, survey, sweep_destination, sweep_source};
use crate::api::{Consistency, Kind, Stage, State};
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
        join_all(returning.iter().map(|(volume, _)| make_pass(volume, Pass::Inspection))).await;
        self.outcome()?;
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

    /// Leaves the movers running, and gives the bytes that it had to send.
    pub async fn warm(&self) -> Result<u64, Failure> {
        let sent =
            || self.volumes.iter().map(|volume| volume.entry().bytes_sent).fold(0, u64::saturating_add);
        let before = sent();
        self.each(Pass::Warm).await;
        self.outcome().map(|()| sent() - before)
    }

    /// Every volume gets as far as it can, so that the next run has less to do.
    pub(super) async fn each(&self, pass: Pass) {
        let one = async |volume: &'a Rc<Volume>| {
            match make_readable(volume, &pass).await {
                Ok(true) => make_pass(volume, pass.clone()).await,
                Ok(false) => {}
                Err(failure) => volume.fail(&failure),
            }
            volume
        };
        let mut passes: FuturesUnordered<_> = self.volumes.iter().map(one).collect();
        let mut done = FuturesUnordered::new();
        while !passes.is_empty() {
            tokio::select! {
                Some(volume) = passes.next() => done.push(stand_by(volume)),
                Some(never) = done.next() => match never {},
            }
        }
    }

    /// Fails if any volume has.
    pub fn outcome(&self) -> Result<(), Failure> {
        let mut failures = self.volumes.iter().filter(|volume| volume.has_failed());
        let Some(first) = failures.next() else { return Ok(()) };
        let (failed, total, claim) = (1 + failures.count(), self.volumes.len(), &first.claim.source);
        Err(Failure::permanent(format!(
            "{failed} of {total} volumes failed, first {claim}: {}",
            first.entry().reason
        )))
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

    /// For passes whose caller holds the [reserved](Self::reserve) permit.
    pub(super) fn reserved_turn(&self) -> Turn {
        Turn::Reserved(Permits::new(1).share(&self.run.subject.uid))
    }

    /// Over a source that has been stopped. The caller holds the [reserved](Self::reserve) permit.
    pub async fn last(&self) -> Result<(), Failure> {
        self.each(Pass::Copy { turn: self.reserved_turn(), confirms: false }).await;
        self.outcome()?;
        for volume in self.volumes {
            let consistency = volume.reading.borrow().as_ref().map(|reading| reading.outcome.consistency);
            // A cutover leaves behind whatever it has not copied.
            let may_lack = !self.run.spec().cutover && (volume.is_independent || volume.is_skipped());
            if (consistency != Some(Consistency::Stopped) || volume.is_skipped()) && !may_lack {
                let entry = volume.entry();
                let cause = if volume.is_skipped() {
                    &entry.reason
                } else {
                    "something else writes to it; stop that"
                };
                return Err(Failure::permanent(format!(
                    "{} has no final copy: {cause}",
                    volume.claim.source
                )));
            }
        }
        Ok(())
    }

    /// Follows the [last](Self::last) pass.
    pub async fn commit(&self) -> Result<(), Failure> {
        let namespaces = commit::by_namespace(self.volumes);
        let commits = namespaces.values().map(|volumes| commit::together(volumes, Verdict::Whole));
        join_all(commits).await.into_iter().collect()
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

/// Says whether there is to be a pass. A claim that only its pod can mount is read from a snapshot.
async fn make_readable(volume: &Volume, pass: &Pass) -> Result<bool, Failure> {
    if volume.is_skipped() || volume.has_failed() {
        return Ok(false);
    }
    let is_plain = !volume.storage.mounts_once || volume.snapshot.borrow().is_some();
    if is_plain || claim_users(&volume.run.here(), &volume.claim.source).await?.is_empty() {
        return Ok(true);
    }
    if volume.storage.method.is_none() && matches!(pass, Pass::Warm) {
        volume.enter(State::Pending, "Waiting for its one pod to stop");
        return Ok(false);
    }
    snapshot::take(volume).await.map(|()| true)
}

/// Between passes, a sender must still make way for an application that moves.
async fn stand_by(volume: &Volume) -> Infallible {
    let sender = Movers::sender_of(volume);
    if volume.idle_movers.has(&volume.claim.source_uid)
        && let Ok(Some(pod)) = sender.get().await
    {
        survey::wanted_elsewhere(volume, pod.text("/spec/nodeName")).await;
        if let Err(failure) = sender.delete().await {
            warn!(%failure, "a mover is keeping a volume from its pod");
        }
    }
    std::future::pending().await
}
