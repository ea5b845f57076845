//! Reading a namespace's mark, and the one way to change it.

use crate::api::{Kind, Mark, Object, Record};
use crate::cluster::{Cluster, Persist};
use crate::handover::{Epochs, Refusal, Request};
use crate::supervision::{Cause, Failure, Result};

pub async fn read_mark(cluster: &Cluster, namespace: &str) -> Result<Mark> {
    parse(cluster.get(&Mark::place(namespace)).await?.as_ref())
}

/// Credentials that may not read the mark cannot have written one, so it counts as absent.
pub async fn read_mark_if_allowed(cluster: &Cluster, namespace: &str) -> Result<Mark> {
    parse(cluster.get_if_allowed(&Mark::place(namespace)).await?.as_ref())
}

/// Changes the mark by compare-and-swap, and asks again after a conflict. Gives it as it then stands.
pub async fn ask(
    cluster: &Cluster,
    namespace: &str,
    request: Request,
    asker: &Record,
    seen: Epochs,
) -> Result<Result<Mark, Refusal>> {
    loop {
        let stored = match cluster.get(&Mark::place(namespace)).await {
            Err(error) if error.is_forbidden() && request.is_optional() => None,
            stored => stored?,
        };
        let before = parse(stored.as_ref())?;
        let after = match request.answer(&before, asker, seen) {
            Ok(after) if after != before => after,
            answer => return Ok(answer),
        };
        let mut object = stored.clone().unwrap_or_else(|| Mark::blank(namespace));
        after.store_in(&mut object);
        let written = match stored {
            Some(_) => cluster.replace(&Kind::CONFIG_MAP, &object, Persist::Yes).await,
            None => cluster.create(&Kind::CONFIG_MAP, &object, Persist::Yes).await,
        };
        match written {
            Ok(_) => return Ok(Ok(after)),
            Err(error) if error.is_conflict() || (error.is_not_found() && stored.is_some()) => {}
            Err(error) if error.is_forbidden() && request.is_optional() => return Ok(Ok(before)),
            Err(error) => return Err(error.into()),
        }
    }
}

/// For a request that is never refused, and records no author.
pub async fn tell(cluster: &Cluster, namespace: &str, request: Request) -> Result<()> {
    ask(cluster, namespace, request, &Record::default(), Epochs::default()).await.map(drop)
}

pub fn refused(namespace: &str, refusal: Refusal) -> Failure {
    let failure = match &refusal {
        Refusal::Withdrawn => return Failure::transient(refusal),
        Refusal::HoldLost => Failure::permanent(refusal).caused_by(Cause::SourceRestarted),
        _ => Failure::permanent(refusal),
    };
    failure.about(format!("namespace {namespace}"))
}

fn parse(stored: Option<&Object>) -> Result<Mark> {
    stored.map_or(Ok(Mark::default()), Mark::of).map_err(Failure::permanent)
}
