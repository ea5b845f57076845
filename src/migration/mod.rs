//! Migrations and ClusterPairs: their actors, and the steps of a run.
//!
//! [`lifecycle`] follows one Migration from its creation to the removal of its finalizer.
//! [`run`] tells the story of a run, and the other modules are its chapters.

mod actor;
mod conclude;
mod cutover;
mod destination;
mod forecast;
mod inventory;
mod ledger;
mod lifecycle;
mod namespaces;
mod needs;
mod objects;
mod pair;
mod preflight;
mod purge;
mod rules;
mod run;
mod stork;
mod volume;

use std::rc::Rc;

use tokio_util::sync::CancellationToken;

use self::destination::Site;
use self::stork::Stork;
use crate::api::Kind;
use crate::cluster::{Cluster, Query};
use crate::config::Config;
use crate::roster::Roster;
use crate::supervision::{Locks, Permits, PermitsEach};

/// A tenant has one namespace to move. More runs than this would only be sitting on permits.
const RUNS_PER_TENANT: usize = 2;

/// What all the actors of one daemon share.
pub struct Shared {
    source: Cluster,
    config: Config,
    migrations: Permits,
    volumes: Permits,
    applies: Permits,
    /// By source node, for `mover.per_node`.
    nodes: PermitsEach,
    /// By the namespace of a tenant's Migrations.
    tenants: PermitsEach,
    /// One run at a time writes to a destination namespace.
    sites: Locks<Site>,
    stork: Stork,
    stopping: CancellationToken,
}

impl Shared {
    pub fn new(source: Cluster, config: Config, applies: Permits, stopping: CancellationToken) -> Rc<Self> {
        Rc::new(Self {
            migrations: Permits::new(config.limits.migrations),
            volumes: Permits::new(config.limits.volumes),
            applies,
            nodes: PermitsEach::new(config.mover.per_node),
            tenants: PermitsEach::new(RUNS_PER_TENANT),
            sites: Locks::new(),
            stork: Stork::watch(&source, &config.stork),
            source,
            config,
            stopping,
        })
    }

    pub async fn serve_migrations(self: &Rc<Self>) {
        let query = Query::all(&Kind::MIGRATION).labelled(&self.config.watch_selector);
        self.roster(query, lifecycle::Migrations(self.clone())).serve(self.config.retry).await;
    }

    pub async fn serve_pairs(self: &Rc<Self>) {
        self.roster(Query::all(&Kind::CLUSTER_PAIR), pair::Pairs(self.clone()))
            .serve(self.config.retry)
            .await;
    }

    fn roster<D>(&self, query: Query, duty: D) -> Roster<D> {
        Roster { cluster: self.source.clone(), query, duty: Rc::new(duty), stopping: self.stopping.clone() }
    }

    fn is_admin(&self, namespace: &str) -> bool {
        namespace == self.config.admin_namespace
    }
}
