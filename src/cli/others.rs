//! The clusters in which a command may look for the other side of something.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;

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
    let (pairing, admin_namespace, mut clusters) =
        (wary_pairing(cluster), Config::default().admin_namespace, Vec::new());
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

pub async fn through_pair(cluster: &Cluster, name: &str) -> anyhow::Result<Cluster> {
    let place = Kind::CLUSTER_PAIR.at(cluster.default_namespace(), name);
    let pair = cluster
        .get(&place)
        .await?
        .with_context(|| format!("{place} does not exist; check -n, or use --to"))?;
    let connection = wary_pairing(cluster).connect(&pair, Duration::ZERO).await;
    let connection = connection.with_context(|| format!("{place} cannot be used from here; use --to"))?;
    Ok(connection.cluster.impatient(PATIENCE).named(&format!("pair {name}")))
}

/// With no admin namespace every pair is vetted as a tenant's, so none can run a plugin on this machine.
fn wary_pairing(cluster: &Cluster) -> Pairing {
    Pairing::new(cluster, &Config { admin_namespace: String::new(), ..Config::default() }.into())
}
