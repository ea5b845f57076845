//! The daemon: the root of the supervision tree, and what it needs to live in a cluster.

mod bridges;
mod foreground;
mod http;
mod install;
mod leadership;
mod logging;
mod metrics;
mod overview;
mod page;
mod reload;
mod sidecar;
mod signals;

use anyhow::Context as _;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

pub use self::foreground::Foreground;
use self::leadership::Election;
pub use self::leadership::Terms;
use self::overview::Overview;
pub use self::reload::Reloader;
pub use self::sidecar::{Sidecar, run_sidecar};
use crate::api::{Kind, names};
use crate::appwrapper;
use crate::cluster::Cluster;
use crate::config::Settings;
use crate::migration;
use crate::pairing::Pairing;
use crate::standby;
use crate::supervision::Supervisor;
use crate::waves;

#[derive(Clone)]
struct Root {
    source: Cluster,
    settings: Settings,
    pairing: Pairing,
    stopping: CancellationToken,
}

/// Returns once it has been told to stop.
pub async fn run(source: Cluster, reloader: Reloader) -> anyhow::Result<()> {
    let (settings, stopping) = (reloader.settings(), CancellationToken::new());
    let config = settings.now();
    let overview = Overview::new(&source, &settings);
    let health = http::serve(config.http.listen, "http.listen", Some(overview.clone())).await?;
    let root = Root { pairing: Pairing::new(&source, &settings), source, settings, stopping };
    let work = async {
        let installing = root.stopping.run_until_cancelled(install::definitions(&root.source, &config));
        let Some(installed) = installing.await else { return Ok(()) };
        installed.context("cannot install Drover's API")?;
        health.set_ready();
        info!(version = env!("CARGO_PKG_VERSION"), "ready");
        let lead = async || {
            tokio::join!(root.lead_migrations(), root.lead_wrappers(), root.lead_resizer());
            Ok(())
        };
        Ok(Supervisor::new("root", "", &root.settings.retries).forever().run(lead).await?)
    };
    tokio::select! {
        outcome = signals::until_stopped(&root.stopping, work) => outcome,
        never = reloader.follow() => match never {},
        never = overview.bridges.serve(&root.source) => match never {},
    }
}

impl Root {
    /// Daemons with different selectors each lead their own objects, and one of them the rest.
    async fn lead_migrations(&self) {
        let (Self { source, settings, pairing, stopping }, config) = (self.clone(), self.settings.now());
        if !config.migration.enabled {
            return;
        }
        let shared = migration::Shared::new(source, settings, pairing, stopping);
        let (of_the_rest, of_its_own) =
            (self.election("drover"), self.shard("migrations", &config.watch_selector));
        let has_standby = config.standby.enabled;
        let the_rest = async || {
            tokio::join!(
                migration::serve_the_rest(&shared),
                only_if(has_standby, standby::serve_domains(&shared)),
                only_if(has_standby, standby::fence_for_lost_schedules(&shared))
            );
        };
        let its_own = async || {
            tokio::join!(
                waves::serve(&shared),
                migration::serve_migrations(&shared),
                only_if(has_standby, standby::serve(&shared))
            );
        };
        tokio::join!(of_the_rest.while_leading(the_rest), of_its_own.while_leading(its_own));
    }

    async fn lead_wrappers(&self) {
        let (Self { source, settings, pairing, stopping }, config) = (self.clone(), self.settings.now());
        let shared = appwrapper::Shared::new(source, settings, pairing, stopping);
        let election = self.shard("appwrappers", &config.appwrappers.selector);
        if config.appwrappers.enabled {
            election.while_leading(async || appwrapper::serve(&shared).await).await;
        }
    }

    async fn lead_resizer(&self) {
        let config = self.settings.now();
        if !config.resizer.csi_address.is_empty()
            && let Err(failure) = sidecar::resize(
                &self.source,
                &config,
                (&config.leader_election).into(),
                &self.stopping,
                || (),
            )
            .await
        {
            error!(%failure, "the resizer is off");
        }
    }

    fn shard(&self, what: &str, selector: &str) -> Election {
        self.election(&format!("drover-{what}-{}", names::digest(&[selector])))
    }

    fn election(&self, name: &str) -> Election {
        let config = self.settings.now();
        let lease = config.leader_election.enabled.then(|| Kind::LEASE.at(&config.admin_namespace, name));
        Election::new(&self.source, lease, (&config.leader_election).into(), &self.stopping)
    }
}

async fn only_if(is_enabled: bool, work: impl Future<Output = ()>) {
    if is_enabled {
        work.await;
    }
}
