//! Running the resizer: alone beside its driver, or among the daemon's controllers.

use std::net::SocketAddr;

use tokio_util::sync::CancellationToken;

use super::leadership::{Election, Terms};
use super::logging::Logging;
use super::{http, signals};
use crate::api::Kind;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::resizer::Resizer;
use crate::supervision::Result;

/// What `drover resizer` can be told, beyond the daemon's settings.
pub struct Sidecar {
    pub terms: Terms,
    pub listen: Option<SocketAddr>,
}

/// Returns once it has been told to stop.
pub async fn run_sidecar(cluster: Cluster, config: Config, sidecar: Sidecar) -> anyhow::Result<()> {
    Logging::start(&config.log);
    let health = match sidecar.listen {
        Some(address) => http::serve(address, "--http-endpoint", None).await?,
        None => http::Health::default(),
    };
    let stopping = CancellationToken::new();
    let work = resize(&cluster, &config, sidecar.terms, &stopping, || health.set_ready());
    signals::until_stopped(&stopping, async { Ok(work.await?) }).await
}

/// Fails only if the driver has nothing for a resizer to do.
pub(super) async fn resize(
    cluster: &Cluster,
    config: &Config,
    terms: Terms,
    stopping: &CancellationToken,
    on_driver: impl FnOnce(),
) -> Result<()> {
    let meeting = stopping.run_until_cancelled(Resizer::new(cluster, &config.resizer, stopping));
    let Some(resizer) = meeting.await.transpose()? else { return Ok(()) };
    on_driver();
    let namespace = match config.resizer.lease_namespace.as_str() {
        "" => cluster.default_namespace(),
        namespace => namespace,
    };
    let lease = config.leader_election.enabled.then(|| Kind::LEASE.at(namespace, &resizer.lease_name()));
    Election::new(cluster, lease, terms, stopping).while_leading(async || resizer.serve().await).await;
    Ok(())
}
