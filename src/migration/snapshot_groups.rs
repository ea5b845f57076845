//! The VolumeGroupSnapshot API, and the labels by which a group chooses its claims.

use crate::api::{Kind, Object, ObjectRef, keys, names};
use crate::cluster::{Cluster, ClusterError, Query};

const API_GROUP: &str = "groupsnapshot.storage.k8s.io";

/// In the version that the cluster prefers. Most serve none.
pub async fn served_kind(cluster: &Cluster) -> Result<Option<Kind>, ClusterError> {
    let catalog = cluster.discover(|group| group == API_GROUP).await?;
    Ok(catalog.preferred((API_GROUP, "VolumeGroupSnapshot")).cloned())
}

pub async fn read_classes(cluster: &Cluster) -> Result<Option<(Kind, Vec<Object>)>, ClusterError> {
    let Some(kind) = served_kind(cluster).await? else { return Ok(None) };
    let classes =
        Kind::discovered(API_GROUP, &kind.version, "VolumeGroupSnapshotClass", "volumegroupsnapshotclasses");
    Ok(Some((kind, cluster.list_if_allowed(&Query::all(&classes)).await?)))
}

/// A group chooses its claims by label. Each run has its own, so that two may take the same claim.
pub fn label_of(run: &str) -> String {
    format!("{}{}", keys::SNAPSHOT_GROUP_PREFIX, names::digest(&[run]))
}

pub async fn set_label(
    cluster: &Cluster,
    claim: &ObjectRef,
    label: &str,
    value: Option<&str>,
) -> Result<(), ClusterError> {
    let edit = |claim: &mut Object| {
        match value {
            Some(value) => claim.set_label(label, value),
            None => claim.retain_keys("/metadata/labels", |key| key != label),
        }
        Ok(())
    };
    cluster.modify(claim, edit).await.map(drop)
}
