//! The temporary claims of a reclass that has ended.

use crate::api::{CopyState, Kind, MigrationSpec, Object, keys, names};
use crate::cluster::{Dependents, Query};
use crate::migration::context::MigrationContext;
use crate::migration::status::{Reporter, RunEvent};
use crate::plan::reclass;
use crate::supervision::Result;

/// Deletes those that the run has put nothing in, and lists the rest in its status.
pub async fn take_stock(
    migration: &MigrationContext,
    reporter: &Reporter,
    spec: &MigrationSpec,
) -> Result<()> {
    let is_its_own =
        |name: &&String| spec.reclass.is_some() && names::is_label(name) && migration.may_touch(name);
    let Some(namespace) = spec.namespaces.first().filter(is_its_own) else { return Ok(()) };
    let cluster = migration.shared.source.briefly();
    let query = Query::within(&Kind::CLAIM, namespace).labelled(format!(
        "{}={}",
        keys::COMPONENT,
        reclass::COMPONENT
    ));
    let mut copies = cluster.list(&query).await?;
    let is_unused = |copy: &mut Object| {
        CopyState::of(copy) == Some(CopyState::Pending)
            && copy.annotation(keys::MIGRATION_NAME) == Some(&migration.reference.name)
    };
    for unused in Vec::from_iter(copies.extract_if(.., is_unused)) {
        cluster.delete_if_unchanged(&Kind::CLAIM, &unused, Dependents::Delete).await?;
    }
    let mut status = reporter.status().await?.reclass().unwrap_or_default();
    status.namespace.clone_from(namespace);
    status.copies =
        copies.iter().filter(|copy| !copy.is_terminating()).map(|copy| copy.name().to_owned()).collect();
    reporter.tell(RunEvent::Reclass(status));
    Ok(())
}
