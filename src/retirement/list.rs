//! All that retiring a source would do, in the order in which it is done.

use std::collections::HashSet;

use serde::Serialize;

use super::proof::Sides;
use crate::api::{Kind, Mark, MigrationSpec, Object, ObjectRef, is_final, keys, kind, names};
use crate::cluster::Query;
use crate::plan::{Arrivals, needs};
use crate::supervision::{Failure, Result};

pub(super) const SNAPSHOT_CONTENT: Kind =
    kind!("snapshot.storage.k8s.io", "v1", "VolumeSnapshotContent", "volumesnapshotcontents");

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
    /// The claims whose data is to go.
    pub erased: Vec<String>,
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

    pub(super) fn add(
        &mut self,
        action: Action,
        side: Side,
        (kind, object): (&Kind, &Object),
        note: impl Into<String>,
    ) {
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
            // One that is to be erased will be read, which says more than any sign.
            let objection = match sides.shares_its_disk(claim) {
                true => Some("THE OTHER SIDE USES THE SAME DISK".to_owned()),
                false => sides
                    .doubt_about(claim)
                    .or_else(|| sides.sign_of_use(claim).filter(|_| !is_named))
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
            self.erased.extend((action == Action::Erase).then(|| name.to_owned()));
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
