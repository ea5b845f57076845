//! The sweeper: removes movers that no run will.
//!
//! A run removes its own, and its finalizer sees to that after a crash. These are left when the
//! finalizer was stripped, or a creation landed after its maker had died, or a schedule has ceased to keep its own.

use std::time::Duration;

use futures::{StreamExt, stream};
use tracing::debug;

use super::context::Shared;
use super::movers::sweep_orphans;
use crate::api::{Kind, Object, keys};
use crate::cluster::{ClusterError, Query};
use crate::supervision::{Failure, Result};

const PAIRS_AT_ONCE: usize = 8;

pub async fn serve(shared: &Shared) {
    let sweep = async || keep_sweeping(shared).await.map_err(Failure::transient);
    shared.stopping.run_until_cancelled(shared.supervisor("sweeper", "").sustain(sweep)).await;
}

async fn keep_sweeping(shared: &Shared) -> Result<(), ClusterError> {
    let Shared { source, settings, .. } = shared;
    loop {
        sweep_orphans(source, source, None).await?;
        let pairs = stream::iter(source.list(&Query::all(&Kind::CLUSTER_PAIR)).await?);
        let sweep = async |pair: Object| {
            // The pair's status already says what is wrong with it.
            if let Err(failure) = sweep_through(shared, &pair).await {
                debug!(%failure, "a destination was not swept");
            }
        };
        pairs.for_each_concurrent(PAIRS_AT_ONCE, sweep).await;
        let interval = settings.now().mover.sweep_interval;
        let changed = settings.become_such(|config| config.mover.sweep_interval != interval);
        tokio::select! {
            _ = tokio::time::timeout(interval, changed) => {}
            () = shared.kept_movers.given_up.notified() => {}
        }
    }
}

async fn sweep_through(shared: &Shared, pair: &Object) -> Result<()> {
    let (source, destination) =
        (&shared.source, shared.pairing.connect(pair, Duration::ZERO).await?.cluster.once());
    let own = pair.annotation(keys::DESTINATION_NAMESPACE).or(pair.namespace());
    match sweep_orphans(source, &destination, None).await {
        Err(error) if error.is_forbidden() => Ok(sweep_orphans(source, &destination, own).await?),
        outcome => Ok(outcome?),
    }
}
