//! Fetches the cluster-scoped objects that a run's objects need.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use super::Recollection;
use super::source::{read_everything, read_recalling};
use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::{ClusterError, Query, Served};
use crate::migration::context::Clusters;
use crate::plan::{Inventory, Item, Omission, Planner, needs, operators, select};
use crate::supervision::Result;

pub async fn read_with_needs(clusters: &Clusters, planner: &Planner) -> Result<Inventory> {
    let mut inventory = read_everything(clusters, planner).await?;
    add_needs(clusters, planner, &mut inventory).await.map(|()| inventory)
}

/// The same, but it reads only what has changed since the last time.
pub async fn read_again(
    clusters: &Clusters,
    planner: &Planner,
    recollection: &Recollection,
) -> Result<Inventory> {
    let mut inventory = read_recalling(clusters, planner, Some(recollection)).await?;
    add_needs(clusters, planner, &mut inventory).await.map(|()| inventory)
}

pub async fn add_needs(clusters: &Clusters, planner: &Planner, inventory: &mut Inventory) -> Result<()> {
    let kinds: BTreeSet<Kind> = inventory.items.iter().map(|item| item.source.kind.clone()).collect();
    let defined = add_definitions(clusters, planner, inventory, &kinds).await?;
    inventory.fail_where(|item| clusters.served_by_destination.reason_unserved(&item.source.kind, &defined));
    if !planner.is_admin {
        return Ok(());
    }
    for kind in [Kind::CLUSTER_ROLE_BINDING].iter().chain(&Kind::WEBHOOKS) {
        if select::wants_kind(kind, &planner.spec) {
            let concerning = |object| planner.concerning(kind, object);
            let found = clusters.source().list_as(&Query::all(kind), concerning).await?;
            if kind.is(&Kind::CLUSTER_ROLE_BINDING) && planner.seeks_orphans() {
                let revocation = |live: Object| {
                    planner
                        .revocation(live)
                        .filter(|lost| found.iter().all(|one| one.name() != lost.target.name))
                };
                inventory.items.extend(
                    clusters
                        .destination(None)
                        .list_as(&Query::all(kind), revocation)
                        .await
                        .or_else(none_if_forbidden)?,
                );
            }
            let is_selected =
                |object: &Object| select::verdict(kind, object, &planner.spec) == select::Verdict::Move;
            found.into_iter().filter(is_selected).for_each(|object| add(planner, inventory, kind, object));
        }
    }
    let named = needs::named_by(&inventory.items);
    fetch(clusters, planner, inventory, named).await?;

    // An operator cannot start without its kinds, and may move before any of its resources.
    inventory.operated = operators::groups_served_by(&inventory.items);
    let is_missing = |kind: &&Kind| {
        inventory.operated.contains(&*kind.group)
            && clusters.served_by_destination.find(kind.id()).is_none()
            && !defined.contains(&kind.resource())
    };
    let missing = clusters.served_by_source.kinds().map(Served::preferred).filter(is_missing);
    let missing = missing.map(|kind| Kind::CRD.named(&kind.resource())).collect();
    fetch(clusters, planner, inventory, missing).await.map(drop)
}

/// Adds the CRDs of these kinds and of their siblings, and returns their names.
async fn add_definitions(
    clusters: &Clusters,
    planner: &Planner,
    inventory: &mut Inventory,
    kinds: &BTreeSet<Kind>,
) -> Result<Vec<String>> {
    // A tenant's run brings what is missing, and never changes what others may be using.
    let is_due = |served: &&Served| {
        let kind = served.preferred();
        kind.group.contains('.')
            && (planner.is_admin || clusters.served_by_destination.find(kind.id()).is_none())
    };
    let name = |served: &Served| Kind::CRD.named(&served.preferred().resource());
    let used: Vec<_> =
        kinds.iter().filter_map(|kind| clusters.served_by_source.find(kind.id())).filter(is_due).collect();
    let mut defined = fetch(clusters, planner, inventory, used.iter().copied().map(name).collect()).await?;
    let custom: Vec<_> = used.into_iter().filter(|served| defined.contains(&name(served).name)).collect();
    let is_a_sibling = |served: &&Served| {
        !defined.contains(&name(served).name) && custom.iter().any(|custom| are_siblings(served, custom))
    };
    let siblings = clusters.served_by_source.kinds().filter(is_due).filter(is_a_sibling).map(name).collect();
    defined.extend(fetch(clusters, planner, inventory, siblings).await?);
    Ok(defined)
}

/// Adds those that exist and may move, and returns their names.
async fn fetch(
    clusters: &Clusters,
    planner: &Planner,
    inventory: &mut Inventory,
    mut wanted: BTreeSet<ObjectRef>,
) -> Result<Vec<String>> {
    wanted.retain(|object| select::wants_kind(&object.kind, &planner.spec));
    let (source, mut added) = (clusters.source(), Vec::new());
    let found = try_join_all(wanted.iter().map(|object| source.get(object))).await?;
    for (reference, object) in wanted.into_iter().zip(found) {
        if let Some(object) = object.filter(|object| needs::is_portable(&reference.kind, object)) {
            add(planner, inventory, &reference.kind, object);
            added.push(reference.name);
        }
    }
    Ok(added)
}

/// What the credentials may not list, they have not merged into.
fn none_if_forbidden(error: ClusterError) -> Result<Vec<Item>, ClusterError> {
    if error.is_forbidden() { Ok(Vec::new()) } else { Err(error) }
}

fn add(planner: &Planner, inventory: &mut Inventory, kind: &Kind, object: Object) {
    let source = object.reference(kind);
    match planner.item(kind, object) {
        Ok(item) => inventory.items.push(item),
        Err(error) => {
            inventory.omissions.push(Omission { source, cause: error.cause(), reason: error.to_string() })
        }
    }
}

fn are_siblings(one: &Served, other: &Served) -> bool {
    let is_shared = |category: &String| {
        other.categories.contains(category) && !needs::WIDE_CATEGORIES.contains(&&**category)
    };
    one.preferred().group == other.preferred().group || one.categories.iter().any(is_shared)
}
