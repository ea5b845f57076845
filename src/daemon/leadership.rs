//! Leader election on a Lease.
//!
//! A candidate times a Lease by how long it has seen it unchanged, so no two clocks need agree.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::{Cluster, ClusterError, Persist};
use crate::config::LeaderElection;
use crate::supervision::Tenure;
use crate::telemetry::TOTALS;

const HOLDER: &str = "/spec/holderIdentity";

#[derive(Clone, Copy)]
pub struct Terms {
    pub duration: Duration,
    /// A leader that cannot renew stands down this soon, well before anybody may replace it.
    pub patience: Duration,
    pub interval: Duration,
}

impl From<&LeaderElection> for Terms {
    fn from(settings: &LeaderElection) -> Self {
        Self {
            duration: settings.lease_duration,
            patience: settings.renew_deadline,
            interval: settings.retry_period,
        }
    }
}

#[derive(Clone)]
pub struct Election {
    cluster: Cluster,
    /// `None` when elections are off.
    lease: Option<ObjectRef>,
    terms: Terms,
    identity: String,
    stopping: CancellationToken,
}

/// Somebody else's hold, and when it was first seen as it now is.
type Sighting = Option<(Object, Instant)>;

impl Election {
    pub fn new(
        cluster: &Cluster,
        lease: Option<ObjectRef>,
        terms: Terms,
        stopping: &CancellationToken,
    ) -> Self {
        // Containers on a node's network share its name, and each may be process 1.
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self {
            cluster: cluster.once(),
            lease,
            terms,
            identity: format!("{host}_{}_{:x}", std::process::id(), Timestamp::now().as_nanosecond()),
            stopping: stopping.clone(),
        }
    }

    /// Runs `work` whenever this daemon leads, and drops it the moment that it does not.
    pub async fn while_leading(&self, work: impl AsyncFn()) {
        let Some(lease) = &self.lease else { return work().await };
        let is_leading = TOTALS.leader.get_or_create(&[("lease", lease.name.clone())]).clone();
        while let Some(elected) = self.stopping.run_until_cancelled(self.campaign(lease)).await {
            info!(lease = lease.name, "leading");
            is_leading.set(1);
            let (tenure, term) =
                (Arc::new(Tenure::until(elected + self.terms.patience)), CancellationToken::new());
            let (mut renewal, renewing) = (self.renew_apart(lease, &tenure, &term), term.drop_guard());
            let is_done = tokio::select! {
                biased;
                _ = &mut renewal => false,
                () = self.usurped(lease) => false,
                () = tenure.cover(work()) => true,
            };
            drop(renewing);
            tenure.end_now();
            if is_done {
                // A late renewal would take the Lease again.
                let _ = renewal.await;
                return self.resign(lease).await;
            }
            is_leading.set(0);
            warn!(lease = lease.name, "no longer leading");
        }
    }

    /// On a thread of its own, so that busy actors cannot make it late.
    fn renew_apart(
        &self,
        lease: &ObjectRef,
        tenure: &Arc<Tenure>,
        term: &CancellationToken,
    ) -> JoinHandle<()> {
        let (election, lease, tenure, term) = (self.clone(), lease.clone(), tenure.clone(), term.clone());
        spawn_blocking(move || {
            Handle::current().block_on(term.run_until_cancelled(election.keep(&lease, &tenure)));
        })
    }

    /// Sooner than the next renewal would find out.
    async fn usurped(&self, lease: &ObjectRef) {
        let is_anothers = |lease: &Object| !["", &self.identity].contains(&lease.text(HOLDER));
        // An election needs no more rights than to get, create and update.
        let may_watch =
            self.cluster.may("watch", &lease.kind.group, &lease.kind.plural, lease.namespace.as_deref());
        if may_watch.await.unwrap_or(false) {
            self.cluster.follow(lease).any(async |lease| lease.as_ref().is_some_and(is_anothers)).await;
        } else {
            std::future::pending().await
        }
    }

    async fn campaign(&self, lease: &ObjectRef) -> Instant {
        let mut sighting = None;
        loop {
            let asked = Instant::now();
            match self.try_to_hold(lease, &mut sighting).await {
                Ok(true) => return asked,
                Err(error) if !error.is_conflict() => warn!(%error, "cannot stand for election"),
                _ => {}
            }
            sleep(self.terms.interval).await;
        }
    }

    /// Returns when the Lease is lost.
    async fn keep(&self, lease: &ObjectRef, tenure: &Tenure) {
        loop {
            let renew = async {
                sleep(self.terms.interval).await;
                (Instant::now(), self.try_to_hold(lease, &mut None).await)
            };
            match timeout_at(tenure.end(), renew).await {
                Ok((asked, Ok(true))) => tenure.extend(asked + self.terms.patience),
                Ok((_, Err(error))) => warn!(%error, "cannot renew the Lease"),
                Ok((_, Ok(false))) | Err(_) => return,
            }
        }
    }

    async fn try_to_hold(&self, lease: &ObjectRef, sighting: &mut Sighting) -> Result<bool, ClusterError> {
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.terms.duration.as_secs_f64().ceil() as u64,
            "renewTime": format!("{:.6}", Timestamp::now()),
        });
        let Some(mut current) = self.cluster.get(lease).await? else {
            self.cluster
                .create(&Kind::LEASE, &Object::new(lease, json!({"spec": spec})), Persist::Yes)
                .await?;
            return Ok(true);
        };
        if !["", &self.identity].contains(&current.text(HOLDER)) {
            // The holder may have been promised longer than we would ask for.
            let promised = current.at("/spec/leaseDurationSeconds").as_u64().unwrap_or_default();
            let term = self.terms.duration.max(Duration::from_secs(promised));
            sighting.take_if(|(seen, _)| *seen != current);
            if sighting.get_or_insert_with(|| (current.clone(), Instant::now())).1.elapsed() < term {
                return Ok(false);
            }
        }
        current.set("/spec", spec);
        self.cluster.replace(&Kind::LEASE, &current, Persist::Yes).await?;
        Ok(true)
    }

    /// Spares the successor the wait.
    async fn resign(&self, lease: &ObjectRef) {
        let vacate = |lease: &mut Object| {
            if lease.text(HOLDER) == self.identity {
                lease.remove(HOLDER);
            }
            Ok::<_, ClusterError>(())
        };
        if let Err(error) = self.cluster.modify(lease, vacate).await {
            warn!(%error, "cannot give up the Lease, which will lapse");
        }
    }
}
