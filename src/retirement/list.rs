//! All that retiring a source would do, in the order in which it is done.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::finalizers::{acts_when_deleted, is_custom, to_drop};
use super::proof::Sides;
use crate::api::{Kind, Mark, MigrationSpec, Object, ObjectRef, is_final, keys, kind, names};
use crate::cluster::{Cluster, Query};
use crate::plan::digest::{self, Digest, Lineage};
use crate::plan::{Arrivals, hold, left_behind, needs, select};
use crate::supervision::{Failure, Result};

pub(super) const SNAPSHOT_CONTENT: Kind =
    kind!("snapshot.storage.k8s.io", "v1", "VolumeSnapshotContent", "volumesnapshotcontents");
/// Kubernetes lets nobody delete these.
const PERMANENT: [&str; 3] = ["default", "kube-public", "kube-system"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Side {
    Source,
    Destination,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Action {
    /// Of a volume or a snapshot: it outlives its namespace.
    Retain,
    /// Of a volume: its data goes with its claim.
    Erase,
    Unbridge,
    /// It is deleted, and its finalizers are not run.
    Drop,
    Delete,
    Keep,
}

#[derive(Serialize)]
pub struct Entry {
    pub action: Action,
    pub side: Side,
    pub object: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
    #[serde(skip)]
    pub(super) place: ObjectRef,
    #[serde(skip)]
    pub(super) uid: String,
}

#[derive(Default)]
pub struct Retirement {
    pub entries: Vec<Entry>,
}

impl Retirement {
    /// `erased` names the claims, or their volumes, whose data is to go.
    pub async fn of(sides: &Sides<'_>, erased: &[String]) -> Result<Self> {
        let mut list = Self::default();
        list.add_volumes(sides, erased).await?;
        for (end, cluster) in sides.bridge_ends().await? {
            let side = if std::ptr::eq(cluster, sides.source) { Side::Source } else { Side::Destination };
            let note = format!("the {:?} of the bridge of {}", end.settings.role, end.record.service);
            list.add(Action::Unbridge, side, (&Kind::CONFIG_MAP, &end.stored), note);
        }
        let schedules = list.add_records(sides).await?;
        let pairs = list.add_objects(sides).await?;
        list.add_leftovers(sides, &schedules, &pairs).await?;
        Ok(list)
    }

    /// Whether it holds nothing that `shown` did not.
    pub fn is_within(&self, shown: &Self) -> bool {
        let known: HashSet<_> = shown.entries.iter().map(|one| (one.action, &one.uid)).collect();
        self.entries.iter().all(|one| known.contains(&(one.action, &one.uid)))
    }

    fn add(&mut self, action: Action, side: Side, (kind, object): (&Kind, &Object), note: impl Into<String>) {
        let (place, uid) = (object.reference(kind), object.uid().to_owned());
        self.entries.push(Entry { action, side, object: place.to_string(), note: note.into(), place, uid });
    }

    async fn add_volumes(&mut self, sides: &Sides<'_>, erased: &[String]) -> Result<()> {
        let names_of = |claim: &Object| [claim.name(), claim.text("/spec/volumeName")].map(str::to_owned);
        for name in erased {
            let problem = match sides.claims().filter(|claim| names_of(claim).contains(name)).count() {
                0 => format!(
                    "the source has no claim or volume {name:?}{}",
                    names::suggestion(name, sides.claims().map(Object::name))
                ),
                1 => continue,
                _ => format!(
                    "{name:?} names a claim, and the volume of another; use the other name of the one that you mean"
                ),
            };
            return Err(Failure::permanent(format!("--delete-volume: {problem}")));
        }
        for claim in sides.claims() {
            let Some(volume) = sides.source.get(&Kind::VOLUME.named(claim.text("/spec/volumeName"))).await?
            else {
                continue;
            };
            let (name, is_named) = (claim.name(), names_of(claim).iter().any(|name| erased.contains(name)));
            let objection = match sides.shares_its_disk(claim) {
                true => Some("THE OTHER SIDE USES THE SAME DISK".to_owned()),
                false => sides
                    .doubt_about(claim)
                    .map(|why| format!("IT MAY HAVE WRITES THAT THE OTHER SIDE LACKS, since {why}")),
            };
            let (action, note) = match (is_named, objection) {
                (true, None) => (Action::Erase, format!("the data of claim {name} is lost")),
                (false, None) => (Action::Retain, format!("the data of claim {name} stays")),
                (false, Some(why)) => (Action::Retain, format!("the data of claim {name} stays; {why}")),
                (true, Some(why)) => {
                    return Err(Failure::permanent(format!(
                        "the volume of claim {name} is not to be deleted: {why}; leave it out of --delete-volume"
                    )));
                }
            };
            self.add(action, Side::Source, (&Kind::VOLUME, &volume), note);
        }
        for content in sides.source.list_if_served(&Query::all(&SNAPSHOT_CONTENT)).await? {
            if content.text("/spec/volumeSnapshotRef/namespace") == sides.namespace.name() {
                let note = format!("snapshot {} stays", content.text("/spec/volumeSnapshotRef/name"));
                self.add(Action::Retain, Side::Source, (&SNAPSHOT_CONTENT, &content), note);
            }
        }
        Ok(())
    }

    /// The schedules and runs that are about this namespace alone. Gives those schedules.
    async fn add_records(&mut self, sides: &Sides<'_>) -> Result<Vec<Object>> {
        let mut schedules = Vec::new();
        for (kind, field) in [(Kind::SCHEDULE, "spec/template/spec"), (Kind::MIGRATION, "spec")] {
            for record in sides.source.list_if_served(&Query::all(&kind)).await? {
                let spec: MigrationSpec = record.parse(field).unwrap_or_default();
                let is_alone =
                    spec.namespaces == [sides.namespace.name()] && spec.namespace_selectors.is_empty();
                if kind.is(&Kind::SCHEDULE) && is_alone {
                    self.add(Action::Delete, Side::Source, (&kind, &record), "");
                    schedules.push(record);
                } else if kind.is(&Kind::SCHEDULE) && sides.is_named_by(&spec) {
                    self.add(
                        Action::Keep,
                        Side::Source,
                        (&kind, &record),
                        "it has other namespaces too; take this one out",
                    );
                } else if is_alone
                    && is_final(&record)
                    && record.label(keys::PLAN).is_none()
                    && record.owners().is_empty()
                {
                    self.add(Action::Delete, Side::Source, (&kind, &record), "");
                }
            }
        }
        Ok(schedules)
    }

    /// The namespace, and what its owner should know goes with it. Gives its pairs.
    async fn add_objects(&mut self, sides: &Sides<'_>) -> Result<Vec<Object>> {
        let (name, mut pairs, mut count) = (sides.namespace.name(), Vec::new(), 0);
        let mut listed = Vec::new();
        let is_stored =
            |group: &str| left_behind::staying((group, "*")).is_none_or(|staying| !staying.uncounted);
        let (here, there) =
            tokio::try_join!(sides.source.discover(is_stored), sides.other.discover(is_stored))?;
        if let Some((group, cause)) = here.gaps.iter().next() {
            return Err(Failure::permanent(format!(
                "API group {group} did not answer, so the list would not be whole: {cause}"
            )));
        }
        let kinds = here.kinds().filter(|served| served.namespaced).map(|served| served.preferred());
        for kind in
            kinds.filter(|kind| left_behind::staying(kind.id()).is_none_or(|staying| !staying.uncounted))
        {
            let mut all = sides.source.list_if_served(&Query::within(kind, name)).await?;
            all.retain(|one| {
                !select::is_generated(kind, one) || one.label(keys::COMPONENT).is_some() || is_custom(kind)
            });
            let theirs = match there.preferred(kind.id()).filter(|_| !all.is_empty()) {
                Some(kind) => copies_in(sides.other, kind, &sides.other_namespace).await?,
                None => Some(HashMap::new()),
            };
            all.retain(|one| {
                one.label(keys::BRIDGE).is_none() && self.entries.iter().all(|known| known.uid != one.uid())
            });
            count += all.len();
            for object in all {
                let is_drovers = object.label(keys::COMPONENT).is_some()
                    || hold::is_holder(&object)
                    || kind.is(&Kind::CLUSTER_PAIR);
                let note = match theirs.as_ref().map(|copies| copies.get(object.name())) {
                    _ if is_drovers
                        || left_behind::staying(kind.id()).is_some()
                        || select::is_generated(kind, &object) =>
                    {
                        ""
                    }
                    Some(None) => "THE OTHER SIDE HAS NO COPY",
                    None => "these credentials cannot see whether the other side has a copy",
                    Some(Some(copy)) if copy.is_behind(kind, &object, sides) => {
                        "IT HAS CHANGED SINCE IT WAS COPIED"
                    }
                    _ if object.text("/spec/type") == "LoadBalancer" || kind.name == "Ingress" => {
                        "its address stops answering"
                    }
                    _ => "",
                };
                pairs.extend(kind.is(&Kind::CLUSTER_PAIR).then(|| object.clone()));
                if is_custom(kind) && !is_drovers {
                    listed.push((kind, object, note));
                } else if !note.is_empty() || PERMANENT.contains(&name) {
                    self.add(Action::Delete, Side::Source, (kind, &object), note);
                }
            }
        }
        let dropped = to_drop(&Vec::from_iter(listed.iter().map(|(_, object, _)| object)));
        listed.sort_by_key(|(_, object, _)| dropped.get(object.uid()).copied());
        for (kind, object, note) in listed {
            if dropped.contains_key(object.uid()) {
                let why = match acts_when_deleted(&object) {
                    true => {
                        "its finalizers are not run, since they could remove what the other side now uses"
                    }
                    false => "it goes first, or it would make its dependents again",
                };
                self.add(
                    Action::Drop,
                    Side::Source,
                    (kind, &object),
                    format!("{note}; {why}").trim_start_matches("; "),
                );
            } else if !note.is_empty() || PERMANENT.contains(&name) {
                self.add(Action::Delete, Side::Source, (kind, &object), note);
            }
        }
        let (action, note) = match PERMANENT.contains(&name) {
            true => (Action::Keep, "it cannot be deleted".to_owned()),
            false => (Action::Delete, format!("with its {count} objects")),
        };
        self.add(action, Side::Source, (&Kind::NAMESPACE, &sides.namespace), note);
        Ok(pairs)
    }

    /// The accounts of its pairs come last, since the other side may be reached through one.
    async fn add_leftovers(
        &mut self,
        sides: &Sides<'_>,
        schedules: &[Object],
        pairs: &[Object],
    ) -> Result<()> {
        let (other, home) = (sides.other, &sides.other_namespace);
        for kind in &Kind::WEBHOOKS {
            for webhook in sides.source.list(&Query::all(kind)).await? {
                if needs::webhook_backends(&webhook)
                    .iter()
                    .any(|(namespace, _)| *namespace == sides.namespace.name())
                {
                    let action = if webhook.annotation(keys::PARKED).is_some() {
                        Action::Delete
                    } else {
                        Action::Keep
                    };
                    self.add(action, Side::Source, (kind, &webhook), "its backend is in this namespace");
                }
            }
        }
        if let Some(mark) = other.get(&Mark::place(home)).await? {
            self.add(
                Action::Keep,
                Side::Destination,
                (&Kind::CONFIG_MAP, &mark),
                "it keeps any run from overwriting that side",
            );
        }
        if let Some(arrivals) = other.get(&Arrivals::place(home)).await? {
            self.add(Action::Delete, Side::Destination, (&Kind::CONFIG_MAP, &arrivals), "");
        }
        for schedule in schedules {
            for namespace in HashSet::from([schedule.namespace().unwrap_or_default(), home]) {
                let copy = other.get_if_allowed(&Kind::SCHEDULE.at(namespace, schedule.name())).await?;
                let copy = copy.filter(|copy| copy.annotation(keys::SOURCE_UID) == Some(schedule.uid()));
                copy.iter().for_each(|copy| {
                    self.add(Action::Delete, Side::Destination, (&Kind::SCHEDULE, copy), "")
                });
            }
        }
        let identity = sides.source.identity().await?.unwrap_or_default();
        for account in
            pairs.iter().map(|pair| names::pair_account(&identity, sides.namespace.name(), pair.name()))
        {
            let mut parts = Vec::new();
            for kind in [Kind::ROLE_BINDING, Kind::ROLE, Kind::SERVICE_ACCOUNT] {
                let found = other
                    .list(&Query::within(&kind, home).labelled(format!("{}=pair", keys::COMPONENT)))
                    .await?;
                parts.extend(
                    found
                        .into_iter()
                        .filter(|part| part.name().starts_with(&account))
                        .map(|part| (kind.clone(), part)),
                );
            }
            parts.iter().for_each(|(kind, part)| {
                self.add(Action::Delete, Side::Destination, (kind, part), "of a pair in this namespace")
            });
        }
        Ok(())
    }
}

/// What tells whether an object of the other side has all that the source's has.
struct Counterpart {
    uid: String,
    source_digest: Option<Digest>,
}

impl Counterpart {
    fn is_behind(&self, kind: &Kind, own: &Object, sides: &Sides<'_>) -> bool {
        let lineage = Lineage::of(kind, own, sides.workloads.registry());
        let is_the_original = own.annotation(keys::SOURCE_UID) == Some(&self.uid);
        digest::is_kept_for(kind)
            && (is_the_original || self.source_digest.is_some())
            && self.source_digest != Some(lineage.own)
            && !(is_the_original && lineage.is_as_copied)
    }
}

/// By name. `None` if they may not be listed.
async fn copies_in(
    cluster: &Cluster,
    kind: &Kind,
    namespace: &str,
) -> Result<Option<HashMap<String, Counterpart>>> {
    let read = |copy: Object| {
        let source_digest = Digest::noted(&copy, keys::SOURCE_DIGEST);
        Some((copy.name().to_owned(), Counterpart { uid: copy.uid().to_owned(), source_digest }))
    };
    match cluster.list_as(&Query::within(kind, namespace), read).await {
        Err(error) if error.is_forbidden() => Ok(None),
        listed => Ok(Some(listed?.into_iter().collect())),
    }
}
