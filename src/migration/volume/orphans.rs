//! The sweeper actor: removes movers that no run will.
//!
//! A run removes its own, and its finalizer sees to that after a crash. These are left when the
//! finalizer was stripped, or a creation landed after its maker had died.

use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use futures::{StreamExt, stream};
use tracing::{debug, info};

use super::sweep::{source_parts, within};
use crate::api::{Kind, Object, ObjectRef, keys, names};
use crate::apply::movers::{COMPONENT, PARTS};
use crate::cluster::{Cluster, ClusterError, Dependents, Query};
use crate::migration::{Shared, Store, is_final};
use crate::supervision::{Clones, Failure, Worker, sustain};
use crate::telemetry::TOTALS;

const PAIRS_AT_ONCE: usize = 8;

#[derive(Clone)]
struct Sweeper(Rc<Shared>);

pub async fn serve_orphans(shared: &Rc<Shared>) {
    let actor = sustain("", Clones(Sweeper(shared.clone())), &shared.settings.retries);
    shared.stopping.run_until_cancelled(actor).await;
}

impl Actor for Sweeper {
    type Context = Context<Self>;
}

impl Worker for Sweeper {
    const ROLE: &'static str = "sweeper";
    type Output = ();

    fn work(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Result<(), Failure>> {
        let sweeper = self.clone();
        Box::pin(fut::wrap_future(async move { sweeper.keep_sweeping().await.map_err(Failure::transient) }))
    }
}

impl Sweeper {
    async fn keep_sweeping(&self) -> Result<(), ClusterError> {
        let Shared { source, settings, .. } = &*self.0;
        loop {
            sweep_orphans(source, source, None).await?;
            let pairs = stream::iter(source.list(&Query::all(&Kind::CLUSTER_PAIR)).await?);
            let sweep = async |pair: Object| {
                // The pair's status already says what is wrong with it.
                if let Err(failure) = self.sweep_through(&pair).await {
                    debug!(%failure, "a destination was not swept");
                }
            };
            pairs.for_each_concurrent(PAIRS_AT_ONCE, sweep).await;
            let interval = settings.now().mover.sweep_interval;
            let _ = tokio::time::timeout(
                interval,
                settings.become_such(|config| config.mover.sweep_interval != interval),
            )
            .await;
        }
    }

    async fn sweep_through(&self, pair: &Object) -> Result<(), Failure> {
        let (source, there) =
            (&self.0.source, self.0.pairing.connect(pair, Duration::ZERO).await?.cluster.once());
        match sweep_orphans(source, &there, None).await {
            Err(error) if error.is_forbidden() => Ok(sweep_orphans(
                source,
                &there,
                pair.annotation(keys::DESTINATION_NAMESPACE).or(pair.namespace()),
            )
            .await?),
            outcome => Ok(outcome?),
        }
    }
}

/// Only `source`'s own, since the runs of other clusters' movers cannot be seen from here.
pub async fn sweep_orphans(
    source: &Cluster,
    cluster: &Cluster,
    namespace: Option<&str>,
) -> Result<(), ClusterError> {
    let Some(identity) = source.identity().await? else { return Ok(()) };
    let own = format!("{}={COMPONENT},{}={identity}", keys::COMPONENT, keys::SOURCE_CLUSTER);
    let more = if cluster.server() == source.server() { source_parts(source).await? } else { Vec::new() };
    for kind in PARTS.iter().chain(&more) {
        // Listed before its run is looked for, so that a new run is never missed.
        for object in cluster.list_if_served(&within(kind, namespace).labelled(&own)).await? {
            if !object.is_terminating() && live_run_of(source, &object).await?.is_none() {
                cluster.delete(kind, &object, Dependents::Delete).await?;
                TOTALS.movers_swept.inc();
                info!(object = %object.reference(kind), cluster = cluster.name(), "swept, since its run has gone");
            }
        }
    }
    Ok(())
}

/// What holds the Migration that made this part of a mover, unless that has ended.
pub async fn live_run_of(source: &Cluster, mover: &Object) -> Result<Option<ObjectRef>, ClusterError> {
    let note = |key| mover.annotation(key).filter(|name| names::is_subdomain(name));
    let Some((namespace, name)) = note(keys::MIGRATION_NAMESPACE).zip(note(keys::MIGRATION_NAME)) else {
        return Ok(None);
    };
    let is_its = |migration: &Object| Some(migration.uid()) == mover.label(keys::RUN);
    let found = Store::find(source, namespace, name, is_its).await?;
    Ok(found.filter(|(_, migration)| !is_final(migration)).map(|(store, _)| store.holder))
}
