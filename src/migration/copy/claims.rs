//! Finding the claims whose data a run copies, and how each can be read.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::api::{CLAIM_CAPACITY, Kind, Object, keys};
use crate::cluster::Query;
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::movers::way_to;
use crate::migration::usage::Usage;
use crate::migration::volume::snapshot;
use crate::migration::{planning, snapshot_groups};
use crate::plan::scope::SpecError;
use crate::plan::storage::{Classes, Storage};
use crate::plan::{Item, fitness};
use crate::supervision::Result;

/// By namespace.
pub async fn read_claims(run: &Rc<RunContext>) -> Result<Vec<Rc<Claim>>> {
    if !run.spec().includes_volumes() {
        let has_work =
            run.spec().includes_resources() || run.clusters.remote.cluster_wide_pair().shared_storage;
        return if has_work { Ok(Vec::new()) } else { Err(SpecError::NothingIncluded.into()) };
    }
    let inventory = planning::read(&run.clusters, &run.planner, |kind| kind.is(&Kind::CLAIM)).await?;
    let items: Vec<_> = inventory.bound_claims().collect();
    if items.is_empty() {
        return Ok(Vec::new());
    }
    let source = run.clusters.source();
    let (classes, groups) =
        tokio::join!(snapshot::read_classes(&source), snapshot_groups::read_classes(&source));
    let classes = Classes { groups: groups?, ..classes? };
    let slim = |mut node: Object| {
        node.retain_keys("/status", |field| field == "conditions");
        node.retain_keys("/metadata", |field| matches!(field, "name" | "labels"));
        Some(node)
    };
    let nodes = match source.list_as(&Query::all(&Kind::NODE), slim).await {
        Err(error) if error.is_forbidden() => None,
        nodes => Some(nodes?),
    };
    let namespaces = items.chunk_by(|one, next| one.source.namespace == next.source.namespace);
    Ok(try_join_all(namespaces.map(|items| survey(run, &classes, nodes.as_deref(), items))).await?.concat())
}

/// `nodes` is `None` where they may not be listed.
async fn survey(
    run: &Rc<RunContext>,
    classes: &Classes,
    nodes: Option<&[Object]>,
    items: &[&Item],
) -> Result<Vec<Rc<Claim>>> {
    let namespace = items[0].source.namespace();
    let names: Vec<_> = items.iter().map(|item| item.source.name.as_str()).collect();
    let usage = Usage::of(&run.clusters, namespace, &names).await?;
    let describe = |claim: Object| {
        let storage = classes.storage_of(&claim);
        // Only a claim that is in use is worth a snapshot.
        let wants_one = run.spec().point_in_time != Some(false) && usage.node_of(claim.name()).is_some();
        let plain = Storage { mounts_once: storage.mounts_once, ..Storage::default() };
        let facts = (
            if wants_one { storage } else { plain },
            fitness::flaw(&claim),
            claim.text(CLAIM_CAPACITY).to_owned(),
        );
        Some((claim.uid().to_owned(), facts))
    };
    let found = run.clusters.source().list_as(&Query::within(&Kind::CLAIM, namespace), describe).await?;
    let mut found: HashMap<_, _> = found.into_iter().collect();
    let [old, new] =
        [namespace, run.spec().destination_namespace(namespace)].map(|name| Kind::NAMESPACE.named(name));
    let old = run.clusters.source().get_if_allowed(&old).await?.unwrap_or_default();
    // One that is yet to be made gets the source's annotations.
    let new = run.clusters.destination(None).get_if_allowed(&new).await?.unwrap_or_else(|| old.clone());
    let ways =
        stream::iter(items).map(|item| find_way(run, nodes, item)).buffered(run.clusters.parallelism());
    let ways: Vec<_> = ways.try_collect().await?;
    let claim = |(item, way_to_its_volume): (&&Item, _)| {
        let ((storage, flaw, capacity), name) =
            (found.remove(&item.source_uid).unwrap_or_default(), &item.source.name);
        let [consumer, successor] = usage.consumers_of(name, &run.clusters, &run.planner);
        Rc::new(Claim {
            run: run.clone(),
            item: Arc::new((*item).clone()),
            consumer: consumer.within(&old, false),
            successor: successor.within(&new, true),
            capacity,
            way_to_its_volume,
            node: usage.node_of(name).map(str::to_owned),
            mount: usage.mount_of(name),
            is_independent: keys::is_true(item.desired.unpack().annotation(keys::INDEPENDENT_FILES)),
            storage,
            flaw,
        })
    };
    Ok(items.iter().zip(ways).map(claim).collect())
}

async fn find_way(run: &RunContext, nodes: Option<&[Object]>, claim: &Item) -> Result<Option<Vec<Value>>> {
    let Some(nodes) = nodes else { return Ok(Some(Vec::new())) };
    let volume = Kind::VOLUME.named(claim.volume.as_deref().unwrap_or_default());
    Ok(way_to(&run.clusters.source().get_if_allowed(&volume).await?.unwrap_or_default(), nodes))
}
