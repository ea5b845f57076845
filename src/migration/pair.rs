//! A ClusterPair's task: probes its destination on each change and at intervals.
//!
//! The status is for people. Runs never rely on it, since it may be stale or forged.

use std::rc::Rc;
use std::time::Duration;

use tracing::{Instrument, info, info_span};

use super::context::Shared;
use super::movers::missing_mover_right;
use crate::api::{ClusterPairStatus, Kind, Object, PairState, keys};
use crate::cluster::Severity;
use crate::controller::{Reconciler, Updates};
use crate::pairing::Connection;
use crate::supervision::{Failure, Result};

/// A pair that is broken is tried sooner, since somebody is probably mending it.
const RETRY_BROKEN: Duration = Duration::from_secs(10);
/// Enough for a Secret that arrives in the same manifest.
const SECRET_PATIENCE: Duration = Duration::from_secs(2);

pub struct Pairs(pub Rc<Shared>);

impl Reconciler for Pairs {
    fn needs_reconciling(&self, _: &Object) -> bool {
        true
    }

    async fn reconcile(self: Rc<Self>, mut updates: Updates) {
        let reference = updates.borrow().reference(&Kind::CLUSTER_PAIR);
        let span = info_span!("pair", pair = %reference.path());
        let (supervisor, changes) = (self.0.supervisor("pair", reference.path()), updates.clone());
        tokio::select! {
            None = supervisor.sustain(async || self.keep_probing(changes.clone()).await).instrument(span) => {}
            _ = updates.wait_for(Object::is_terminating) => {}
            () = self.0.stopping.cancelled() => {}
        }
    }
}

impl Pairs {
    async fn keep_probing(&self, mut updates: Updates) -> Result<()> {
        loop {
            self.0.stork.leaves().await;
            let pair = updates.borrow_and_update().clone();
            let is_a_new_question = |now: &Object| {
                now.at("/spec") != pair.at("/spec")
                    || now.annotation(keys::PROBE) != pair.annotation(keys::PROBE)
            };
            tokio::select! {
                probed = self.probe_and_rest(&pair) => probed.map_err(Failure::transient)?,
                true = async { updates.wait_for(is_a_new_question).await.is_ok() } => {}
            }
        }
    }

    async fn probe_and_rest(&self, pair: &Object) -> Result<()> {
        let (source, config) = (&self.0.source, self.0.config());
        let observed_probe = pair.annotation(keys::PROBE).unwrap_or_default().to_owned();
        let status = ClusterPairStatus { observed_probe, ..self.probe(pair).await.unwrap_or_else(broken) };
        if pair.parse::<ClusterPairStatus>("status").ok().as_ref() != Some(&status) {
            let reference = pair.reference(&Kind::CLUSTER_PAIR);
            source.once().write_status(&reference, pair.uid(), &status).await?;
            let (severity, message) = match status.reason.as_str() {
                "" => (Severity::Normal, "The destination is ready"),
                reason => (Severity::Warning, reason),
            };
            info!("{message}");
            source
                .publish_event(&reference, pair.uid(), severity, &status.storage_status.to_string(), message)
                .await;
        }
        let interval = config.pairs.probe_interval;
        tokio::time::sleep(if status.reason.is_empty() { interval } else { interval.min(RETRY_BROKEN) })
            .await;
        Ok(())
    }

    async fn probe(&self, pair: &Object) -> Result<ClusterPairStatus> {
        let Connection { cluster, .. } = self.0.pairing.connect(pair, SECRET_PATIENCE).await?;
        cluster.ping().await?;
        let cluster = cluster.impatient(RETRY_BROKEN);
        let own = pair.namespace().unwrap_or_default();
        // `drover pair` notes where a tenant's rights lie, if that is not under the same name.
        let namespace = pair.annotation(keys::DESTINATION_NAMESPACE).unwrap_or(own);
        let missing = missing_mover_right(&cluster, Some(namespace)).await?;
        Ok(ClusterPairStatus {
            scheduler_status: PairState::Ready,
            storage_status: if missing.is_some() { PairState::Error } else { PairState::Ready },
            remote_storage_id: cluster.identity().await?.unwrap_or_default(),
            reason: missing.map_or_else(String::new, |resource| {
                format!("the credentials may not create {resource} in {namespace}, so no volume can be copied; grant that")
            }),
            ..Default::default()
        })
    }
}

fn broken(failure: Failure) -> ClusterPairStatus {
    let [scheduler_status, storage_status] = [PairState::Error; 2];
    ClusterPairStatus { scheduler_status, storage_status, reason: failure.to_string(), ..Default::default() }
}
