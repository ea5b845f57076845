//! Parking a source that has been failed over, by whichever daemon can reach both sides.

use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use tracing::warn;

use super::copy::{self, Failovers};
use crate::activation::{Workloads, ask, has_a_copy_of, read_mark};
use crate::api::{Active, Author, Kind, MigrationSpec, Object, ObjectRef, Record, keys};
use crate::cluster::{Cluster, Persist, Query};
use crate::handover::{Epochs, Request};
use crate::plan::application::Application;
use crate::supervision::{Failure, Result};

const AT_ONCE: usize = 16;
const OPERATORS_TURN: Duration = Duration::from_secs(30);

pub struct Fence<'a> {
    pub source: &'a Cluster,
    pub standby: &'a Cluster,
    /// The schedule's, on the standby.
    pub copy: &'a Object,
    pub spec: &'a MigrationSpec,
    /// Only then may it touch a webhook configuration.
    pub is_admin: bool,
    /// Those that this daemon has authority over.
    pub failovers: Failovers,
}

#[derive(Default)]
pub struct Fenced {
    /// The namespaces that it has just parked.
    pub parked: Vec<String>,
    /// Some failover has been recorded, and has yet to mark either side.
    pub is_pending: bool,
}

impl Fence<'_> {
    /// A namespace that cannot be parked does not keep the others running.
    pub async fn raise(&self) -> Result<Fenced> {
        let raise =
            async |(namespace, failover): (&String, &String)| self.raise_in(namespace, failover).await;
        let outcomes: Vec<_> = stream::iter(&self.failovers).map(raise).buffered(AT_ONCE).collect().await;
        outcomes.into_iter().try_fold(Fenced::default(), |all, one| {
            let Fenced { parked, is_pending } = one?;
            Ok(Fenced { parked: [all.parked, parked].concat(), is_pending: all.is_pending || is_pending })
        })
    }

    /// After a failback, gives what is still parked. Whatever of that the standby lacks has gone nowhere, and may
    /// be started here.
    pub async fn lift(&self) -> Result<Vec<ObjectRef>> {
        let (workloads, mut parked) = (Workloads::discover(self.source).await?, Vec::new());
        for (namespace, failover) in &self.failovers {
            for workload in workloads.for_cutover(namespace, failover).chosen().await? {
                let copy = workload.kind.at(self.spec.destination_namespace(namespace), &workload.name);
                if self.standby.get(&copy).await?.is_none() {
                    let edit = |live: &mut Object| {
                        live.remove_annotation(keys::STOPPED_FOR);
                        Ok::<_, Failure>(())
                    };
                    self.source.modify(&workload, edit).await?;
                }
                parked.push(workload);
            }
        }
        Ok(parked)
    }

    /// Leaves out each namespace that holds no original of the standby's copies. For credentials that
    /// cannot read which cluster they lead to.
    pub async fn keep_to_originals(&mut self) -> Result<()> {
        let (source, standby) =
            tokio::try_join!(Workloads::discover(self.source), Workloads::discover(self.standby))?;
        for namespace in Vec::from_iter(self.failovers.keys().cloned()) {
            let copies =
                standby.within(self.spec.destination_namespace(&namespace)).list_with_claims().await?;
            if !has_a_copy_of(&copies, &source.within(&namespace).list_with_claims().await?) {
                self.failovers.remove(&namespace);
            }
        }
        Ok(())
    }

    async fn raise_in(&self, namespace: &str, failover: &str) -> Result<Fenced> {
        let mapped = self.spec.destination_namespace(namespace);
        let author = Author::new(&copy::original(self.copy), failover);
        let record = Record::new(author, mapped, &format!("pair {}", self.spec.cluster_pair));
        let record = Record { selectors: self.spec.selectors.clone(), ..record };
        let (mark, standbys) =
            tokio::try_join!(read_mark(self.source, namespace), read_mark(self.standby, mapped))?;
        if Request::Fence.check(&mark, &record, Epochs::default()).is_err() {
            return Ok(Fenced::default());
        }
        // A planned failover is a cutover, which stops its source itself.
        if !standbys.is_forced {
            return Ok(Fenced { is_pending: mark.active != Active::Elsewhere, ..Fenced::default() });
        }
        if !self.park(namespace, &record).await? {
            return Ok(Fenced::default());
        }
        warn!("namespace {namespace} has failed over, and its source is parked");
        Ok(Fenced { parked: vec![namespace.to_owned()], is_pending: false })
    }

    /// Says whether it had anything to do. Once finished it never has, so that it cannot park what a
    /// failback has started again.
    async fn park(&self, namespace: &str, failover: &Record) -> Result<bool> {
        let (uid, seen) = (&failover.author.uid, Epochs::default());
        let workloads = Workloads::discover(self.source).await?;
        let workloads = workloads.for_cutover(namespace, uid).sparing_webhooks(!self.is_admin);
        let listing = workloads.list_all().await?;
        if ask(self.source, namespace, Request::Fence, failover, seen).await?.is_err() {
            return Ok(false);
        }
        let claims = self.source.list(&Query::within(&Kind::CLAIM, namespace)).await?;
        // The standby also starts the copy of what the schedule has since ceased to select.
        let standby = Workloads::discover(self.standby).await?;
        let (standby, _) =
            standby.within(self.spec.destination_namespace(namespace)).kept_by(self.spec).await?;
        let mut started = standby.list_startable().await?;
        started.retain(|(kind, _)| !kind.is(&Kind::CLAIM));
        let application = Application::chosen_by(self.spec, &claims, &listing, workloads.registry())
            .and(Application::alike(&started, &listing, workloads.registry()));
        workloads.safeguard(&workloads.running(&listing, &application), Persist::Yes).await?;
        let stoppable = workloads.stoppable(&listing, &application);
        let operated = workloads.in_turn(&stoppable, &listing).await?;
        let (later, first): (Vec<_>, Vec<_>) =
            stoppable.into_iter().partition(|(_, one)| operated.defers(one));
        let stopped = stop_each(&workloads, &first, uid).await;
        // The standby runs already, so an operator that is slow to act is overruled.
        if let Err(failure) = workloads.await_stop(&operated, OPERATORS_TURN, drop).await {
            warn!(%failure, "parking an operator's workloads without it");
        }
        stopped
            .and(workloads.delete_leftovers(&operated).await)
            .and(stop_each(&workloads, &later, uid).await)?;
        ask(self.source, namespace, Request::FinishFence, failover, seen).await.map(|_| true)
    }
}

/// A workload that cannot be parked must not keep the others running.
async fn stop_each(workloads: &Workloads<'_>, stoppable: &[&(Kind, Object)], token: &str) -> Result<()> {
    let mut outcomes = Vec::new();
    for one_kind in stoppable.chunk_by(|one, other| one.0 == other.0) {
        outcomes.extend(join_all(one_kind.iter().map(async |one| workloads.stop(&[one], token).await)).await);
    }
    outcomes.into_iter().collect()
}
