//! Reading the source: every wanted kind in every namespace, planned as it arrives.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt::Display;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::Recollection;
use crate::api::{Kind, Object};
use crate::cluster::Query;
use crate::migration::context::Clusters;
use crate::plan::{Arrivals, Inventory, Planner, Presence, select, settle};
use crate::supervision::{Failure, Result};

/// Each namespace takes a list for every kind, so a few keep the permits busy.
const NAMESPACES_AT_ONCE: usize = 4;

/// Stands for the objects of a kind that could not be listed.
const UNKNOWN: &str = "*";

pub async fn read_everything(clusters: &Clusters, planner: &Planner) -> Result<Inventory> {
    read_recalling(clusters, planner, None).await
}

pub(super) async fn read_recalling(
    clusters: &Clusters,
    planner: &Planner,
    recollection: Option<&Recollection>,
) -> Result<Inventory> {
    let mut inventory = read_kinds(clusters, planner, |_| true, recollection).await?;
    inventory.remember_arrivals();
    for (group, cause) in clusters.served_by_source.gaps.iter().filter(|_| planner.spec.includes_resources())
    {
        let kind = Kind::discovered(group, "", UNKNOWN, UNKNOWN);
        let reason = format!("this API group did not answer, so its objects are unknown: {cause}");
        inventory.fail(kind.named(UNKNOWN), reason);
    }
    Ok(inventory)
}

pub async fn read(
    clusters: &Clusters,
    planner: &Planner,
    is_wanted: impl Fn(&Kind) -> bool,
) -> Result<Inventory> {
    read_kinds(clusters, planner, is_wanted, None).await
}

async fn read_kinds(
    clusters: &Clusters,
    planner: &Planner,
    is_wanted: impl Fn(&Kind) -> bool,
    recollection: Option<&Recollection>,
) -> Result<Inventory> {
    let namespaced = clusters.served_by_source.kinds().filter(|served| served.namespaced);
    let kinds = namespaced.map(|served| served.version_for(&clusters.served_by_destination));
    // Even where claims stay, their workloads must say that they need them.
    let is_read =
        |kind: &&Kind| is_wanted(kind) && (select::wants_kind(kind, &planner.spec) || kind.is(&Kind::CLAIM));
    let kinds: Vec<_> = kinds.filter(is_read).collect();
    let count = Cell::new(0);
    let namespaces = stream::iter(&planner.namespaces)
        .map(|namespace| read_namespace(clusters, planner, namespace, &kinds, &count, recollection));
    let merge = async |all: Inventory, one| Ok(all.absorb(one));
    namespaces.buffered(NAMESPACES_AT_ONCE).try_fold(Inventory::default(), merge).await
}

/// `count` is of the objects that the whole run has read.
async fn read_namespace(
    clusters: &Clusters,
    planner: &Planner,
    namespace: &str,
    kinds: &[&Kind],
    count: &Cell<usize>,
    recollection: Option<&Recollection>,
) -> Result<Inventory> {
    let (source, most) = (clusters.source(), clusters.settings.now().migration.max_objects);
    let list = async |kind: &&Kind| {
        let query = Query::within(kind, namespace).at_most(most);
        let listing = match recollection {
            Some(known) => known.list(&source, planner, (kind, namespace), &query).await,
            None => source.list_as(&query, |object| Some(planner.sight(kind, object))).await,
        };
        count.update(|count| count + listing.as_ref().map_or(0, Vec::len));
        match listing {
            Err(error) if error.is_too_long() => Err(too_many(error)),
            _ if count.get() > most => Err(too_many(format!("its namespaces hold more than {most} objects"))),
            listing => Ok(listing),
        }
    };
    let (mut inventory, mut presence, mut sightings) =
        (Inventory::default(), Presence::default(), Vec::new());
    for (kind, listing) in kinds.iter().zip(try_join_all(kinds.iter().map(list)).await?) {
        match listing {
            Ok(found) => {
                if select::wants_kind(kind, &planner.spec) {
                    presence.record(kind, found.iter().map(|sighting| sighting.source.name.clone()));
                }
                sightings.extend(found);
            }
            // Its CRD was deleted a moment ago.
            Err(error) if error.is_not_found() => {}
            Err(error) if kind.is(&Kind::CLAIM) => return Err(error.into()),
            Err(error) => inventory.fail(kind.at(namespace, UNKNOWN), error.to_string()),
        }
    }
    if planner.spec.purges() {
        presence.arrivals =
            Arrivals::of(&source.get(&Arrivals::place(namespace)).await?.unwrap_or_default()).into();
    }
    let pairs = source.list_if_allowed(&Query::within(&Kind::CLUSTER_PAIR, namespace)).await?;
    let secret_of = |pair: &Object| pair.text("/spec/kubeconfigSecretRef/name").to_owned();
    inventory.presence.insert(namespace.to_owned(), presence);
    Ok(inventory.absorb(settle(
        sightings,
        &pairs.iter().map(secret_of).collect::<HashSet<_>>(),
        &planner.registry,
    )))
}

fn too_many(cause: impl Display) -> Failure {
    Failure::permanent(format!(
        "{cause}; split the run, leave kinds out with spec.excludeResourceTypes, or raise migration.max_objects"
    ))
}
