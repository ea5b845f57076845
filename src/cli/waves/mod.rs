//! What the commands do with a MigrationPlan.

mod check;
mod follow;
mod submit;
mod summary;

use anyhow::Context;

pub use self::check::check;
pub use self::submit::migrate;
pub use self::summary::summarise;
use super::connection::Flags;
use crate::api::{Kind, Object};
use crate::cluster::Cluster;
use crate::migration::Store;

/// The daemon's, or else one that was run with `--local`.
pub async fn find(connection: &Flags, name: &str) -> anyhow::Result<(Cluster, Store, Object)> {
    let cluster = connection.connect().await?;
    let reference = Kind::PLAN.at(cluster.default_namespace(), name);
    let found = Store::find(&cluster, &reference, |_| true).await?;
    let (store, plan) =
        found.with_context(|| format!("{reference} does not exist; see `drover get plans -A`"))?;
    Ok((cluster, store, plan))
}
