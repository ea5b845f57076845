//! Points in time: a VolumeSnapshot or a clone, read through a claim that lasts for one pass.

use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api::{CLAIM_CAPACITY, Kind, Object, ObjectRef, RECLAIM_POLICY, State, names};
use crate::apply::claim_users;
use crate::cluster::{Cluster, Dependents, Query};
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::movers::{Manifest, MoverPod};
use crate::migration::snapshot_groups;
use crate::plan::storage::{Classes, GroupClass, Method};
use crate::supervision::{Failure, Result};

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
    fn about_to_be_taken(claim: &Claim) -> Self {
        let (asked, time) = (Instant::now(), Timestamp::now());
        let name = format!("drover-snap-{}", names::digest(&[&claim.item.source_uid, &time.to_string()]));
        Self { name, group: None, asked, time }
    }
}

/// Waits on the storage of one claim, and shows its driver's errors as they come.
struct Waiter<'a> {
    claim: &'a Claim,
    cluster: &'a Cluster,
}

/// What is waited for, which says for how long.
#[derive(Clone, Copy)]
enum Until {
    /// The snapshot's moment is fixed. An application may be held until then.
    Cut,
    /// It can be restored, which may take an upload of all its data.
    Ready,
    Bound,
}

/// Without those of group snapshots.
pub async fn read_classes(cluster: &Cluster) -> Result<Classes> {
    let list = async |kind: Kind| cluster.list_if_allowed(&Query::all(&kind)).await;
    let (storage, snapshots) = tokio::try_join!(list(Kind::STORAGE_CLASS), list(Kind::SNAPSHOT_CLASS))?;
    Ok(Classes { storage, snapshots, groups: None })
}

/// Returns once the moment is fixed, and the application may go on. `None` if its storage has none.
pub async fn take(claim: &Claim) -> Result<Option<Snapshot>> {
    let Some(method) = &claim.storage.method else { return Ok(None) };
    let snapshot = Snapshot::about_to_be_taken(claim);
    let place = place(claim, &snapshot.name);
    let taken = async {
        let Method::Snapshot { class } = method else { return provision(claim, &place, None).await };
        cut(claim, &place, Kind::SNAPSHOT, spec(&claim.item.source.name, class)).await.map(drop)
    };
    taken.await.map_err(or_copy_live).map(|()| Some(snapshot))
}

/// One point in time for several claims. The caller deletes the group, and with it its members.
pub async fn take_group(claims: &[&Claim], class: &GroupClass) -> Result<(Object, Vec<Snapshot>)> {
    let (claim, snapshots) =
        (claims[0], claims.iter().map(|claim| Snapshot::about_to_be_taken(claim)).collect::<Vec<_>>());
    let (place, label) =
        (place(claim, &snapshots[0].name), snapshot_groups::label_of(&claim.run.migration.uid));
    let label_all = async |value| {
        let members = claims.iter().map(|claim| &claim.item.source);
        try_join_all(members.map(|one| snapshot_groups::set_label(&place.cluster, one, &label, value))).await
    };
    let taken = async {
        label_all(Some(&place.pod.name)).await?;
        let selector = json!({"matchLabels": {&label: place.pod.name}});
        let spec = json!({"volumeGroupSnapshotClassName": class.name, "source": {"selector": selector}});
        let group = cut(claim, &place, class.kind.clone(), spec).await?;
        label_all(None).await?;
        Ok(group)
    };
    let group = taken.await.map_err(or_copy_live)?;
    let members =
        snapshots.into_iter().map(|snapshot| Snapshot { group: Some(group.clone()), ..snapshot }).collect();
    Ok((group, members))
}

/// Makes sure that it has a claim for a sender to mount.
pub async fn expose(claim: &Claim, Snapshot { name, group, .. }: &Snapshot) -> Result<()> {
    let place = place(claim, name);
    let exposed = async {
        let waiter = Waiter { claim, cluster: &place.cluster };
        let snapshot = match (group, &claim.storage.method) {
            (Some(group), _) => waiter.member_of(group).await?,
            (None, Some(Method::Snapshot { .. })) => beside(&place, Kind::SNAPSHOT),
            (None, _) => return Ok(()),
        };
        provision(claim, &place, Some(&waiter.wait(&snapshot, Until::Ready).await?)).await
    };
    exposed.await.map_err(or_copy_live)
}

/// Its sender must have been told to go. Whatever this misses, the run's sweep finds.
pub async fn release(claim: &Claim, snapshot: &Snapshot) -> Result<()> {
    let place = place(claim, &snapshot.name);
    for kind in [Kind::CLAIM, Kind::SNAPSHOT] {
        if let Some(object) = place.cluster.get(&beside(&place, kind.clone())).await? {
            place.cluster.delete(&kind, &object, Dependents::Delete).await?;
        }
    }
    Ok(())
}

/// Takes a snapshot on the destination that is the user's to delete. `None` if the storage offers none.
pub async fn keep(claim: &Claim, live: &Object, name: &str) -> Result<Option<ObjectRef>> {
    let cluster = &claim.run.clusters.remote.cluster;
    let classes = read_classes(cluster).await?;
    let Some(class) = classes.snapshot_class(live) else { return Ok(None) };
    let snapshot = Kind::SNAPSHOT.at(live.namespace().unwrap_or_default(), name);
    let body = Object::new(&snapshot, json!({"spec": spec(live.name(), class)}));
    cluster.create_if_absent(&Kind::SNAPSHOT, &body).await?;
    for until in [Until::Cut, Until::Ready] {
        Waiter { claim, cluster }.wait(&snapshot, until).await?;
    }
    Ok(Some(snapshot))
}

async fn cut(claim: &Claim, place: &MoverPod, kind: Kind, spec: Value) -> Result<Object> {
    place.create(kind.clone(), manifest(claim, place, kind.clone(), spec)).await?;
    Waiter { claim, cluster: &place.cluster }.wait(&beside(place, kind), Until::Cut).await
}

fn or_copy_live(failure: Failure) -> Failure {
    failure.reword(|cause| format!("{cause}; mend that, or set spec.pointInTime to false to copy it live"))
}

/// From a snapshot, or else as a clone.
async fn provision(claim: &Claim, place: &MoverPod, snapshot: Option<&Object>) -> Result<()> {
    let (source, live) = (&place.cluster, beside(place, Kind::CLAIM));
    if source.get(&live).await?.is_none() {
        let original = source.get(&claim.item.source).await?;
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
        let mut body = manifest(claim, place, Kind::CLAIM, spec);
        // As the scheduler would: a class that waits for a pod then makes it at once, and beside its original.
        let users = claim_users(source, &claim.item.source).await?;
        let node = users.first().and_then(|pod| pod.at("/spec/nodeName").as_str()).or(claim.node.as_deref());
        node.into_iter().for_each(|node| body.annotate("volume.kubernetes.io/selected-node", node));
        place.create(Kind::CLAIM, body).await?;
    }
    let bound = Waiter { claim, cluster: source }.wait(&live, Until::Bound).await?;
    // Under a class that retains, each pass would leave a disk behind.
    let disk = source.get(&Kind::VOLUME.named(bound.text("/spec/volumeName"))).await?.unwrap_or_default();
    let was_made_for_it =
        disk.text("/spec/claimRef/uid") == bound.uid() && disk.name().ends_with(bound.uid());
    if was_made_for_it && disk.text(RECLAIM_POLICY) != "Delete" {
        let patch =
            json!({"metadata": {"uid": disk.uid()}, "spec": {"persistentVolumeReclaimPolicy": "Delete"}});
        source.patch(&disk.reference(&Kind::VOLUME), &patch).await?;
    }
    Ok(())
}

impl Waiter<'_> {
    /// An error may pass, since the snapshot controller tries again.
    async fn wait(&self, object: &ObjectRef, until: Until) -> Result<Object> {
        let (setting, patience) = until.patience(&self.claim.run);
        let (began, mut shown) = (Instant::now(), String::new());
        self.claim.enter(State::InProgress, &format!("Waiting for {object}"));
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
            self.claim.enter(State::InProgress, &news);
            let Claim { run, item, .. } = self.claim;
            run.migration.warn("SnapshotError", &format!("{}: {news}", item.source)).await;
        };
        let warning = self.cluster.last_warning(&found).await?;
        let cause = found.at(ERROR).as_str().or(warning.as_deref()).unwrap_or("its driver said nothing");
        Err(Failure::permanent(format!("{object} was not made within {setting}: {cause}")))
    }

    /// The VolumeSnapshot that a group has of this claim.
    async fn member_of(&self, group: &Object) -> Result<ObjectRef> {
        let live = &self.claim.item.source;
        let is_it = |snapshot: &Object| {
            let is_a_member = snapshot.owners().iter().any(|owner| owner.uid == group.uid())
                || snapshot.text("/status/volumeGroupSnapshotName") == group.name();
            is_a_member && snapshot.text("/spec/source/persistentVolumeClaimName") == live.name
        };
        let query = Query::within(&Kind::SNAPSHOT, group.namespace().unwrap_or_default());
        let (setting, patience) = Until::Cut.patience(&self.claim.run);
        let all = self.cluster.wait_until_all(&query, patience, |all| all.iter().any(is_it)).await?;
        let member = all.into_iter().find(is_it).map(|member| member.reference(&Kind::SNAPSHOT));
        let missing =
            || format!("VolumeGroupSnapshot {} had no snapshot of it within {setting}", group.name());
        member.ok_or_else(|| Failure::permanent(missing()))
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
    fn patience(self, run: &RunContext) -> (&'static str, Duration) {
        let timeouts = &run.config().timeouts;
        match self {
            Self::Cut | Self::Bound => ("timeouts.snapshot", timeouts.snapshot),
            Self::Ready => ("timeouts.snapshot_ready", timeouts.snapshot_ready),
        }
    }
}

fn spec(live: &str, class: &str) -> Value {
    json!({"volumeSnapshotClassName": class, "source": {"persistentVolumeClaimName": live}})
}

fn manifest(claim: &Claim, place: &MoverPod, kind: Kind, spec: Value) -> Object {
    let Claim { run, consumer, .. } = claim;
    Manifest { run, pod: &place.pod, transfer: "snapshot", consumer }.object(kind, json!({"spec": spec}))
}

fn place(claim: &Claim, name: &str) -> MoverPod {
    let migration = &claim.run.migration;
    MoverPod::new(migration, migration.shared.source.clone(), &claim.item.source, name.to_owned())
}

fn beside(place: &MoverPod, kind: Kind) -> ObjectRef {
    ObjectRef { kind, ..place.pod.clone() }
}
