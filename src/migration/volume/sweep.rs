//! Removes every mover of a run, found by its label, whatever state the run left them in.

use std::time::Duration;

use futures::future::try_join_all;

use crate::api::{Kind, keys};
use crate::cluster::{Cluster, Dependents, Query};
use crate::migration::lifecycle::Subject;
use crate::supervision::Failure;

/// A pod on a dead node never goes, and has been asked to.
const DEPARTURE: Duration = Duration::from_secs(30);

pub async fn sweep_source(subject: &Subject) -> Result<(), Failure> {
    let namespace = (!subject.is_admin()).then(|| subject.namespace());
    sweep(subject, &subject.shared.source.once(), namespace).await
}

pub async fn sweep_destination(
    subject: &Subject,
    cluster: &Cluster,
    namespaces: &[String],
) -> Result<(), Failure> {
    try_join_all(namespaces.iter().map(|namespace| sweep(subject, cluster, Some(namespace)))).await.map(drop)
}

async fn sweep(subject: &Subject, cluster: &Cluster, namespace: Option<&str>) -> Result<(), Failure> {
    subject.creations.close();
    subject.creations.wait().await;
    let movers = |kind: &Kind| {
        let query = namespace.map_or_else(|| Query::all(kind), |namespace| Query::within(kind, namespace));
        query.labelled(format!("{}={}", keys::RUN, subject.uid))
    };
    for kind in [Kind::POD, Kind::SERVICE, Kind::SECRET] {
        let found = match cluster.list(&movers(&kind)).await {
            // Nothing was made where nothing may be read, and no retry would change that.
            Err(error) if error.is_forbidden() => return Ok(()),
            found => found?,
        };
        try_join_all(found.iter().map(|object| cluster.delete(&kind, object, Dependents::Delete))).await?;
    }
    cluster.wait_until_all(&movers(&Kind::POD), DEPARTURE, <[_]>::is_empty).await?;
    Ok(())
}
