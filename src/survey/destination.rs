//! Reading what the destination has of the things that the surveyed namespaces need.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::facts::Source;
use super::readiness::{Destination, Presence};
use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::{Catalog, Cluster, ClusterError, Query};
use crate::plan::supply::{Supply, is_free};

const AT_ONCE: usize = 16;

/// `catalog` is the destination's.
pub async fn read_destination(
    [origin, cluster]: [&Cluster; 2],
    catalog: Catalog,
    source: &Source,
) -> Result<Destination, ClusterError> {
    let list = async |kind: Option<&Kind>, keep: fn(&Object) -> bool| {
        let Some(kind) = kind else { return Ok(Some(Vec::new())) };
        match cluster.skim(&Query::all(kind), |one| Some(one).filter(keep)).await {
            Err(error) if error.is_forbidden() => Ok(None),
            listing => listing.map(Some),
        }
    };
    let look_for = async |target: &ObjectRef| {
        Ok::<_, ClusterError>((target.clone(), presence([origin, cluster], &catalog, target).await?))
    };
    let targets: BTreeSet<_> =
        source.surveyed().flat_map(|(_, holdings)| holdings.references.keys()).collect();
    let (classes, volumes, attributes_classes, references) = tokio::try_join!(
        list(Some(&Kind::STORAGE_CLASS), |_| true),
        list(Some(&Kind::VOLUME), is_free),
        list(catalog.preferred(Kind::ATTRIBUTES_CLASS.id()), |_| true),
        stream::iter(targets).map(look_for).buffer_unordered(AT_ONCE).try_collect(),
    )?;
    let supply = Supply { classes, volumes, may_rebind: false };
    Ok(Destination { catalog, supply, attributes_classes, references })
}

async fn presence(
    [origin, cluster]: [&Cluster; 2],
    catalog: &Catalog,
    target: &ObjectRef,
) -> Result<Presence, ClusterError> {
    let found = match catalog.preferred(target.kind.id()) {
        Some(kind) => cluster.get(&ObjectRef { kind: kind.clone(), ..target.clone() }).await,
        None => Ok(None),
    };
    Ok(match found {
        Ok(Some(_)) => Presence::There,
        Ok(None) => match origin.get(target).await {
            Ok(None) => Presence::Nowhere,
            Err(error) if !error.is_verdict() => return Err(error),
            _ => Presence::Lacking,
        },
        Err(error) if error.is_verdict() => Presence::Unknown,
        Err(error) => return Err(error),
    })
}
