//! The clusters in which a command may look for the other side of something.

use std::collections::BTreeSet;
use std::time::Duration;

use super::connection::Flags;
use crate::api::{ClusterPairStatus, Kind, Object, PairState};
use crate::cluster::{Cluster, Query};
use crate::config::Config;
use crate::pairing::Pairing;

/// Somebody is waiting at a terminal.
const PATIENCE: Duration = Duration::from_secs(3);

/// Those of the `contexts` that local runs went to, those that this namespace's pairs lead to, and then the
/// administrator's.
pub async fn other_clusters(connection: &Flags, cluster: &Cluster, contexts: &[&str]) -> Vec<Cluster> {
    let mut config = Config::default();
    // With no admin namespace every pair is vetted as a tenant's, so none can run a plugin on this machine.
    let admin_namespace = std::mem::take(&mut config.admin_namespace);
    let (pairing, mut clusters) = (Pairing::new(cluster, &config.into()), Vec::new());
    for context in contexts.iter().filter(|name| !name.is_empty()).collect::<BTreeSet<_>>() {
        clusters.extend(connection.with_context(context).connect().await);
    }
    let is_ready = |pair: &Object| {
        pair.parse("status")
            .is_ok_and(|status: ClusterPairStatus| status.scheduler_status == PairState::Ready)
    };
    for namespace in [cluster.default_namespace(), &admin_namespace] {
        let mut pairs =
            cluster.list(&Query::within(&Kind::CLUSTER_PAIR, namespace)).await.unwrap_or_default();
        pairs.sort_by_key(|pair| (!is_ready(pair), pair.created()));
        for pair in pairs {
            let connection = pairing.connect(&pair, Duration::ZERO).await;
            clusters.extend(connection.map(|connection| connection.cluster.impatient(PATIENCE)));
        }
    }
    clusters
}
