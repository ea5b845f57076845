//! Removing what a rehearsal has made, found by its label.

use std::time::Duration;

use serde_json::json;

use crate::api::{Kind, Object, keys};
use crate::cluster::{Cluster, Dependents, Query};
use crate::migration::context::MigrationContext;
use crate::supervision::{Failure, Result};

const PATIENCE: Duration = Duration::from_secs(180);

/// Returns once its namespaces have gone.
pub async fn clear(migration: &MigrationContext, destination: &Cluster) -> Result<()> {
    let its_own = Query::all(&Kind::NAMESPACE).labelled(format!("{}={}", keys::REHEARSAL, migration.uid));
    let namespaces = destination.list_if_allowed(&its_own).await?;
    for namespace in &namespaces {
        for claim in destination.list(&Query::within(&Kind::CLAIM, namespace.name())).await? {
            let_go_of_volume(destination, &claim).await?;
        }
        destination.delete(&Kind::NAMESPACE, namespace, Dependents::Delete).await?;
    }
    if namespaces.is_empty() {
        return Ok(());
    }
    destination.wait_until_all(&its_own, PATIENCE, <[_]>::is_empty).await?.first().map_or(Ok(()), |stuck| {
        Err(Failure::permanent(format!(
            "namespace {0} is still being deleted on the destination; `kubectl describe namespace {0}` says why",
            stuck.name()
        )))
    })
}

/// Its class may keep volumes. One that is named after the claim's UID was made for it, and holds nothing else.
async fn let_go_of_volume(destination: &Cluster, claim: &Object) -> Result<()> {
    let name = claim.text("/spec/volumeName");
    if name.ends_with(claim.uid()) {
        match destination
            .patch(&Kind::VOLUME.named(name), &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}))
            .await
        {
            Err(error) if !error.is_not_found() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}
