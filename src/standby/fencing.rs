//! Raising the fence where no schedule at the source does: from the standby, and for a schedule that has gone.

use std::convert::Infallible;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::sleep;
use tracing::{debug, warn};

use super::copy;
use super::fence::Fence;
use super::peer::connect;
use super::template::Template;
use crate::api::{Kind, Object, keys};
use crate::cluster::Query;
use crate::controller::Updates;
use crate::migration::Shared;
use crate::supervision::{Failure, Result};

/// A source that comes back must be parked soon.
const RETRY: Duration = Duration::from_secs(3);
const PAIRS_AT_ONCE: usize = 8;

/// On the standby, for a schedule's copy.
pub async fn fence_from_standby(shared: &Shared, mut updates: Updates) -> Infallible {
    let mut last_failure = None;
    loop {
        shared.stork.leaves().await;
        let copy = updates.borrow_and_update().clone();
        let outcome = raise_from_standby(shared, &copy).await;
        let failure = outcome.as_ref().err().map(Failure::to_string);
        if let Some(cause) = failure.as_ref().filter(|_| last_failure.is_none()) {
            warn!(
                schedule = copy.name(),
                "the standby has taken over, and cannot park its source yet: {cause}"
            );
        }
        last_failure = failure;
        tokio::select! {
            () = sleep(RETRY), if outcome != Ok(true) => {}
            Ok(()) = updates.changed() => {}
            else => std::future::pending().await,
        }
    }
}

/// Says whether that is done for good.
async fn raise_from_standby(shared: &Shared, copy: &Object) -> Result<bool> {
    let (own, mut failovers) = (copy.namespace().unwrap_or_default(), copy::failovers(copy)?);
    if failovers.is_empty() || !copy::is_a_copy(copy) {
        return Ok(true);
    }
    let (Template { spec, .. }, is_admin) = (Template::of(copy)?, shared.is_admin(own));
    failovers.retain(|namespace, _| is_admin || spec.destination_namespace(namespace) == own);
    let source = connect(shared, own, &spec.cluster_pair).await?;
    let mut fence =
        Fence { source: &source, standby: &shared.source, copy, spec: &spec, is_admin, failovers };
    match source.identity().await? {
        Some(identity) if copy.annotation(keys::SOURCE_CLUSTER) == Some(&identity) => {}
        _ => fence.keep_to_originals().await?,
    }
    Ok(!fence.raise().await?.is_pending)
}

/// At the source, until the daemon stops. A copy outlives its schedule, and can still be failed over to.
pub async fn fence_for_lost_schedules(shared: &Shared) {
    let look = async |pair: Object| {
        if let Err(failure) = raise_for_lost_schedules(shared, &pair).await {
            debug!(pair = pair.name(), %failure, "cannot look for failovers");
        }
    };
    let work = async {
        loop {
            sleep(shared.config().pairs.probe_interval).await;
            shared.stork.leaves().await;
            let pairs = shared.source.list(&Query::all(&Kind::CLUSTER_PAIR)).await.unwrap_or_default();
            stream::iter(pairs).for_each_concurrent(PAIRS_AT_ONCE, look).await;
        }
    };
    let _: Option<Infallible> = shared.stopping.run_until_cancelled(work).await;
}

async fn raise_for_lost_schedules(shared: &Shared, pair: &Object) -> Result<()> {
    let (source, own) = (&shared.source, pair.namespace().unwrap_or_default());
    let standby = connect(shared, own, pair.name()).await?.once();
    let copies = Query::within(&Kind::SCHEDULE, pair.annotation(keys::DESTINATION_NAMESPACE).unwrap_or(own));
    for copy in standby.list_if_allowed(&copies).await?.iter().filter(|copy| copy::is_a_copy(copy)) {
        let (original, mut failovers) = (copy::original(copy), copy::failovers(copy)?);
        let is_ours = !failovers.is_empty()
            && original.namespace() == own
            && source.identity().await?.as_deref() == copy.annotation(keys::SOURCE_CLUSTER);
        if is_ours && source.get(&original).await?.is_none() {
            let (Template { spec, .. }, is_admin) = (Template::of(copy)?, shared.is_admin(own));
            failovers.retain(|namespace, _| is_admin || namespace == own);
            Fence { source, standby: &standby, copy, spec: &spec, is_admin, failovers }.raise().await?;
        }
    }
    Ok(())
}
