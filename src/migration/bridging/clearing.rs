//! Removing the bridges that a run has made needless.

use futures::future::try_join_all;

use crate::api::{Direction, MigrationSpec};
use crate::bridge::{End, records};
use crate::cluster::Cluster;
use crate::migration::context::MigrationContext;
use crate::supervision::Result;

/// Undoes all that a run which has not switched did about bridges. Without the destination, that is only at the source.
pub async fn abandon(
    migration: &MigrationContext,
    spec: &MigrationSpec,
    destination: Option<&Cluster>,
) -> Result<()> {
    let (source, run) = (&migration.shared.source, &migration.uid);
    let is_forward = |end: &End| end.record.direction == Direction::Forward && end.record.run == *run;
    let at_source = ends_at_source(migration).await?;
    try_join_all(at_source.iter().filter(|end| is_forward(end)).map(|end| end.retire(source))).await?;
    let Some(destination) = destination else { return Ok(()) };
    let own = spec.destination_namespace(migration.namespace());
    let ends = match destination.list_as(&records(None), End::of).await {
        Err(error) if error.is_forbidden() => End::within(destination, own).await?,
        ends => ends?,
    };
    let mut standing = Vec::new();
    for end in ends {
        let is_concerned = end.record.run == *run || end.record.callers.iter().any(|[_, by]| by == run);
        let is_unwanted = is_concerned
            && (!end.is_an_entrance() || end.forget_callers(destination, |[_, by]| by == run).await?);
        if is_unwanted {
            remove_exits(migration, std::slice::from_ref(&end)).await?;
            end.remove(destination).await?;
        } else {
            standing.push(end.record.id);
        }
    }
    let is_stranded =
        |end: &&End| end.record.run == *run && !is_forward(end) && !standing.contains(&end.record.id);
    Ok(try_join_all(at_source.iter().filter(is_stranded).map(|end| end.remove(source))).await.map(drop)?)
}

/// For entrances on the destination that have gone, or are about to.
pub async fn remove_exits(migration: &MigrationContext, entrances: &[End]) -> Result<()> {
    let source = &migration.shared.source;
    for entrance in entrances
        .iter()
        .filter(|end| end.is_an_entrance() && migration.may_reach(&end.record.other_side.namespace))
    {
        if let Some(exit) = entrance.other(source).await? {
            exit.remove(source).await?;
        }
    }
    Ok(())
}

/// Follows a cutover of whole namespaces. A bridge back that served only those has nobody left to serve.
pub async fn leave_callees(
    migration: &MigrationContext,
    destination: &Cluster,
    left: impl Fn(&String) -> bool,
) -> Result<()> {
    let (source, ends) = (&migration.shared.source, ends_at_source(migration).await?);
    for entrance in ends.iter().filter(|end| end.record.callers.iter().any(|[caller, _]| left(caller))) {
        let leads_on = |end: &End| !end.is_an_entrance() && end.service() == entrance.service();
        let is_in_use = ends.iter().any(leads_on) || entrance.health(source).await.open > 0;
        if !is_in_use && entrance.forget_callers(source, |[caller, _]| left(caller)).await? {
            if let Some(exit) = entrance.other(destination).await? {
                exit.remove(destination).await?;
            }
            entrance.remove(source).await?;
        }
    }
    Ok(())
}

async fn ends_at_source(migration: &MigrationContext) -> Result<Vec<End>> {
    let only = (!migration.is_admin()).then(|| migration.namespace());
    let all = migration.shared.source.list_if_allowed(&records(only)).await?;
    Ok(all.into_iter().filter_map(End::of).collect())
}
