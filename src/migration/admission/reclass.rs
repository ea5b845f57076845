//! Admitting a reclass, whose destination is the source itself.

use std::collections::BTreeSet;

use crate::api::{Kind, Object, Reclass, names};
use crate::cluster::Query;
use crate::migration::context::{Destination, MigrationContext};
use crate::migration::status::Reporter;
use crate::plan::reclass;
use crate::supervision::{Failure, Result};

/// These are the daemon's own credentials, so they are only for a spec that has been checked.
pub async fn own_cluster(migration: &MigrationContext) -> Result<Destination> {
    let cluster = migration.shared.source.clone();
    Ok(Destination { identity: cluster.identity().await?, cluster, pair: Default::default(), admin: None })
}

/// Leaves `asked` naming just the claims that are yet to move.
pub async fn choose_claims(
    migration: &MigrationContext,
    reporter: &Reporter,
    asked: &mut Reclass,
    namespaces: &BTreeSet<String>,
) -> Result<()> {
    let (cluster, namespace) = (&migration.shared.source, namespaces.first().map_or("", String::as_str));
    let (claims, classes) = (Query::within(&Kind::CLAIM, namespace), Query::all(&Kind::STORAGE_CLASS));
    let (claims, classes) = tokio::try_join!(cluster.list(&claims), cluster.list(&classes))?;
    let (known, Reclass { from_class, to_class, .. }) =
        (Vec::from_iter(classes.iter().map(Object::name)), &*asked);
    if !to_class.is_empty() && !known.contains(&to_class.as_str()) {
        return Err(Failure::permanent(format!(
            "storage class {to_class} does not exist{}; create it, or use one of [{}]",
            names::suggestion(to_class, known.iter().copied()),
            known.join(", ")
        )));
    }
    let has_moved_any = reporter.status().await?.reclass().is_some_and(|status| !status.claims.is_empty());
    let is_one = |claim: &Object| {
        reclass::is_of_the_old_class(asked, claim) && reclass::nothing_to_move(claim).is_none()
    };
    if !from_class.is_empty() && !has_moved_any && !claims.iter().any(is_one) {
        return Err(Failure::permanent(format!(
            "namespace {namespace} has no bound claim of class {from_class}; check both names"
        )));
    }
    asked.claims = reclass::choose(asked, &claims).map_err(Failure::permanent)?;
    Ok(())
}
