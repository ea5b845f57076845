//! The daemon: the root of the actor tree, and what it needs to live in a cluster.

mod http;
mod install;
mod leadership;
mod logging;

use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use anyhow::Context as _;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::leadership::Election;
use crate::api::{Kind, names};
use crate::cluster::{Cluster, Query};
use crate::config::Config;
use crate::supervision::{Blueprint, Failure, Permits, Worker, supervise};
use crate::{appwrapper, migration};

/// How long runs may take to release their applications. A pod gets 30 seconds by default.
const GRACE: Duration = Duration::from_secs(25);

#[derive(Clone)]
struct Root {
    source: Cluster,
    config: Rc<Config>,
    stopping: CancellationToken,
}

/// Returns once it has been told to stop.
pub async fn run(source: Cluster, config: Config) -> anyhow::Result<()> {
    logging::start(&config.log);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let health = http::serve(config.http.listen).await?;
    let root = Root { source, config: Rc::new(config), stopping: CancellationToken::new() };
    let work = async {
        let Some(installed) = root.stopping.run_until_cancelled(root.prepare()).await else { return Ok(()) };
        installed?;
        health.set_ready();
        info!(version = env!("CARGO_PKG_VERSION"), "ready");
        Ok(supervise(root.clone(), root.config.retry.forever()).await?)
    };
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        info!("stopping");
        root.stopping.cancel();
        tokio::time::sleep(GRACE).await;
        warn!("stopping before every run was put down; the next daemon will take them up");
        Ok(())
    };
    tokio::select! {
        outcome = work => outcome,
        outcome = shutdown => outcome,
    }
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
        let Self { source, config, stopping } = &self;
        let applies = Permits::new(config.limits.applies);
        let migrations =
            migration::Shared::new(source.clone(), (**config).clone(), applies.clone(), stopping.clone());
        let wrappers = appwrapper::Shared::new(source.clone(), (**config).clone(), applies, stopping.clone());
        let election = |lease: &str| Election::new(source, config, lease, stopping);
        let shard =
            |what: &str, selector: &str| election(&format!("drover-{what}-{}", names::digest(&[selector])));
        let lead_wrappers = async {
            if config.appwrappers.enabled {
                shard("appwrappers", &config.appwrappers.selector)
                    .while_leading(async || wrappers.serve().await)
                    .await;
            }
        };
        let (of_pairs, of_migrations) = (election("drover"), shard("migrations", &config.watch_selector));
        tokio::join!(
            of_pairs.while_leading(async || migrations.serve_pairs().await),
            of_migrations.while_leading(async || migrations.serve_migrations().await),
            lead_wrappers,
        );
    }
}

impl Blueprint for Root {
    type Worker = Self;

    async fn build(&mut self) -> Self {
        self.clone()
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
