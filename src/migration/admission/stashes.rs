//! With `spec.stopOperators`, nothing can pause the copies of those operators' resources. So their kinds are stashed.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use crate::api::{Kind, Object};
use crate::cluster::{Catalog, Cluster, Query};
use crate::plan::park::WORKLOADS;
use crate::plan::select;
use crate::supervision::Result;

/// The custom kinds that own workloads or pods in these namespaces, however indirectly.
pub async fn operated_kinds(
    source: &Cluster,
    served: &Catalog,
    namespaces: &BTreeSet<String>,
) -> Result<BTreeSet<Kind>> {
    let (pod, mut found) = (Kind::POD, BTreeSet::new());
    let mut owned: Vec<_> =
        WORKLOADS.iter().filter_map(|kind| served.preferred(kind.id())).chain([&pod]).collect();
    while !owned.is_empty() {
        let queries =
            owned.iter().flat_map(|kind| namespaces.iter().map(|namespace| Query::within(kind, namespace)));
        let list =
            async |query: Query| source.list_as_if_served(&query, |one: Object| Some(one.owners())).await;
        let owners = try_join_all(queries.map(list)).await?.into_iter().flatten().flatten();
        let kinds =
            owners.filter_map(|owner| served.preferred((owner.api_version.split_once('/')?.0, &owner.kind)));
        let is_an_operators =
            |kind: &&Kind| select::is_custom(&kind.group) && !WORKLOADS.iter().any(|known| known.is(kind));
        owned = kinds.filter(is_an_operators).filter(|kind| found.insert((*kind).clone())).collect();
    }
    Ok(found)
}
