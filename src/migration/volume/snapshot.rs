//! Points in time: a VolumeSnapshot or a clone, read through a claim that lasts for one pass.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::claim::Volume;
use super::end::End;
use super::manifests::Manifest;
use crate::api::{CLAIM_CAPACITY, Kind, Object, ObjectRef, RECLAIM_POLICY, keys, names};
use crate::apply::claim_users;
use crate::cluster::{Cluster, Dependents, Query};
use crate::supervision::Failure;

const OTHERWISE: &str = "mend that, or set spec.pointInTime to false to copy it live";

#[derive(Clone)]
pub enum Method {
    Snapshot { class: String },
    Clone,
}

#[derive(Clone)]
pub struct Snapshot {
    /// Of its claim, and of its VolumeSnapshot if it has one.
    pub name: String,
    /// No later than it was taken.
    pub asked: Instant,
    pub time: Timestamp,
}

/// What one cluster's storage can do.
#[derive(Default)]
pub struct Offers {
    storage: Vec<Object>,
    snapshots: Vec<Object>,
}

impl Offers {
    pub async fn read(cluster: &Cluster) -> Result<Self, Failure> {
        let list = async |kind: Kind| cluster.list_if_allowed(&Query::all(&kind)).await;
        let (storage, snapshots) = tokio::try_join!(list(Kind::STORAGE_CLASS), list(Kind::SNAPSHOT_CLASS))?;
        Ok(Self { storage, snapshots })
    }

    /// No API says whether a driver can clone, so its storage class must.
    pub fn method(&self, claim: &Object) -> Option<Method> {
        if keys::is_true(self.class_of(claim)?.annotation(keys::CLONES)) {
            return Some(Method::Clone);
        }
        // Any other would leave a snapshot behind for each pass.
        let class = self.snapshot_classes(claim).find(|class| class.text("/deletionPolicy") == "Delete")?;
        Some(Method::Snapshot { class: class.name().to_owned() })
    }

    /// The default first.
    pub fn snapshot_classes(&self, claim: &Object) -> impl Iterator<Item = &Object> {
        let driver = self.class_of(claim).map(|class| class.text("/provisioner"));
        let mut found: Vec<_> =
            self.snapshots.iter().filter(|class| Some(class.text("/driver")) == driver).collect();
        found.sort_by_key(|class| {
            !keys::is_true(class.annotation("snapshot.storage.kubernetes.io/is-default-class"))
        });
        found.into_iter()
    }

    fn class_of(&self, claim: &Object) -> Option<&Object> {
        self.storage.iter().find(|class| class.name() == claim.text("/spec/storageClassName"))
    }
}

/// Returns once the moment is fixed, and the application may go on.
pub async fn take(volume: &Volume) -> Result<(), Failure> {
    let Some(method) = &volume.method else { return Ok(()) };
    let (asked, time) = (Instant::now(), Timestamp::now());
    // A new name each time, since one left by an interrupted attempt is of another moment.
    let name = format!("drover-snap-{}", names::digest(&[&volume.claim.source_uid, &time.to_string()]));
    let (end, source) = (end(volume, &name), &volume.claim.source.name);
    let taken = async {
        match method {
            Method::Clone => provision(volume, &end, json!({"kind": Kind::CLAIM.name, "name": source})).await,
            Method::Snapshot { class } => {
                let snapshot = manifest(volume, &end, Kind::SNAPSHOT, snapshot_spec(source, class));
                end.create(Kind::SNAPSHOT, snapshot).await?;
                let is_cut = |snapshot: &Object| !snapshot.at("/status/creationTime").is_null();
                wait(&end.cluster, &beside(&end, Kind::SNAPSHOT), patience(volume), is_cut).await.map(drop)
            }
        }
    };
    taken.await.map_err(|failure| {
        failure.reword(|cause| format!("{}: {cause}; {OTHERWISE}", volume.claim.source))
    })?;
    volume.snapshot.replace(Some(Snapshot { name, asked, time }));
    Ok(())
}

/// Makes sure that it has a claim for a sender to mount.
pub async fn expose(volume: &Volume, snapshot: &Snapshot) -> Result<(), Failure> {
    if !matches!(volume.method, Some(Method::Snapshot { .. })) {
        return Ok(());
    }
    let end = end(volume, &snapshot.name);
    let exposed = async {
        wait(&end.cluster, &beside(&end, Kind::SNAPSHOT), patience(volume), is_ready).await?;
        let source =
            json!({"apiGroup": Kind::SNAPSHOT.group, "kind": Kind::SNAPSHOT.name, "name": snapshot.name});
        provision(volume, &end, source).await
    };
    exposed.await.map_err(|failure| failure.reword(|cause| format!("{cause}; {OTHERWISE}")))
}

/// Its sender must have been told to go. Whatever this misses, the run's sweep finds.
pub async fn release(volume: &Volume) -> Result<(), Failure> {
    let Some(snapshot) = volume.snapshot.take() else { return Ok(()) };
    let end = end(volume, &snapshot.name);
    for kind in [Kind::CLAIM, Kind::SNAPSHOT] {
        if let Some(object) = end.cluster.get(&beside(&end, kind.clone())).await? {
            end.cluster.delete(&kind, &object, Dependents::Delete).await?;
        }
    }
    Ok(())
}

/// Takes a snapshot that is the user's to delete. `None` if the storage offers none.
pub async fn keep(
    cluster: &Cluster,
    claim: &Object,
    name: &str,
    patience: Duration,
) -> Result<Option<ObjectRef>, Failure> {
    let offers = Offers::read(cluster).await?;
    let Some(class) = offers.snapshot_classes(claim).next() else { return Ok(None) };
    let snapshot = Kind::SNAPSHOT.at(claim.namespace().unwrap_or_default(), name);
    let body = Object::new(&snapshot, json!({"spec": snapshot_spec(claim.name(), class.name())}));
    cluster.create_if_absent(&Kind::SNAPSHOT, &body).await?;
    wait(cluster, &snapshot, patience, is_ready).await.map(|_| Some(snapshot))
}

async fn provision(volume: &Volume, end: &End, data_source: Value) -> Result<(), Failure> {
    let (here, claim) = (&end.cluster, beside(end, Kind::CLAIM));
    if here.get(&claim).await?.is_none() {
        let original = here.get(&volume.claim.source).await?;
        let original = original.ok_or_else(|| Failure::permanent("it was deleted at the source"))?;
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": original.at("/spec/storageClassName"),
            "volumeMode": original.at("/spec/volumeMode"),
            "resources": {"requests": {"storage": original.at(CLAIM_CAPACITY)}},
            "dataSource": data_source,
        });
        let mut body = manifest(volume, end, Kind::CLAIM, spec);
        // As the scheduler would: a class that waits for a pod then makes it at once, and beside its original.
        let users = claim_users(here, &volume.claim.source).await?;
        let node = users.first().and_then(|pod| pod.at("/spec/nodeName").as_str()).or(volume.node.as_deref());
        node.into_iter().for_each(|node| body.annotate("volume.kubernetes.io/selected-node", node));
        end.create(Kind::CLAIM, body).await?;
    }
    let bound = wait(here, &claim, patience(volume), |claim| claim.text("/status/phase") == "Bound").await?;
    // Under a class that retains, each pass would leave a disk behind.
    let disk = here.get(&Kind::VOLUME.named(bound.text("/spec/volumeName"))).await?.unwrap_or_default();
    let was_made_for_it =
        disk.text("/spec/claimRef/uid") == bound.uid() && disk.name().ends_with(bound.uid());
    if was_made_for_it && disk.text(RECLAIM_POLICY) != "Delete" {
        let patch =
            json!({"metadata": {"uid": disk.uid()}, "spec": {"persistentVolumeReclaimPolicy": "Delete"}});
        here.patch(&disk.reference(&Kind::VOLUME), &patch).await?;
    }
    Ok(())
}

async fn wait(
    cluster: &Cluster,
    object: &ObjectRef,
    patience: Duration,
    is_done: impl Fn(&Object) -> bool,
) -> Result<Object, Failure> {
    let found = cluster.wait_until(object, patience, |found| found.is_none_or(&is_done)).await?;
    let found = found.ok_or_else(|| Failure::permanent(format!("{object} was deleted")))?;
    if is_done(&found) {
        return Ok(found);
    }
    let warning = cluster.last_warning(&found).await?;
    let cause = found
        .at("/status/error/message")
        .as_str()
        .or(warning.as_deref())
        .unwrap_or("its driver said nothing");
    Err(Failure::permanent(format!("{object} was not made within timeouts.snapshot: {cause}")))
}

fn is_ready(snapshot: &Object) -> bool {
    snapshot.at("/status/readyToUse") == true
}

fn snapshot_spec(claim: &str, class: &str) -> Value {
    json!({"volumeSnapshotClassName": class, "source": {"persistentVolumeClaimName": claim}})
}

fn manifest(volume: &Volume, end: &End, kind: Kind, spec: Value) -> Object {
    let Volume { run, consumer, .. } = volume;
    Manifest { run, pod: &end.pod, transfer: "snapshot", consumer }.object(kind, json!({"spec": spec}))
}

fn end(volume: &Volume, name: &str) -> End {
    End::new(
        &volume.run.subject,
        volume.run.subject.shared.source.clone(),
        &volume.claim.source,
        name.to_owned(),
    )
}

fn beside(end: &End, kind: Kind) -> ObjectRef {
    ObjectRef { kind, ..end.pod.clone() }
}

fn patience(volume: &Volume) -> Duration {
    volume.run.config().timeouts.snapshot
}
