//! Reaching the other cluster of a standby.

use std::time::Duration;

use crate::api::Kind;
use crate::cluster::Cluster;
use crate::migration::Shared;
use crate::supervision::{Failure, Result};

/// How long another cluster is tried before it counts as out of reach.
const PATIENCE: Duration = Duration::from_secs(5);

/// Contacts nobody but this cluster.
pub async fn connect(shared: &Shared, namespace: &str, pair: &str) -> Result<Cluster> {
    let pair = Kind::CLUSTER_PAIR.at(namespace, pair);
    let found = shared.source.get(&pair).await?;
    let found = found.ok_or_else(|| {
        Failure::permanent(format!("{pair} does not exist; make it with `drover pair --both-ways`"))
    })?;
    Ok(shared.pairing.connect(&found, Duration::ZERO).await?.cluster.impatient(PATIENCE))
}
