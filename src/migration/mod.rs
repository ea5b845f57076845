//! Migrations and ClusterPairs: their actors, and the steps of a run.
//!
//! [`lifecycle`] follows one Migration from its creation to the removal of its finalizer.
//! [`run`] tells the story of a run, and the other modules are its chapters.

mod actor;
mod conclude;
mod cutover;
mod destination;
mod domain;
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
mod transformations;
mod volume;

use std::rc::Rc;

use tokio_util::sync::CancellationToken;

pub use self::cutover::has_switched;
use self::destination::Site;
use self::domain::LocalDomain;
pub use self::ledger::brief;
pub use self::lifecycle::is_final;
use self::stork::Stork;
use crate::api::{Kind, MigrationSpec, Object};
use crate::cluster::{Cluster, Query};
use crate::config::Config;
use crate::plan::scope::{self, Scope};
use crate::roster::Roster;
use crate::supervision::{Failure, Locks, Permits, PermitsEach};

/// A tenant has one namespace to move. More runs than this would only be sitting on permits.
const RUNS_PER_TENANT: usize = 2;

/// What all the actors of one daemon share.
pub struct Shared {
    pub source: Cluster,
    pub config: Config,
    migrations: Permits,
    volumes: Permits,
    applies: Permits,
    /// By source node, for `mover.per_node`.
    nodes: PermitsEach,
    /// By the namespace of a tenant's Migrations.
    tenants: PermitsEach,
    /// One run at a time writes to a destination namespace.
    sites: Locks<Site>,
    /// One cutover at a time stops a source namespace.
    stops: Locks<String>,
    pub stork: Stork,
    pub domain: LocalDomain,
    pub stopping: CancellationToken,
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
            stops: Locks::new(),
            stork: Stork::watch(&source, &config.stork),
            domain: LocalDomain::watch(&source),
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

    pub async fn serve_transformations(self: &Rc<Self>) {
        self.roster(Query::all(&Kind::TRANSFORMATION), transformations::Validator(self.clone()))
            .serve(self.config.retry)
            .await;
    }

    /// The namespaces that a spec in `own` may migrate, and those of them that exist.
    pub async fn resolve_scope(
        &self,
        spec: &MigrationSpec,
        own: &str,
    ) -> Result<(Scope, Vec<Object>), Failure> {
        let source = self.source.once();
        let mut existing = match &spec.namespaces[..] {
            [only] if spec.namespace_selectors.is_empty() => {
                Vec::from_iter(source.get(&Kind::NAMESPACE.named(only)).await?)
            }
            _ => source.list(&Query::all(&Kind::NAMESPACE)).await?,
        };
        let scope = scope::resolve(spec, &existing, own, &self.config.admin_namespace)?;
        existing.retain(|namespace| scope.namespaces.contains(namespace.name()));
        Ok((scope, existing))
    }

    pub fn roster<D>(&self, query: Query, duty: D) -> Roster<D> {
        Roster { cluster: self.source.clone(), query, duty: Rc::new(duty), stopping: self.stopping.clone() }
    }

    pub fn is_admin(&self, namespace: &str) -> bool {
        namespace == self.config.admin_namespace
    }
}
