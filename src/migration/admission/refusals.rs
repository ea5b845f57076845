//! Runs that could lose data, or could not work, whatever they hold.

use futures::future::try_join_all;

use crate::activation::{read_side, read_side_if_allowed};
use crate::api::{ActiveSide, Kind};
use crate::cluster::Cluster;
use crate::migration::context::Clusters;
use crate::plan::Planner;
use crate::supervision::{Failure, Result};

/// Credentials that may create none of these are of no use to a run.
const EVERYDAY: [(&str, &str); 4] =
    [("", "configmaps"), ("", "persistentvolumeclaims"), ("", "secrets"), ("apps", "deployments")];

pub async fn refuse_what_is_unsafe(clusters: &Clusters, planner: &Planner) -> Result<()> {
    refuse_to_migrate_onto_itself(clusters, planner).await?;
    tokio::try_join!(
        refuse_a_stale_source(clusters, planner),
        refuse_an_active_destination(clusters, planner)
    )?;
    check_rights(clusters, planner).await
}

async fn refuse_to_migrate_onto_itself(clusters: &Clusters, planner: &Planner) -> Result<()> {
    for namespace in planner.destination_namespaces().filter(|mapped| planner.namespaces.contains(*mapped)) {
        let is_itself = match &clusters.remote.identity {
            Some(identity) => *identity == planner.source_cluster,
            None => share_their_default_account(clusters, namespace).await?,
        };
        if is_itself {
            return Err(Failure::permanent(format!(
                "the pair leads back to the source cluster, where namespace {namespace} would be overwritten; \
                 pair with another cluster, or map every namespace to a new one with spec.namespaceMapping"
            )));
        }
    }
    Ok(())
}

/// Tells two clusters apart with no right outside the namespace.
async fn share_their_default_account(clusters: &Clusters, namespace: &str) -> Result<bool> {
    let account = Kind::SERVICE_ACCOUNT.at(namespace, "default");
    let theirs = clusters.destination(Some(namespace)).get_if_allowed(&account).await?;
    Ok(theirs
        .zip(clusters.source().get(&account).await?)
        .is_some_and(|(theirs, ours)| theirs.uid() == ours.uid()))
}

/// A side that has been cut over holds stale data, which must not reach the active one.
pub async fn refuse_a_stale_source(clusters: &Clusters, planner: &Planner) -> Result<()> {
    let check = async |namespace: &String| {
        let mark = read_side(&clusters.source(), namespace).await?;
        match mark.why_stale().filter(|_| !mark.is_about_another_part(&planner.spec.selectors)) {
            Some(reason) => Err(Failure::permanent(format!(
                "namespace {namespace} may be stale at the source, since {reason}; to migrate it all the same, \
                 delete its ConfigMap {}",
                ActiveSide::NAME
            ))),
            None => Ok(()),
        }
    };
    try_join_all(planner.namespaces.iter().map(check)).await.map(drop)
}

/// A failover without the source leaves no mark here until this daemon learns of it.
async fn refuse_an_active_destination(clusters: &Clusters, planner: &Planner) -> Result<()> {
    let check = async |namespace: &str| {
        let mark = read_side_if_allowed(&clusters.destination(Some(namespace)), namespace).await?;
        if mark.has_taken_over() {
            return Err(Failure::permanent(format!(
                "namespace {namespace} failed over to the destination at {}, which is now the active side; \
                 fail back, or to overwrite it, delete its ConfigMap {} there",
                mark.time,
                ActiveSide::NAME
            )));
        }
        Ok(())
    };
    try_join_all(planner.destination_namespaces().map(check)).await.map(drop)
}

async fn check_rights(clusters: &Clusters, planner: &Planner) -> Result<()> {
    let cluster = &clusters.remote.cluster;
    if cluster.may_create("", "configmaps", None).await? {
        return Ok(());
    }
    for namespace in planner.destination_namespaces() {
        if !may_create_anything(cluster, namespace).await? {
            return Err(Failure::permanent(format!(
                "unauthorised: the pair's credentials may create nothing in namespace {namespace} on the \
                 destination; grant them rights there, or make the pair again with `drover pair`"
            )));
        }
    }
    Ok(())
}

async fn may_create_anything(cluster: &Cluster, namespace: &str) -> Result<bool> {
    for (group, resource) in EVERYDAY {
        if cluster.may_create(group, resource, Some(namespace)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
