//! What the commands do with a MigrationPlan.

mod check;
mod follow;
mod outlook;
mod submit;
mod summary;

use anyhow::Context;

pub use self::check::check;
pub use self::submit::migrate;
pub use self::summary::summarise;
use super::connection::Flags;
use crate::api::{Kind, Object, PlanStatus};
use crate::cluster::Cluster;
use crate::daemon::Foreground;
use crate::migration::Store;

pub const ABANDONED: &str = "no process is running it; repeat its command to go on";

/// The daemon's, or else one that was run with `--local`.
pub async fn find(connection: &Flags, name: &str) -> anyhow::Result<(Cluster, Store, Object)> {
    let cluster = connection.connect().await?;
    let reference = Kind::PLAN.at(cluster.default_namespace(), name);
    let found = Store::find(&cluster, &reference, |_| true).await?;
    let (store, plan) =
        found.with_context(|| format!("{reference} does not exist; see `drover get plans -A`"))?;
    Ok((cluster, store, plan))
}

/// Whether it is a local plan whose process has gone, and left it unfinished.
pub async fn is_abandoned(cluster: &Cluster, store: &Store, plan: &Object) -> bool {
    let is_complete = plan.parse("status").is_ok_and(|status: PlanStatus| status.is_complete());
    store.is_local() && !is_complete && Foreground::has_gone(cluster, store).await
}
