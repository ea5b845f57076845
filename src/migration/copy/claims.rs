//! Finding the claims whose data a run copies, and how each can be read.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::try_join_all;

use crate::api::{Kind, Object, keys};
use crate::cluster::Query;
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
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
    let namespaces = items.chunk_by(|one, next| one.source.namespace == next.source.namespace);
    Ok(try_join_all(namespaces.map(|items| survey(run, &classes, items))).await?.concat())
}

async fn survey(run: &Rc<RunContext>, classes: &Classes, items: &[&Item]) -> Result<Vec<Rc<Claim>>> {
    let namespace = items[0].source.namespace();
    let names: Vec<_> = items.iter().map(|item| item.source.name.as_str()).collect();
    let usage = Usage::of(&run.clusters, namespace, &names).await?;
    let describe = |claim: Object| {
        let storage = classes.storage_of(&claim);
        // Only a claim that is in use is worth a snapshot.
        let wants_one = run.spec().point_in_time != Some(false) && usage.node_of(claim.name()).is_some();
        let plain = Storage { mounts_once: storage.mounts_once, ..Storage::default() };
        Some((claim.uid().to_owned(), (if wants_one { storage } else { plain }, fitness::flaw(&claim))))
    };
    let found = run.clusters.source().list_as(&Query::within(&Kind::CLAIM, namespace), describe).await?;
    let mut found: HashMap<_, _> = found.into_iter().collect();
    let claim = |item: &&Item| {
        let ((storage, flaw), name) = (found.remove(&item.source_uid).unwrap_or_default(), &item.source.name);
        Rc::new(Claim {
            run: run.clone(),
            item: Arc::new((*item).clone()),
            consumer: usage.consumer_of(name),
            node: usage.node_of(name).map(str::to_owned),
            mount: usage.mount_of(name),
            is_independent: keys::is_true(item.desired.unpack().annotation(keys::INDEPENDENT_FILES)),
            storage,
            flaw,
        })
    };
    Ok(items.iter().map(claim).collect())
}
