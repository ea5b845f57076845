//! The daemon: the root of the actor tree, and what it needs to live in a cluster.

mod http;
mod install;
mod leadership;
mod logging;
mod sidecar;
mod signals;

use std::rc::Rc;

use actix::prelude::*;
use anyhow::Context as _;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use self::leadership::Election;
pub use self::leadership::Terms;
pub use self::sidecar::{Sidecar, run_sidecar};
use crate::api::{Kind, names};
use crate::cluster::{Cluster, Query};
use crate::config::Config;
use crate::standby::Lags;
use crate::supervision::{Clones, Failure, Permits, Worker, supervise};
use crate::{appwrapper, migration, standby};

#[derive(Clone)]
struct Root {
    source: Cluster,
    config: Rc<Config>,
    lags: Lags,
    stopping: CancellationToken,
}

/// Returns once it has been told to stop.
pub async fn run(source: Cluster, config: Config) -> anyhow::Result<()> {
    logging::start(&config.log);
    let (lags, mut metrics) = (Lags::default(), Registry::default());
    metrics.register_collector(Box::new(lags.clone()));
    let health = http::serve(config.http.listen, "http.listen", metrics).await?;
    let root = Root { source, config: Rc::new(config), lags, stopping: CancellationToken::new() };
    let work = async {
        let Some(installed) = root.stopping.run_until_cancelled(root.prepare()).await else { return Ok(()) };
        installed?;
        health.set_ready();
        info!(version = env!("CARGO_PKG_VERSION"), "ready");
        Ok(supervise(Clones(root.clone()), root.config.retry.forever()).await?)
    };
    signals::until_stopped(&root.stopping, work).await
}

impl Root {
    async fn prepare(&self) -> anyhow::Result<()> {
        let Config { watch_selector, appwrappers, .. } = &*self.config;
        install::definitions(&self.source, &self.config).await.context("cannot install Drover's API")?;
        // A watch would only keep retrying a selector that the server cannot parse.
        for (key, selector) in
            [("watch_selector", watch_selector), ("appwrappers.selector", &appwrappers.selector)]
        {
            let nothing = Query::all(&Kind::MIGRATION).with_field("metadata.name", "-").labelled(selector);
            self.source.list(&nothing).await.with_context(|| format!("{key} is not usable"))?;
        }
        Ok(())
    }

    /// Daemons with different selectors each lead their own objects, and one of them the rest.
    async fn lead(self) {
        let Self { source, config, lags, stopping } = &self;
        let applies = Permits::new(config.limits.applies);
        let migrations =
            migration::Shared::new(source.clone(), (**config).clone(), applies.clone(), stopping.clone());
        let wrappers = appwrapper::Shared::new(source.clone(), (**config).clone(), applies, stopping.clone());
        let election = |name: &str| {
            let lease = config.leader_election.enabled.then(|| Kind::LEASE.at(&config.admin_namespace, name));
            Election::new(source, lease, Terms::USUAL, stopping)
        };
        let shard =
            |what: &str, selector: &str| election(&format!("drover-{what}-{}", names::digest(&[selector])));
        let lead_wrappers = async {
            if config.appwrappers.enabled {
                shard("appwrappers", &config.appwrappers.selector)
                    .while_leading(async || wrappers.serve().await)
                    .await;
            }
        };
        let resize = async {
            if !config.resizer.csi_address.is_empty()
                && let Err(failure) = sidecar::resize(source, config, Terms::USUAL, stopping, || ()).await
            {
                error!(%failure, "the resizer is off");
            }
        };
        let (of_the_rest, of_migrations) = (election("drover"), shard("migrations", &config.watch_selector));
        tokio::join!(
            of_the_rest.while_leading(async || {
                tokio::join!(
                    migrations.serve_pairs(),
                    migrations.serve_transformations(),
                    standby::serve_domains(&migrations)
                );
            }),
            of_migrations.while_leading(async || {
                tokio::join!(migrations.serve_migrations(), standby::serve(&migrations, lags));
            }),
            lead_wrappers,
            resize,
        );
    }
}

impl Actor for Root {
    type Context = Context<Self>;
}

impl Worker for Root {
    type Output = ();

    fn work(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Result<(), Failure>> {
        Box::pin(fut::wrap_future(self.clone().lead()).map(|(), _, _| Ok(())))
    }
}
