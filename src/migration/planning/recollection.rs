//! What a cutover knows of both clusters from just before its stop, so that it then reads and applies only what has
//! changed.
//!
//! It finds that from a list of names and versions. A watch would be cheaper, but cannot say that it has caught up.

use std::cell::RefCell;
use std::collections::HashMap;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::{Cluster, ClusterError, Query};
use crate::migration::context::Clusters;
use crate::plan::{Intent, Item, Observed, Planner, Sighting, Wave};

/// One request for an object costs about as much as so many objects in a list.
pub(super) const READ_ALONE: usize = 20;
const AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Recollection {
    /// By kind and namespace, and then by name.
    source: RefCell<HashMap<(Kind, String), HashMap<String, Seen>>>,
    /// The copies that were as they should be, by their targets.
    destination: RefCell<HashMap<ObjectRef, Settled>>,
}

#[derive(Clone)]
struct Seen {
    version: String,
    sighting: Sighting,
}

struct Settled {
    item: Item,
    found: Observed,
    version: String,
}

impl Recollection {
    /// Notes which copies are up to date, by what `observe` finds. Claims and workloads are always looked at again, and
    /// so are kinds of which a namespace has few.
    pub(super) async fn note_copies(
        &self,
        clusters: &Clusters,
        items: &[Item],
        observe: impl Future<Output = Vec<Observed>>,
    ) {
        let is_plain = |item: &Item| item.wave != Wave::Workloads && !item.source.kind.is(&Kind::CLAIM);
        // First, so that a later change cannot pass for what was observed.
        let mut versions =
            versions_beside(clusters, items.iter().filter(|item| is_plain(item)).map(|item| &item.target))
                .await;
        let note = |(item, found): (&Item, Observed)| {
            let is_settled = is_plain(item) && matches!(found.intent, Intent::Keep { .. });
            let version = versions.remove(&item.target).filter(|_| is_settled)?;
            Some((item.target.clone(), Settled { item: item.clone(), found, version }))
        };
        self.destination.replace(items.iter().zip(observe.await).filter_map(note).collect());
    }

    /// Forgets the copies that have been changed or deleted since.
    pub async fn check_copies(&self, clusters: &Clusters) {
        let mut copies = self.destination.take();
        let versions = versions_beside(clusters, copies.keys()).await;
        copies.retain(|target, settled| versions.get(target) == Some(&settled.version));
        self.destination.replace(copies);
    }

    pub(super) fn observed(&self, item: &Item) -> Option<Observed> {
        let all = self.destination.borrow();
        let Settled { item: earlier, found, .. } = all.get(&item.target)?;
        let is_the_same = earlier.desired == item.desired
            && earlier.managers == item.managers
            && earlier.owners == item.owners;
        is_the_same.then(|| found.clone())
    }

    /// `query` is for all of a kind in a namespace.
    pub(super) async fn list(
        &self,
        cluster: &Cluster,
        planner: &Planner,
        (kind, namespace): (&Kind, &str),
        query: &Query,
    ) -> Result<Vec<Sighting>, ClusterError> {
        let key = (kind.clone(), namespace.to_owned());
        let known = self.source.borrow_mut().remove(&key).unwrap_or_default();
        let see = |object: Object| Seen {
            version: object.text("/metadata/resourceVersion").to_owned(),
            sighting: planner.sight(kind, object),
        };
        let versions =
            if known.len() < READ_ALONE { None } else { Some(cluster.list_versions(query).await?) };
        let unchanged = |(name, version): &(String, String)| {
            known.get(name).filter(|seen| seen.version == *version && !version.is_empty())
        };
        let are_few = |all: &Vec<_>| {
            all.iter().filter(|one| unchanged(one).is_none()).count() * READ_ALONE <= all.len()
        };
        let all = match versions.filter(are_few) {
            None => cluster.list_as(query, |object| Some(see(object))).await?,
            Some(versions) => {
                let refresh = async |one: &(String, String)| match unchanged(one) {
                    Some(seen) => Ok(Some(seen.clone())),
                    None => cluster.get(&kind.at(namespace, &one.0)).await.map(|found| found.map(see)),
                };
                let found: Vec<_> =
                    stream::iter(&versions).map(refresh).buffer_unordered(AT_ONCE).try_collect().await?;
                let mut found: Vec<_> = found.into_iter().flatten().collect();
                found.sort_by(|one, other| one.sighting.source.name.cmp(&other.sighting.source.name));
                found
            }
        };
        let sightings = all.iter().map(|seen| seen.sighting.clone()).collect();
        let by_name = all.into_iter().map(|seen| (seen.sighting.source.name.clone(), seen));
        self.source.borrow_mut().insert(key, by_name.collect());
        Ok(sightings)
    }
}

/// On the destination, of every kind of which a namespace has many among `targets`. A list that fails gives none.
async fn versions_beside(
    clusters: &Clusters,
    targets: impl Iterator<Item = &ObjectRef>,
) -> HashMap<ObjectRef, String> {
    let mut counts = HashMap::<_, usize>::new();
    for (kind, namespace) in targets.filter_map(|target| Some((&target.kind, target.namespace.as_deref()?))) {
        *counts.entry((kind, namespace)).or_default() += 1;
    }
    let list = async |((kind, namespace), _): ((&Kind, &str), usize)| {
        let found =
            clusters.destination(Some(namespace)).once().list_versions(&Query::within(kind, namespace)).await;
        let known = found.into_iter().flatten().filter(|(_, version)| !version.is_empty());
        Vec::from_iter(known.map(|(name, version)| (kind.at(namespace, &name), version)))
    };
    join_all(counts.into_iter().filter(|(_, count)| *count >= READ_ALONE).map(list))
        .await
        .into_iter()
        .flatten()
        .collect()
}
