//! Proving a run's ResourceTransformations before anything is applied.

use crate::apply::redact;
use crate::migration::context::Clusters;
use crate::migration::planning::read_with_needs;
use crate::plan::{Item, Omitted, Planner};
use crate::supervision::{Cause, Failure, Result, try_each};

/// A dry run and a cutover try every object on the destination themselves.
pub async fn check_transformations(clusters: &Clusters, planner: &Planner) -> Result<()> {
    let is_served = |kind: (&str, &str)| clusters.served_by_source.find(kind).is_some();
    for transformation in planner.transformations.all() {
        transformation.check_kinds(is_served).map_err(Failure::permanent)?;
    }
    let spec = &planner.spec;
    if spec.transform_specs.is_empty() || spec.dry_run || spec.cutover {
        return Ok(());
    }
    let inventory = read_with_needs(clusters, planner).await?;
    if let Some(omission) =
        inventory.omissions.iter().find(|omission| omission.cause == Omitted::TransformationFailed)
    {
        return Err(Failure::permanent(format!("{}: {}", omission.source, omission.reason)));
    }
    let transformed = inventory.items.iter().filter_map(|item| Some((item, &item.transformed.as_ref()?.by)));
    try_each(transformed, clusters.parallelism(), |(item, by)| try_creation(clusters, item, by)).await
}

/// Only an object that is malformed counts. Any other refusal is its own entry's to report.
async fn try_creation(clusters: &Clusters, item: &Item, by: &str) -> Result<()> {
    let (destination, mut object) = (clusters.destination_of(&item.target), item.desired.unpack());
    let mut outcome = destination.dry_run_creation(&item.target.kind, &object).await;
    if item.target.namespace.is_some() && outcome.as_ref().is_err_and(|error| error.is_not_found()) {
        object.set("/metadata/namespace", "default");
        outcome = destination.dry_run_creation(&item.target.kind, &object).await;
    }
    match outcome {
        Err(error)
            if matches!(error.code(), Some(400 | 422))
                && !matches!(error.refusal(), Some(Cause::NodePortTaken | Cause::AddressTaken)) =>
        {
            let cause = redact(item, error.status().map(|status| status.message.clone()).unwrap_or_default());
            Err(Failure::permanent(format!(
                "{}: the destination refuses what ResourceTransformation {by} makes of it: {cause}; correct it",
                item.source
            )))
        }
        _ => Ok(()),
    }
}
