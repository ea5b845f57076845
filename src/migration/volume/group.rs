//! VolumeGroupSnapshots: one point in time for several claims.

use std::rc::Rc;

use futures::future::try_join_all;
use serde_json::json;

use super::claim::Volume;
use super::snapshot::{self, Snapshot, Until, Waiter};
use crate::api::{Kind, Object, ObjectRef, keys, names};
use crate::cluster::{Cluster, ClusterError, Query};
use crate::plan::storage::GroupClass;
use crate::supervision::Failure;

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

/// Returns once the moment is fixed. The caller deletes the group, and with it its members.
pub async fn take(volumes: &[Rc<Volume>], class: &GroupClass) -> Result<Object, Failure> {
    let first = &volumes[0];
    let snapshots: Vec<_> = volumes.iter().map(|volume| Snapshot::about_to_be_taken(volume)).collect();
    let (end, label) = (snapshot::end(first, &snapshots[0].name), label_of(&first.run.subject.uid));
    let (here, name) = (&end.cluster, end.pod.name.as_str());
    let label_all = async |value| {
        try_join_all(volumes.iter().map(|volume| set_label(here, &volume.claim.source, &label, value))).await
    };
    let taken = async {
        label_all(Some(name)).await?;
        let spec = json!({"volumeGroupSnapshotClassName": class.name, "source": {"selector": {"matchLabels": {&label: name}}}});
        end.create(class.kind.clone(), snapshot::manifest(first, &end, class.kind.clone(), spec)).await?;
        let waiter = Waiter { volume: first, cluster: here };
        let group = waiter.wait(&snapshot::beside(&end, class.kind.clone()), Until::Cut).await?;
        label_all(None).await?;
        Ok(group)
    };
    let group = taken.await.map_err(snapshot::or_copy_live)?;
    for (volume, snapshot) in volumes.iter().zip(snapshots) {
        volume.snapshot.replace(Some(Snapshot { group: Some(group.clone()), ..snapshot }));
    }
    Ok(group)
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
