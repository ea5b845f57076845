//! Movers whose run has gone.

use tracing::info;

use super::pod::has_ended;
use super::sweep::source_parts;
use crate::api::{Kind, Object, ObjectRef, is_final, keeps_movers, keys, names};
use crate::apply::movers::{COMPONENT, PARTS};
use crate::cluster::{Cluster, ClusterError, Dependents, Query};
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
        for object in cluster.list_if_served(&Query::of(kind, namespace).labelled(&own)).await? {
            if object.is_terminating() || live_run_of(source, &object).await?.is_some() {
                continue;
            }
            if !is_kept(source, cluster, &object).await? {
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
    let Some((namespace, name)) = maker(mover, keys::MIGRATION_NAME) else { return Ok(None) };
    if let Some(schedule) = maker(mover, keys::SCHEDULE_NAME).and(mover.label(keys::RUN)) {
        let runs =
            Query::within(&Kind::MIGRATION, namespace).labelled(format!("{}={schedule}", keys::SCHEDULE));
        let is_live = |run: &Object| run.annotation(keys::SCHEDULE_TYPE).is_some() && !is_final(run);
        return Ok(source
            .list(&runs)
            .await?
            .into_iter()
            .find(is_live)
            .map(|run| run.reference(&Kind::MIGRATION)));
    }
    let is_its = |migration: &Object| Some(migration.uid()) == mover.label(keys::RUN);
    let found = Store::find(source, &Kind::MIGRATION.at(namespace, name), is_its).await?;
    Ok(found.filter(|(_, migration)| !is_final(migration)).map(|(store, _)| store.holder))
}

/// Whether this is part of a running mover that waits for its schedule's next run.
async fn is_kept(source: &Cluster, cluster: &Cluster, part: &Object) -> Result<bool, ClusterError> {
    let Some((namespace, name)) = maker(part, keys::SCHEDULE_NAME) else { return Ok(false) };
    let is_its_keeper =
        |schedule: Object| Some(schedule.uid()) == part.label(keys::RUN) && keeps_movers(&schedule);
    Ok(source.get(&Kind::SCHEDULE.at(namespace, name)).await?.is_some_and(is_its_keeper)
        && cluster.get(&part.reference(&Kind::POD)).await?.is_some_and(|pod| !has_ended(&pod)))
}

/// The namespace and name of the Migration or schedule that the annotation `key` names.
fn maker<'a>(part: &'a Object, key: &str) -> Option<(&'a str, &'a str)> {
    let note = |key| part.annotation(key).filter(|name| names::is_subdomain(name));
    note(keys::MIGRATION_NAMESPACE).zip(note(key))
}
