//! Letting the namespaces that move call through a bridge back.

use serde_json::json;

use super::build::{Bridge, LINK_PATIENCE, probe};
use super::end::End;
use crate::api::{Kind, Object, keys};
use crate::cluster::{Cluster, Query};
use crate::plan::bridging::Crossing;
use crate::plan::bridging::policies::{Network, Relays};
use crate::plan::diversion::{self, Diversion};
use crate::plan::{select, selectors};
use crate::relay::Request;
use crate::supervision::{Failure, Result};

impl Bridge<'_> {
    /// Has the Service's name lead to the entrance, by a placeholder or by the parked copy that is there. Says whether
    /// it does. It does not if the Service has begun to move meanwhile.
    pub async fn lead_in(&self, entrance: &End) -> Result<bool> {
        let (destination, Crossing { service, .. }) = (self.destination.cluster, self.crossing);
        let (id, is_operated) = (&entrance.record.id, self.crossing.is_operated());
        let placeholder =
            diversion::placeholder(service, &entrance.namespace, self.source_cluster, id, is_operated);
        let live = destination.create_if_absent(&Kind::SERVICE, &placeholder).await?;
        if Diversion::of(&live).is_some_and(|it| it.bridge == *id) {
            return Ok(true);
        }
        if live.annotation(keys::SOURCE_CLUSTER) != Some(self.source_cluster) {
            return Err(Failure::permanent(
                "the destination has just got a Service of that name; plan again",
            ));
        }
        if !self.is_served_at_source().await? {
            return Ok(false);
        }
        entrance.edit_selector(destination, |copy| diversion::keep(copy, &placeholder)).await?;
        // Its own cutover looks for a bridge only after its stop. Had that looked already, calls would go in a circle.
        let is_in_time = self.is_served_at_source().await?;
        if !is_in_time {
            entrance.restore(destination).await?;
        }
        Ok(is_in_time)
    }

    async fn is_served_at_source(&self) -> Result<bool> {
        let selector = json!({"matchLabels": self.crossing.selector()});
        let serves = |pod: Object| {
            let runs = !pod.is_terminating() && !select::is_finished(&Kind::POD, &pod);
            (runs && selectors::selects(&selector, pod.at("/metadata/labels"))).then_some(())
        };
        Ok(!self
            .source
            .cluster
            .list_as(&Query::within(&Kind::POD, self.source.namespace), serves)
            .await?
            .is_empty())
    }
}

/// Lets one moved namespace call through a bridge back. `caller` has its names at the source and on the destination.
pub async fn admit_caller(
    entrance: &End,
    destination: &Cluster,
    (crossing, network): (&Crossing, &Network),
    caller: [&str; 2],
    run: &str,
) -> Result<()> {
    let join = |live: &mut End| {
        if !live.record.callers.is_empty() {
            live.record.callers.insert([caller[1], run].map(str::to_owned));
        }
    };
    if entrance.update(destination, join).await?.is_none_or(|live| live.record.callers.is_empty()) {
        return Err(Failure::transient("its bridge is being removed"));
    }
    let relays = Relays { namespace: &entrance.namespace, labels: &entrance.labels() };
    entrance.add_policies(destination, network.far_from(crossing, &relays, caller), Some(caller[1])).await?;
    match probe(entrance, destination, Request::ProbeLink, 4 * LINK_PATIENCE).await? {
        None => Ok(()),
        Some(problem) => Err(Failure::permanent(format!(
            "its bridge does not work: {problem}; see `drover get bridges -A`"
        ))),
    }
}
