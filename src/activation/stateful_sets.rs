//! Seeing that an operator's StatefulSets start again after a stop.
//!
//! Under `whenScaled: Delete`, a stopping pod becomes an owner of its claim, and its StatefulSet makes no new pod
//! while that is so. Nor does it look again when the garbage collector takes that owner away, since it does not
//! watch claims. A start that follows the stop closely would leave the application down for good.

use std::time::Duration;

use tokio::time::sleep;

use super::Workloads;
use crate::api::{Kind, keys};
use crate::cluster::{ClusterError, Query};
use crate::plan::safeguard;
use crate::supervision::spawn;

/// No event tells of a controller that has given up.
const INTERVAL: Duration = Duration::from_secs(1);

impl Workloads<'_> {
    /// Never returns.
    pub(super) async fn keep_prompting_stateful_sets<T>(&self) -> T {
        loop {
            if let Err(error) = self.prompt_stateful_sets().await {
                tracing::debug!(%error, "cannot prompt StatefulSets");
            }
            sleep(INTERVAL).await;
        }
    }

    async fn prompt_stateful_sets(&self) -> Result<(), ClusterError> {
        let mut claims = self.cluster.list(&Query::within(&Kind::CLAIM, self.namespace)).await?;
        claims.retain(|claim| safeguard::is_anchored(claim) && safeguard::is_owned_by_a_pod(claim));
        for claim in &claims {
            self.edit(claim, safeguard::free_from_pods).await?;
        }
        let sets = self.cluster.list(&Query::within(&Kind::STATEFUL_SET, self.namespace)).await?;
        for set in sets.iter().filter(|set| safeguard::may_await_a_claim(set)) {
            let (cluster, set) = (self.cluster.clone(), set.reference(&Kind::STATEFUL_SET));
            // A task of its own, so that the mark comes off even if the wait ends between the two.
            let prompt = spawn(async move {
                cluster.annotate(&set, keys::PROMPTED, Some("true")).await?;
                cluster.annotate(&set, keys::PROMPTED, None).await
            });
            prompt.await.unwrap_or(Ok(()))?;
        }
        Ok(())
    }
}
