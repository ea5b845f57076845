//! Runs that could lose data, or could not work, whatever they hold.

use super::marks::check_marks;
use crate::api::Kind;
use crate::cluster::Cluster;
use crate::migration::context::{Clusters, RunContext};
use crate::plan::Planner;
use crate::supervision::{Failure, Result};

/// Credentials that may create none of these are of no use to a run.
const EVERYDAY: [(&str, &str); 4] =
    [("", "configmaps"), ("", "persistentvolumeclaims"), ("", "secrets"), ("apps", "deployments")];

pub async fn refuse_what_is_unsafe(run: &RunContext) -> Result<()> {
    let RunContext { clusters, planner, .. } = run;
    refuse_to_migrate_onto_itself(clusters, planner).await?;
    check_marks(run).await?;
    check_rights(clusters, planner).await
}

pub async fn refuse_to_migrate_onto_itself(clusters: &Clusters, planner: &Planner) -> Result<()> {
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
