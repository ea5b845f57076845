//! An end's relays: waiting for them, asking them, and giving them orders.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use tracing::warn;

use super::end::End;
use crate::api::{Kind, Object};
use crate::cluster::{Cluster, ClusterError};
use crate::relay::{self, Calls, Report, Request};
use crate::supervision::{Failure, Result};

/// Longer than a probe takes to fail, or a hold waits for the calls under way.
const ANSWER: Duration = Duration::from_secs(8);

impl End {
    /// Those that are draining too.
    pub(super) async fn running_pods(&self, cluster: &Cluster) -> Result<Vec<Object>, ClusterError> {
        let is_running = |pod: &Object| pod.text("/status/phase") == "Running";
        cluster.list_as(&self.own_parts(&Kind::POD), |pod| Some(pod).filter(is_running)).await
    }

    pub(super) async fn ask(&self, cluster: &Cluster, pod: &Object, request: Request) -> Result<Report> {
        let pod = pod.reference(&Kind::POD);
        let ask = async {
            let stream = cluster.briefly().connect_to_port(&pod, self.settings.own_ports.control).await?;
            relay::ask(stream, request)
                .await
                .map_err(|error| Failure::transient(format!("{pod} did not answer: {error}")))
        };
        timeout(ANSWER, ask).await.map_err(|_| Failure::transient(format!("{pod} did not answer in time")))?
    }

    /// Records what the entrance is to do with calls, if `may` allows it now, and then tells its relays. One that
    /// cannot be told reads the record once its kubelet has.
    pub async fn order(
        &self,
        cluster: &Cluster,
        calls: Calls,
        may: impl Fn(Calls) -> bool,
    ) -> Result<Option<Self>> {
        let edit = |live: &mut Self| {
            if may(live.settings.order.calls) {
                live.settings.order = live.settings.order.then(calls);
            }
        };
        let Some(live) = self.update(cluster, edit).await? else { return Ok(None) };
        let pods = self.running_pods(cluster).await?;
        let told =
            join_all(pods.iter().map(|pod| self.ask(cluster, pod, Request::Obey(live.settings.order)))).await;
        told.into_iter()
            .filter_map(Result::err)
            .for_each(|failure| warn!(%failure, "a relay will hear its order late"));
        Ok(Some(live).filter(|live| live.settings.order.calls == calls))
    }

    /// `tell` hears of a failed pull that may yet succeed.
    pub(super) async fn await_pods(
        &self,
        cluster: &Cluster,
        patience: Duration,
        tell: &dyn Fn(String),
    ) -> Result<()> {
        let is_late = |one: &&Object| {
            let count = |field| one.at(field).as_u64();
            count("/status/observedGeneration") < count("/metadata/generation")
                || ["/status/replicas", "/status/updatedReplicas", "/status/readyReplicas"]
                    .into_iter()
                    .any(|field| count(field) != count("/spec/replicas"))
        };
        let [deployments, pods] = [Kind::DEPLOYMENT, Kind::POD].map(|kind| self.own_parts(&kind));
        let who = format!("a relay on {}", cluster.name());
        let ready =
            cluster.wait_until_all(&deployments, patience, |all| !all.iter().any(|one| is_late(&one)));
        let unpulled = cluster
            .give_up_on_pull(&pods, "relay", patience, |pull| tell(format!("Waiting for {who}: {pull}")));
        let all = tokio::select! {
            all = ready => all?,
            pull = unpulled => return Err(Failure::permanent(format!("{who} did not start: {}", pull?))),
        };
        let Some(late) = all.iter().find(is_late) else { return Ok(()) };
        let pods = cluster.list(&pods).await?;
        let state = |pod: &Object| {
            let container = pod.at("/status/containerStatuses/0");
            let words = [
                &container["lastState"]["terminated"],
                &container["state"]["waiting"],
                pod.condition("PodScheduled"),
            ];
            words.into_iter().find_map(|one| one["message"].as_str()).map(str::to_owned)
        };
        let cause = late.condition("ReplicaFailure")["message"]
            .as_str()
            .map(str::to_owned)
            .or_else(|| pods.iter().find_map(state));
        Err(Failure::permanent(format!(
            "{} on {} was not ready within timeouts.mover_start: {}; mend that, or change the [bridge] settings",
            late.reference(&Kind::DEPLOYMENT),
            cluster.name(),
            cause.as_deref().unwrap_or("its pods do not say why")
        )))
    }
}
