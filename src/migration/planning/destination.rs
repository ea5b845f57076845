//! Surveying the destination, for what it has of a run's objects and of earlier runs'.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::recollection::{READ_ALONE, Recollection};
use crate::activation::Workloads;
use crate::api::{Kind, Object, ObjectRef};
use crate::apply::claim_users;
use crate::cluster::Query;
use crate::migration::context::Clusters;
use crate::migration::usage::started_workloads;
use crate::plan::{
    ClaimUsage, Deletion, Inventory, Item, Observed, Omission, Omitted, Planner, Presence, Purge, RunPlan,
    Survey,
};
use crate::supervision::{Failure, Result};

/// An object whose listing fails is left to its own actor, so that is not worth waiting for.
const PATIENCE: Duration = Duration::from_secs(1);

pub async fn plan(clusters: &Clusters, planner: &Planner, inventory: Inventory) -> Result<RunPlan> {
    plan_recalling(clusters, planner, inventory, None).await
}

/// For [`plan_recalling`].
pub async fn note_copies(
    clusters: &Clusters,
    planner: &Planner,
    items: &[Item],
    recollection: &Recollection,
) {
    recollection.note_copies(clusters, items, observe(clusters, planner, items, None)).await;
}

pub async fn plan_recalling(
    clusters: &Clusters,
    planner: &Planner,
    mut inventory: Inventory,
    recollection: Option<&Recollection>,
) -> Result<RunPlan> {
    let mut found = survey(clusters, planner, &inventory, recollection).await?;
    // Few runs meet an edit, so only those ask whether it is mere drift.
    let is_idle = async |namespace: &str| {
        let has_run = has_run(clusters, planner, planner.spec.destination_namespace(namespace)).await?;
        Ok::<_, Failure>((!has_run).then(|| namespace.to_owned()))
    };
    let idle: HashSet<_> = try_join_all(found.contested(&inventory).into_iter().map(is_idle))
        .await?
        .into_iter()
        .flatten()
        .collect();
    if !idle.is_empty() {
        inventory.correct_drift_in(&idle);
        found = survey(clusters, planner, &inventory, recollection).await?;
    }
    if !planner.spec.purge_deleted_resources {
        found.spare_beside_running_orphans();
    }
    Ok(RunPlan::build(inventory, found))
}

async fn survey(
    clusters: &Clusters,
    planner: &Planner,
    inventory: &Inventory,
    recollection: Option<&Recollection>,
) -> Result<Survey> {
    let (observed, withdrawals, (orphans, unlisted)) = tokio::join!(
        observe(clusters, planner, &inventory.items, recollection),
        find_withdrawals(clusters, planner, &inventory.omissions),
        find_orphans(clusters, planner, inventory),
    );
    Ok(Survey { observed, withdrawals: withdrawals?, orphans, unlisted })
}

/// A side that cannot be seen may have.
async fn has_run(clusters: &Clusters, planner: &Planner, namespace: &str) -> Result<bool> {
    let destination = clusters.destination(Some(namespace));
    let workloads =
        Workloads::knowing(&destination, planner.registry.clone(), clusters.served_by_destination.clone());
    match workloads.within(namespace).has_run().await {
        Err(failure) if !failure.is_transient() => Ok(true),
        answer => answer,
    }
}

/// One list for each kind and namespace spares a read for each object.
async fn observe(
    clusters: &Clusters,
    planner: &Planner,
    items: &[Item],
    recollection: Option<&Recollection>,
) -> Vec<Observed> {
    let recalled: Vec<_> = items.iter().map(|item| recollection?.observed(item)).collect();
    let mut surveys = stream::iter(requests(items, &recalled))
        .map(async |((namespace, kind, name), indices)| {
            let judge = |live: Object| {
                indices.get(live.name()).map(|&at| (at, planner.observe(&items[at], Some(&live))))
            };
            let destination = clusters.destination(namespace).impatient(PATIENCE);
            let found = match name {
                None => destination.list_as(&Query::within(kind, namespace.unwrap_or_default()), judge).await,
                Some(name) => {
                    let target = &items[indices[name]].target;
                    destination.get(target).await.map(|live| Vec::from_iter(live.and_then(judge)))
                }
            };
            // Ask even about a kind that discovery lacked: this run may have made its CRD since.
            let is_new = clusters.served_by_destination.find(kind.id()).is_none();
            match found {
                Err(error) if error.is_not_found() || (is_new && error.is_forbidden()) => {
                    Ok((Vec::new(), indices))
                }
                found => found.map(|found| (found, indices)),
            }
        })
        .buffer_unordered(clusters.parallelism());
    let mut observed: Vec<_> = recalled.into_iter().map(Option::unwrap_or_default).collect();
    while let Some(survey) = surveys.next().await {
        let Ok((found, indices)) = survey else { continue };
        let absent = indices.into_values().map(|at| (at, planner.observe(&items[at], None)));
        absent.chain(found).for_each(|(at, one)| observed[at] = one);
    }
    observed
}

/// A namespace and a kind to list, or with a name, one object to read.
type Request<'a> = (Option<&'a str>, &'a Kind, Option<&'a str>);

/// Each with the items that it is for: their places, by their names.
fn requests<'a>(
    items: &'a [Item],
    recalled: &[Option<Observed>],
) -> BTreeMap<Request<'a>, HashMap<&'a str, usize>> {
    let group = |Item { target, .. }: &'a Item| (target.namespace.as_deref(), &target.kind);
    let unknown = || items.iter().enumerate().filter(|(at, _)| recalled[*at].is_none());
    let mut counts = HashMap::<_, [usize; 2]>::new();
    items.iter().for_each(|item| counts.entry(group(item)).or_default()[0] += 1);
    unknown().for_each(|(_, item)| counts.entry(group(item)).or_default()[1] += 1);
    let mut requests: BTreeMap<_, HashMap<_, _>> = BTreeMap::new();
    for (at, item) in unknown() {
        let ((namespace, kind), [all, wanted]) = (group(item), counts[&group(item)]);
        // A cluster may have any number of other people's, so those without a namespace are read alone.
        let is_alone = namespace.is_none() || wanted * READ_ALONE <= all;
        let name = item.target.name.as_str();
        requests.entry((namespace, kind, is_alone.then_some(name))).or_default().insert(name, at);
    }
    requests
}

/// A Job or Pod that has finished at the source must not be left for activation to run again.
async fn find_withdrawals(
    clusters: &Clusters,
    planner: &Planner,
    omissions: &[Omission],
) -> Result<Vec<Deletion>> {
    let find = async |Omission { source, .. }: &Omission| {
        let target = planner.parked_place(source);
        let live = clusters.destination_of(&target).get(&target).await?;
        let (copied, verdict) = (source.clone(), Purge::Delete);
        let deletion = |live: Object| Deletion {
            source: copied,
            target,
            uid: live.uid().to_owned(),
            verdict,
            is_running: false,
        };
        Ok::<_, Failure>(live.filter(|live| planner.is_waiting_copy(source, live)).map(deletion))
    };
    let finished = omissions.iter().filter(|omission| omission.cause == Omitted::Finished);
    let found: Vec<_> =
        stream::iter(finished).map(find).buffered(clusters.parallelism()).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

/// Also gives the kinds that could not be looked through.
async fn find_orphans(
    clusters: &Clusters,
    planner: &Planner,
    inventory: &Inventory,
) -> (Vec<Deletion>, Vec<(ObjectRef, String)>) {
    let kinds = inventory.presence.iter().flat_map(|(namespace, presence)| {
        let served = presence.kinds().filter_map(|kind| clusters.served_by_destination.preferred(kind.id()));
        served.filter(|_| planner.seeks_orphans()).map(move |kind| (namespace, presence, kind))
    });
    let find = async |(namespace, presence, kind): (&String, &Presence, &Kind)| {
        let found = orphans_of(clusters, planner, namespace, presence, kind).await;
        found.map_err(|failure| (kind.at(namespace, "*"), failure.to_string()))
    };
    let (mut orphans, mut unlisted) = (Vec::new(), Vec::new());
    for found in stream::iter(kinds).map(find).buffered(clusters.parallelism()).collect::<Vec<_>>().await {
        match found {
            Ok(found) => orphans.extend(found),
            Err(gap) => unlisted.push(gap),
        }
    }
    (orphans, unlisted)
}

async fn orphans_of(
    clusters: &Clusters,
    planner: &Planner,
    namespace: &str,
    presence: &Presence,
    kind: &Kind,
) -> Result<Vec<Deletion>> {
    let mapped = planner.spec.destination_namespace(namespace);
    let destination = clusters.destination(Some(mapped));
    let judge = |live: Object| {
        let verdict = Some(planner.purge(kind, &live, namespace, presence))
            .filter(|verdict| *verdict != Purge::Leave)?;
        let (source, target) = (kind.at(namespace, live.name()), live.reference(kind));
        Some(Deletion {
            source,
            target,
            uid: live.uid().to_owned(),
            verdict,
            is_running: planner.runs(kind, &live),
        })
    };
    let mut orphans = match destination.list_as_if_served(&Query::within(kind, mapped), judge).await {
        // What these credentials may not create, they have not put there.
        Err(error)
            if error.is_forbidden()
                && !destination.may_create(&kind.group, &kind.plural, Some(mapped)).await? =>
        {
            Vec::new()
        }
        listing => listing?,
    };
    for orphan in &mut orphans {
        let verdict = std::mem::replace(&mut orphan.verdict, Purge::Leave);
        orphan.verdict = judge_orphan(clusters, planner, &orphan.target, verdict).await?;
    }
    Ok(orphans)
}

/// Completes the verdict on the object alone. A claim's also depends on what uses it, and in the end on its files.
pub async fn judge_orphan(
    clusters: &Clusters,
    planner: &Planner,
    orphan: &ObjectRef,
    verdict: Purge,
) -> Result<Purge> {
    if verdict != Purge::Delete || !orphan.kind.is(&Kind::CLAIM) {
        return Ok(verdict);
    }
    let destination = clusters.destination_of(orphan);
    let pod = claim_users(&destination, orphan).await?.first().map(|pod| pod.name().to_owned());
    let is_decided = pod.is_some() || planner.may_overwrite(orphan);
    let has_started_workloads =
        !is_decided && !started_workloads(clusters, planner, &destination, orphan, false).await?.is_empty();
    Ok(planner.purge_claim(orphan, &ClaimUsage { pod, has_started_workloads, written: None }))
}
