//! How runs keep out of each other's way, whichever process each is in.

use futures::future::try_join_all;

use crate::activation::{ask, refused};
use crate::api::{Author, Kind, Mark, Record, is_final};
use crate::cluster::Cluster;
use crate::handover::{Epochs, Refusal, Request};
use crate::migration::context::{RunContext, Store};
use crate::supervision::{Failure, Result};

/// Stale data must not reach the active side, and no run may cross another's cutover.
pub async fn check_marks(run: &RunContext) -> Result<()> {
    tokio::try_join!(ask_sources(run, Request::CopyFrom), ask_destinations(run, Request::CopyTo)).map(drop)
}

pub async fn reserve_destination(run: &RunContext) -> Result<()> {
    ask_destinations(run, Request::Reserve).await
}

/// As [`ask`], but a run that has ended, or gone, is in nobody's way. `source` is the asker's.
pub async fn ask_past_ended_runs(
    source: &Cluster,
    cluster: &Cluster,
    namespace: &str,
    request: Request,
    asker: &Record,
    seen: Epochs,
) -> Result<Result<Mark, Refusal>> {
    loop {
        let author = match ask(cluster, namespace, request, asker, seen).await? {
            Err(Refusal::Held(holder)) if has_ended(cluster, &holder).await? => holder,
            Err(Refusal::Reserved(writer)) if has_ended(source, &writer).await? => writer,
            answer => return Ok(answer),
        };
        drop(ask(cluster, namespace, Request::Release, &Record { author, ..Record::default() }, seen).await?);
    }
}

async fn ask_sources(run: &RunContext, request: Request) -> Result<()> {
    let ask = async |namespace: &String| ask_for(run, &run.clusters.source(), namespace, request).await;
    try_join_all(run.planner.namespaces.iter().map(ask)).await.map(drop)
}

async fn ask_destinations(run: &RunContext, request: Request) -> Result<()> {
    let ask = async |namespace: &str| {
        ask_for(run, &run.clusters.destination(Some(namespace)), namespace, request).await
    };
    try_join_all(run.planner.destination_namespaces().map(ask)).await.map(drop)
}

async fn ask_for(run: &RunContext, cluster: &Cluster, namespace: &str, request: Request) -> Result<()> {
    let (spec, seen) = (run.spec(), Epochs::default());
    let asker =
        Record { author: run.migration.author(), selectors: spec.selectors.clone(), ..Record::default() };
    let answer = match spec.dry_run {
        true => ask(cluster, namespace, request, &asker, seen).await?,
        false => {
            ask_past_ended_runs(&run.clusters.source(), cluster, namespace, request, &asker, seen).await?
        }
    };
    match answer {
        Ok(_) => Ok(()),
        Err(Refusal::Held(_) | Refusal::Reserved(_)) if spec.dry_run => Ok(()),
        Err(busy @ (Refusal::Held(_) | Refusal::Reserved(_))) => {
            Err(Failure::transient(refused(namespace, busy)))
        }
        Err(refusal) => Err(refused(namespace, refusal)),
    }
}

/// `cluster` is the one that its Migration is on.
async fn has_ended(cluster: &Cluster, run: &Author) -> Result<bool> {
    let Some((namespace, name)) = run.migration() else { return Ok(true) };
    match Store::find(cluster, &Kind::MIGRATION.at(namespace, name), |found| {
        found.uid() == run.uid && !is_final(found)
    })
    .await
    {
        Err(error) if error.is_forbidden() => Ok(false),
        found => Ok(found?.is_none()),
    }
}
