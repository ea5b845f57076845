//! Removes every mover of a run, found by its label, whatever state the run left them in.

use std::time::Duration;

use futures::future::try_join_all;

use super::{class, group};
use crate::api::{Kind, keys};
use crate::apply::movers::{COMPONENT, PARTS};
use crate::cluster::{Cluster, ClusterError, Dependents, Query};
use crate::migration::lifecycle::Subject;
use crate::supervision::Failure;

/// A pod on a dead node never goes, and has been asked to.
const DEPARTURE: Duration = Duration::from_secs(30);

pub async fn sweep_source(subject: &Subject) -> Result<(), Failure> {
    let namespace = (!subject.is_admin()).then(|| subject.namespace());
    let source = subject.shared.source.once();
    sweep(subject, &source, namespace, &source_parts(&source).await?).await?;
    let label = group::label_of(&subject.uid);
    for claim in source.list_if_allowed(&within(&Kind::CLAIM, namespace).labelled(&label)).await? {
        group::set_label(&source, &claim.reference(&Kind::CLAIM), &label, None).await?;
    }
    Ok(())
}

/// Also takes the copy's attributes class off its claims.
pub async fn sweep_destination(
    subject: &Subject,
    cluster: &Cluster,
    namespaces: &[String],
) -> Result<(), Failure> {
    let clear = async |namespace: &String| {
        sweep(subject, cluster, Some(namespace), &[]).await?;
        match class::end_copy(cluster, &Query::within(&Kind::CLAIM, namespace).labelled(of_run(subject)))
            .await
        {
            // No retry would help. A run that goes on applies its claims, and reports the refusal then.
            Err(error) if matches!(error.code(), Some(403 | 422)) => {
                subject.warn("ClassLeft", &format!("a claim keeps the class of the copy: {error}")).await;
                Ok::<_, Failure>(())
            }
            outcome => Ok(outcome?),
        }
    };
    try_join_all(namespaces.iter().map(clear)).await.map(drop)
}

async fn sweep(
    subject: &Subject,
    cluster: &Cluster,
    namespace: Option<&str>,
    more_kinds: &[Kind],
) -> Result<(), Failure> {
    subject.creations.close();
    subject.creations.wait().await;
    // A destination claim may have the run's label too.
    let movers = |kind: &Kind| {
        within(kind, namespace).labelled(format!("{},{}={COMPONENT}", of_run(subject), keys::COMPONENT))
    };
    for kind in PARTS.iter().chain(more_kinds) {
        let found = match cluster.list_if_served(&movers(kind)).await {
            // Nothing was made where nothing may be read, and no retry would change that.
            Err(error) if error.is_forbidden() => return Ok(()),
            found => found?,
        };
        try_join_all(found.iter().map(|object| cluster.delete(kind, object, Dependents::Delete))).await?;
    }
    cluster.wait_until_all(&movers(&Kind::POD), DEPARTURE, <[_]>::is_empty).await?;
    Ok(())
}

/// In one namespace, or in all.
pub fn within(kind: &Kind, namespace: Option<&str>) -> Query {
    namespace.map_or_else(|| Query::all(kind), |namespace| Query::within(kind, namespace))
}

/// What a sender reads a point in time through.
pub async fn source_parts(source: &Cluster) -> Result<Vec<Kind>, ClusterError> {
    Ok([Kind::CLAIM, Kind::SNAPSHOT].into_iter().chain(group::served_kind(source).await?).collect())
}

fn of_run(subject: &Subject) -> String {
    format!("{}={}", keys::RUN, subject.uid)
}
