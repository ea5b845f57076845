//! Points in time: a VolumeSnapshot or a clone, read through a claim that lasts for one pass.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::claim::Volume;
use super::end::End;
use super::manifests::Manifest;
use crate::api::{CLAIM_CAPACITY, Kind, Object, ObjectRef, RECLAIM_POLICY, State, names};
use crate::apply::claim_users;
use crate::cluster::{Cluster, Dependents, Query};
use crate::migration::run::Run;
use crate::plan::storage::{Classes, Method};
use crate::supervision::Failure;

const ERROR: &str = "/status/error/message";
const RESTORE_SIZE: &str = "/status/restoreSize";

#[derive(Clone)]
pub struct Snapshot {
    /// Of the claim through which it is read, and of its VolumeSnapshot if it has one of its own.
    pub name: String,
    /// The VolumeGroupSnapshot that it is a member of.
    pub group: Option<Object>,
    /// No later than it was taken.
    pub asked: Instant,
    pub time: Timestamp,
}

impl Snapshot {
    /// It has a new name each time, since one left by an interrupted attempt is of another moment.
    pub fn about_to_be_taken(volume: &Volume) -> Self {
        let (asked, time) = (Instant::now(), Timestamp::now());
        let name = format!("drover-snap-{}", names::digest(&[&volume.claim.source_uid, &time.to_string()]));
        Self { name, group: None, asked, time }
    }
}

/// Waits on the storage of one claim, and shows its driver's errors as they come.
pub struct Waiter<'a> {
    pub volume: &'a Volume,
    pub cluster: &'a Cluster,
}

/// What is waited for, which says for how long.
#[derive(Clone, Copy)]
pub enum Until {
    /// Its moment is fixed. An application may be held meanwhile.
    Cut,
    /// It can be restored, which may take an upload of all its data.
    Ready,
    Bound,
}

/// Without group snapshots, which are for [`super::group`] to find.
pub async fn read_classes(cluster: &Cluster) -> Result<Classes, Failure> {
    let list = async |kind: Kind| cluster.list_if_allowed(&Query::all(&kind)).await;
    let (storage, snapshots) = tokio::try_join!(list(Kind::STORAGE_CLASS), list(Kind::SNAPSHOT_CLASS))?;
    Ok(Classes { storage, snapshots, groups: None })
}

/// Returns once the moment is fixed, and the application may go on.
pub async fn take(volume: &Volume) -> Result<(), Failure> {
    let Some(method) = &volume.storage.method else { return Ok(()) };
    let snapshot = Snapshot::about_to_be_taken(volume);
    let (end, source) = (end(volume, &snapshot.name), &volume.claim.source.name);
    volume.snapshot.replace(Some(snapshot));
    let taken = async {
        match method {
            Method::Clone => provision(volume, &end, None).await,
            Method::Snapshot { class } => {
                end.create(Kind::SNAPSHOT, manifest(volume, &end, Kind::SNAPSHOT, spec(source, class)))
                    .await?;
                Waiter { volume, cluster: &end.cluster }
                    .wait(&beside(&end, Kind::SNAPSHOT), Until::Cut)
                    .await
                    .map(drop)
            }
        }
    };
    taken.await.map_err(or_copy_live)
}

/// Makes sure that the volume's snapshot, if it has one, has a claim for a sender to mount.
pub async fn expose(volume: &Volume) -> Result<(), Failure> {
    let Some(Snapshot { name, group, .. }) = volume.snapshot.borrow().clone() else { return Ok(()) };
    let end = end(volume, &name);
    let exposed = async {
        let waiter = Waiter { volume, cluster: &end.cluster };
        let snapshot = match (&group, &volume.storage.method) {
            (Some(group), _) => waiter.member_of(group).await?,
            (None, Some(Method::Snapshot { .. })) => beside(&end, Kind::SNAPSHOT),
            (None, _) => return Ok(()),
        };
        provision(volume, &end, Some(&waiter.wait(&snapshot, Until::Ready).await?)).await
    };
    exposed.await.map_err(or_copy_live)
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

/// Takes a snapshot on the destination that is the user's to delete. `None` if the storage offers none.
pub async fn keep(volume: &Volume, claim: &Object, name: &str) -> Result<Option<ObjectRef>, Failure> {
    let cluster = &volume.run.destination.cluster;
    let classes = read_classes(cluster).await?;
    let Some(class) = classes.snapshot_class(claim) else { return Ok(None) };
    let snapshot = Kind::SNAPSHOT.at(claim.namespace().unwrap_or_default(), name);
    let body = Object::new(&snapshot, json!({"spec": spec(claim.name(), class)}));
    cluster.create_if_absent(&Kind::SNAPSHOT, &body).await?;
    for until in [Until::Cut, Until::Ready] {
        Waiter { volume, cluster }.wait(&snapshot, until).await?;
    }
    Ok(Some(snapshot))
}

pub fn or_copy_live(failure: Failure) -> Failure {
    failure.reword(|cause| format!("{cause}; mend that, or set spec.pointInTime to false to copy it live"))
}

/// From a snapshot, or else as a clone.
async fn provision(volume: &Volume, end: &End, snapshot: Option<&Object>) -> Result<(), Failure> {
    let (here, claim) = (&end.cluster, beside(end, Kind::CLAIM));
    if here.get(&claim).await?.is_none() {
        let original = here.get(&volume.claim.source).await?;
        let original = original.ok_or_else(|| Failure::permanent("it was deleted at the source"))?;
        let larger =
            snapshot.filter(|snapshot| snapshot.bytes(RESTORE_SIZE) > original.bytes(CLAIM_CAPACITY));
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": original.at("/spec/storageClassName"),
            "volumeMode": original.at("/spec/volumeMode"),
            "resources": {"requests": {"storage": larger.map_or(original.at(CLAIM_CAPACITY), |it| it.at(RESTORE_SIZE))}},
            "dataSource": match snapshot {
                Some(snapshot) => json!({"apiGroup": Kind::SNAPSHOT.group, "kind": Kind::SNAPSHOT.name, "name": snapshot.name()}),
                None => json!({"kind": Kind::CLAIM.name, "name": original.name()}),
            },
        });
        let mut body = manifest(volume, end, Kind::CLAIM, spec);
        // As the scheduler would: a class that waits for a pod then makes it at once, and beside its original.
        let users = claim_users(here, &volume.claim.source).await?;
        let node = users.first().and_then(|pod| pod.at("/spec/nodeName").as_str()).or(volume.node.as_deref());
        node.into_iter().for_each(|node| body.annotate("volume.kubernetes.io/selected-node", node));
        end.create(Kind::CLAIM, body).await?;
    }
    let bound = Waiter { volume, cluster: here }.wait(&claim, Until::Bound).await?;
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

impl Waiter<'_> {
    /// An error may pass, since the snapshot controller tries again.
    pub async fn wait(&self, object: &ObjectRef, until: Until) -> Result<Object, Failure> {
        let (setting, patience) = until.patience(&self.volume.run);
        let (began, mut shown) = (Instant::now(), String::new());
        self.volume.enter(State::InProgress, &format!("Waiting for {object}"));
        let found = loop {
            let is_news =
                |found: &Object| until.holds_for(found) || !["", &shown].contains(&found.text(ERROR));
            let left = patience.saturating_sub(began.elapsed());
            let found = self.cluster.wait_until(object, left, |found| found.is_none_or(is_news)).await?;
            let found = found.ok_or_else(|| Failure::permanent(format!("{object} was deleted")))?;
            if until.holds_for(&found) {
                return Ok(found);
            }
            if began.elapsed() >= patience {
                break found;
            }
            shown = found.text(ERROR).to_owned();
            let news = format!("Waiting for {object}, whose driver says: {shown}");
            self.volume.enter(State::InProgress, &news);
            self.volume
                .run
                .subject
                .warn("SnapshotError", &format!("{}: {news}", self.volume.claim.source))
                .await;
        };
        let warning = self.cluster.last_warning(&found).await?;
        let cause = found.at(ERROR).as_str().or(warning.as_deref()).unwrap_or("its driver said nothing");
        Err(Failure::permanent(format!("{object} was not made within {setting}: {cause}")))
    }

    /// The VolumeSnapshot that a group has of this claim.
    async fn member_of(&self, group: &Object) -> Result<ObjectRef, Failure> {
        let claim = &self.volume.claim.source;
        let is_it = |snapshot: &Object| {
            let is_a_member = snapshot.owners().iter().any(|owner| owner.uid == group.uid())
                || snapshot.text("/status/volumeGroupSnapshotName") == group.name();
            is_a_member && snapshot.text("/spec/source/persistentVolumeClaimName") == claim.name
        };
        let query = Query::within(&Kind::SNAPSHOT, group.namespace().unwrap_or_default());
        let (setting, patience) = Until::Cut.patience(&self.volume.run);
        let all = self.cluster.wait_until_all(&query, patience, |all| all.iter().any(is_it)).await?;
        let member = all.into_iter().find(is_it).map(|member| member.reference(&Kind::SNAPSHOT));
        member.ok_or_else(|| {
            Failure::permanent(format!(
                "VolumeGroupSnapshot {} had no snapshot of it within {setting}",
                group.name()
            ))
        })
    }
}

impl Until {
    fn holds_for(self, object: &Object) -> bool {
        match self {
            Self::Cut => !object.at("/status/creationTime").is_null(),
            Self::Ready => object.at("/status/readyToUse") == true,
            Self::Bound => object.text("/status/phase") == "Bound",
        }
    }

    /// With the name of its setting.
    fn patience(self, run: &Run) -> (&'static str, Duration) {
        let timeouts = &run.config().timeouts;
        match self {
            Self::Cut | Self::Bound => ("timeouts.snapshot", timeouts.snapshot),
            Self::Ready => ("timeouts.snapshot_ready", timeouts.snapshot_ready),
        }
    }
}

fn spec(claim: &str, class: &str) -> Value {
    json!({"volumeSnapshotClassName": class, "source": {"persistentVolumeClaimName": claim}})
}

pub fn manifest(volume: &Volume, end: &End, kind: Kind, spec: Value) -> Object {
    let Volume { run, consumer, .. } = volume;
    Manifest { run, pod: &end.pod, transfer: "snapshot", consumer }.object(kind, json!({"spec": spec}))
}

pub fn end(volume: &Volume, name: &str) -> End {
    let subject = &volume.run.subject;
    End::new(subject, subject.shared.source.clone(), &volume.claim.source, name.to_owned())
}

pub fn beside(end: &End, kind: Kind) -> ObjectRef {
    ObjectRef { kind, ..end.pod.clone() }
}
