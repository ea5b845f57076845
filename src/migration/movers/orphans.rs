//! Movers whose run has gone.

use tracing::info;

use super::sweep::{source_parts, within};
use crate::api::{Object, ObjectRef, is_final, keys, names};
use crate::apply::movers::{COMPONENT, PARTS};
use crate::cluster::{Cluster, ClusterError, Dependents};
use crate::migration::context::Store;
use crate::telemetry::TOTALS;

/// Only `source`'s own, since the runs of other clusters' movers cannot be seen from here.
pub async fn sweep_orphans(
    source: &Cluster,
    cluster: &Cluster,
    namespace: Option<&str>,
) -> Result<(), ClusterError> {
    let Some(identity) = source.identity().await? else { return Ok(()) };
    let own = format!("{}={COMPONENT},{}={identity}", keys::COMPONENT, keys::SOURCE_CLUSTER);
    let more = if cluster.server() == source.server() { source_parts(source).await? } else { Vec::new() };
    for kind in PARTS.iter().chain(&more) {
        // Listed before its run is looked for, so that a new run is never missed.
        for object in cluster.list_if_served(&within(kind, namespace).labelled(&own)).await? {
            if !object.is_terminating() && live_run_of(source, &object).await?.is_none() {
                cluster.delete(kind, &object, Dependents::Delete).await?;
                TOTALS.movers_swept.inc();
                info!(object = %object.reference(kind), cluster = cluster.name(), "swept, since its run has gone");
            }
        }
    }
    Ok(())
}

/// What holds the Migration that made this part of a mover, unless that has ended.
pub async fn live_run_of(source: &Cluster, mover: &Object) -> Result<Option<ObjectRef>, ClusterError> {
    let note = |key| mover.annotation(key).filter(|name| names::is_subdomain(name));
    let Some((namespace, name)) = note(keys::MIGRATION_NAMESPACE).zip(note(keys::MIGRATION_NAME)) else {
        return Ok(None);
    };
    let is_its = |migration: &Object| Some(migration.uid()) == mover.label(keys::RUN);
    let found = Store::find(source, namespace, name, is_its).await?;
    Ok(found.filter(|(_, migration)| !is_final(migration)).map(|(store, _)| store.holder))
}
