//! A bridged Service whose application starts beside the entrance. Calls wait there for the new pods, and only then
//! does the Service lead to those again, so none is refused.

use std::time::Duration;

use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::end::End;
use super::network::read_network;
use super::service::{has_a_ready_pod, slices_of};
use crate::api::{Direction, Kind, Object};
use crate::cluster::{Cluster, Query};
use crate::plan::bridging::policies::Relays;
use crate::plan::bridging::{Crossing, backends, is_headless};
use crate::plan::diversion::{self, Diversion};
use crate::plan::generated::is_an_operators;
use crate::relay::Calls;
use crate::supervision::{Failure, Result};

/// For a Service's endpoints to leave the relays, and for the calls that those hold to get through.
const PATIENCE: Duration = Duration::from_secs(30);
/// For the relays' nodes to follow the endpoints.
const UPTAKE: Duration = Duration::from_secs(120);
/// For the other nodes.
const SETTLE: Duration = Duration::from_secs(2);
const GLANCE: Duration = Duration::from_millis(250);

/// Of some Services of one namespace.
#[derive(Default)]
pub struct Homecoming(Vec<Returning>);

struct Returning {
    entrance: End,
    /// The twin, if any pod is expected behind it.
    awaited: Option<String>,
}

impl Homecoming {
    /// Comes before the start. `starting` gives the workloads, and `is_wanted` is handed those behind each Service.
    pub async fn begin(
        cluster: &Cluster,
        namespace: &str,
        starting: impl Future<Output = Result<Vec<(Kind, Object)>>>,
        is_wanted: impl Fn(&End, &Diversion, &[&Object]) -> bool,
    ) -> Result<Self> {
        let mut services = cluster.list_if_allowed(&Query::within(&Kind::SERVICE, namespace)).await?;
        services.retain(|service| Diversion::of(service).is_some());
        if services.is_empty() {
            return Ok(Self::default());
        }
        let starting = starting.await?;
        let begin = async |mut service: Object| {
            let (diversion, entrance) =
                (Diversion::of(&service), End::entrance(cluster, namespace, service.name()).await?);
            let Some((diversion, entrance)) =
                diversion.zip(entrance).filter(|(it, end)| it.bridge == end.record.id)
            else {
                return Ok(None);
            };
            diversion::restore(&mut service);
            let behind = backends(&service, &starting);
            if !is_wanted(&entrance, &diversion, &behind) {
                return Ok(None);
            }
            // Pods find each other by a headless Service, and an operator makes its own.
            let awaited = if is_headless(&service) || diversion.is_placeholder {
                entrance.restore(cluster).await.map(|()| None)?
            } else {
                Some(
                    lead_home(
                        cluster,
                        &entrance,
                        &Crossing::new(Direction::Forward, service.clone(), &behind),
                    )
                    .await?,
                )
            };
            entrance.order(cluster, Calls::Local, |_| true).await?;
            let expects_pods = !behind.is_empty() || service.owners().iter().any(is_an_operators);
            Ok::<_, Failure>(Some(Returning { entrance, awaited: awaited.filter(|_| expects_pods) }))
        };
        Ok(Self(try_join_all(services.into_iter().map(begin)).await?.into_iter().flatten().collect()))
    }

    /// Follows the start, and waits so long for each Service's first pod. Gives the entrances, which it has removed.
    pub async fn finish(self, cluster: &Cluster, patience: Duration) -> Result<Vec<End>> {
        let finish = async |Returning { entrance, awaited }| {
            if let Some(twin) = awaited {
                cluster
                    .wait_until_all(&slices_of(&entrance.namespace, &twin), patience, has_a_ready_pod)
                    .await?;
            }
            entrance.retire(cluster).await.map(|()| entrance)
        };
        try_join_all(self.0.into_iter().map(finish)).await
    }
}

impl End {
    /// Removes an entrance once its Service's endpoints have left it. Until then its twin and policies are needed.
    pub async fn retire(&self, cluster: &Cluster) -> Result<()> {
        self.restore(cluster).await?;
        let relays = self.running_pods(cluster).await?;
        let have_left = |slices: &[Object]| {
            let mut endpoints = slices.iter().flat_map(|slice| slice.items("/endpoints"));
            endpoints.all(|one| relays.iter().all(|pod| one["targetRef"]["uid"] != pod.uid()))
        };
        if !relays.is_empty() {
            cluster
                .wait_until_all(&slices_of(&self.namespace, &self.record.service), PATIENCE, have_left)
                .await?;
            if let Some(problem) = self.await_uptake(cluster, UPTAKE).await? {
                warn!(
                    "a node may lose calls to {} until its kube-proxy catches up: {problem}",
                    self.service()
                );
            }
            sleep(SETTLE).await;
            self.await_held_calls(cluster).await?;
        }
        Ok(self.remove(cluster).await?)
    }

    /// They go through the twin, and a server that has just started may be slow to take them all.
    async fn await_held_calls(&self, cluster: &Cluster) -> Result<()> {
        if has_a_ready_pod(&cluster.list(&slices_of(&self.namespace, &self.twin_place().name)).await?) {
            let deadline = Instant::now() + PATIENCE;
            while self.health(cluster).await.held > 0 && Instant::now() < deadline {
                sleep(GLANCE).await;
            }
        }
        Ok(())
    }
}

/// The Service may have changed since its bridge was built, and so may its policies. Gives the twin's name.
async fn lead_home(cluster: &Cluster, entrance: &End, crossing: &Crossing) -> Result<String> {
    let twin = entrance.twin_place();
    let follow = |live: &mut Object| {
        live.set("/spec/selector", crossing.selector().clone());
        for port in live.items_mut("/spec/ports") {
            let bridged =
                entrance.settings.ports.iter().find(|one| port.get("port") == Some(&one.listen.into()));
            let wanted = crossing
                .service
                .items("/spec/ports")
                .iter()
                .find(|one| bridged.is_some_and(|it| one["port"] == it.dial));
            port.extend(wanted.map(|one| ("targetPort".to_owned(), json!(one["targetPort"]))));
        }
        Ok::<_, Failure>(())
    };
    cluster.modify(&twin, follow).await?;
    if entrance.record.direction == Direction::Back {
        let relays = Relays { namespace: &entrance.namespace, labels: &entrance.labels() };
        let policies = read_network(cluster, Some(&entrance.namespace)).await?.beside(crossing, &relays);
        entrance.add_policies(cluster, policies, None).await?;
    }
    Ok(twin.name)
}
