//! Removes every mover of a run, found by its label, whatever state the run left them in.

use std::time::Duration;

use futures::future::try_join_all;

use crate::api::{ATTRIBUTES_CLASS, Kind, Object, ObjectRef, keys};
use crate::apply::movers::{COMPONENT, PARTS};
use crate::cluster::{Cluster, ClusterError, Dependents, Query};
use crate::migration::context::MigrationContext;
use crate::migration::snapshot_groups;
use crate::supervision::{Failure, Result};

/// A pod on a dead node never goes, and has been asked to.
const DEPARTURE: Duration = Duration::from_secs(30);

/// `kept` names the movers that are to stay.
pub async fn sweep_source(migration: &MigrationContext, kept: &[ObjectRef]) -> Result<()> {
    let namespace = (!migration.is_admin()).then(|| migration.namespace());
    let source = migration.shared.source.once();
    sweep(migration, &source, namespace, &source_parts(&source).await?, kept).await?;
    let label = snapshot_groups::label_of(&migration.uid);
    for claim in source.list_if_allowed(&Query::of(&Kind::CLAIM, namespace).labelled(&label)).await? {
        snapshot_groups::set_label(&source, &claim.reference(&Kind::CLAIM), &label, None).await?;
    }
    Ok(())
}

/// Also takes the copy's attributes class off its claims.
pub async fn sweep_destination(
    migration: &MigrationContext,
    cluster: &Cluster,
    namespaces: &[String],
    kept: &[ObjectRef],
) -> Result<()> {
    let clear = async |namespace: &String| {
        sweep(migration, cluster, Some(namespace), &[Kind::CLAIM], kept).await?;
        match set_final_classes(cluster, &Query::within(&Kind::CLAIM, namespace).labelled(of_run(migration)))
            .await
        {
            // No retry would help. A run that goes on applies its claims, and reports the refusal then.
            Err(error) if matches!(error.code(), Some(403 | 422)) => {
                migration.warn("ClassLeft", &format!("a claim keeps the class of the copy: {error}")).await;
                Ok::<_, Failure>(())
            }
            outcome => Ok(outcome?),
        }
    };
    try_join_all(namespaces.iter().map(clear)).await.map(drop)
}

async fn sweep(
    migration: &MigrationContext,
    cluster: &Cluster,
    namespace: Option<&str>,
    more_kinds: &[Kind],
    kept: &[ObjectRef],
) -> Result<()> {
    migration.creations.close();
    migration.creations.wait().await;
    let owners = Vec::from_iter([migration.uid.clone()].into_iter().chain(migration.schedule())).join(",");
    // A destination claim may have the run's label too.
    let movers = |kind: &Kind| {
        Query::of(kind, namespace).labelled(format!(
            "{} in ({owners}),{}={COMPONENT}",
            keys::RUN,
            keys::COMPONENT
        ))
    };
    let is_due = |part: &Object| !kept.contains(&part.reference(&Kind::POD));
    for kind in PARTS.iter().chain(more_kinds) {
        let found = match cluster.list_if_served(&movers(kind)).await {
            // Nothing was made where nothing may be read, and no retry would change that.
            Err(error) if error.is_forbidden() => return Ok(()),
            found => found?,
        };
        try_join_all(
            found
                .iter()
                .filter(|part| is_due(part))
                .map(|object| cluster.delete(kind, object, Dependents::Delete)),
        )
        .await?;
    }
    cluster.wait_until_all(&movers(&Kind::POD), DEPARTURE, |pods| !pods.iter().any(is_due)).await?;
    Ok(())
}

/// In one namespace, or in all.
/// What a sender reads a point in time through.
pub async fn source_parts(source: &Cluster) -> Result<Vec<Kind>, ClusterError> {
    Ok([Kind::CLAIM, Kind::SNAPSHOT].into_iter().chain(snapshot_groups::served_kind(source).await?).collect())
}

fn of_run(migration: &MigrationContext) -> String {
    format!("{}={}", keys::RUN, migration.uid)
}

/// Gives these claims their final class. One that was never bound has no volume to pay for.
async fn set_final_classes(cluster: &Cluster, claims: &Query) -> Result<(), ClusterError> {
    let switch = |claim: &mut Object| {
        let class = claim.annotation(keys::FINAL_CLASS).map(str::to_owned);
        if class.is_some() && claim.text("/status/phase") == "Bound" {
            claim.set(ATTRIBUTES_CLASS, class);
            claim.remove_annotation(keys::FINAL_CLASS);
            claim.retain_keys("/metadata/labels", |key| key != keys::RUN);
        }
        Ok::<_, ClusterError>(())
    };
    let claims = cluster.list_as(claims, |claim| Some(claim.reference(&Kind::CLAIM))).await?;
    try_join_all(claims.iter().map(|claim| cluster.modify(claim, switch))).await.map(drop)
}
