//! Migrations and ClusterPairs: their actors, and the steps of a run.
//!
//! [`lifecycle`] follows one Migration from its creation to the removal of its finalizer.
//! [`story`] tells the story of a run, and the other modules are its chapters.

mod actor;
mod admission;
mod conclude;
mod cutover;
mod destination;
mod domain;
mod forecast;
mod inventory;
mod ledger;
mod lifecycle;
mod local;
mod namespaces;
mod needs;
mod objects;
mod pair;
mod preflight;
mod purge;
mod report;
mod rules;
mod run;
mod store;
mod stork;
mod story;
mod transformations;
mod volume;

use std::rc::Rc;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::cutover::has_switched;
use self::destination::Site;
use self::domain::LocalDomain;
pub use self::ledger::brief;
pub use self::lifecycle::is_final;
pub use self::local::Local;
pub use self::report::{Entry, read_report};
pub use self::store::Store;
use self::stork::Stork;
use crate::api::{Kind, MigrationSpec, Object};
use crate::cluster::{Cluster, Query};
use crate::config::{Config, Settings};
use crate::pairing::Pairing;
use crate::plan::scope::{self, Scope};
use crate::roster::{Duty, Roster};
use crate::supervision::{Failure, Locks, PermitsEach};

/// A tenant has one namespace to move. More runs than this would only be sitting on permits.
const RUNS_PER_TENANT: usize = 2;

/// What all the actors of one daemon share.
pub struct Shared {
    pub source: Cluster,
    pub settings: Settings,
    pub pairing: Pairing,
    /// Set when this process runs one Migration for the person who started it.
    local: Option<Local>,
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
    pub fn new(
        source: Cluster,
        settings: Settings,
        pairing: Pairing,
        stopping: CancellationToken,
    ) -> Rc<Self> {
        let (stork, domain) = (Stork::watch(&source, &settings.now().stork), LocalDomain::watch(&source));
        Rc::new(Self { stork, domain, pairing, stopping, ..Self::alone(source, settings) })
    }

    /// With no rival, no domain and nothing to stop it.
    fn alone(source: Cluster, settings: Settings) -> Self {
        Self {
            pairing: Pairing::new(&source, &settings),
            local: None,
            tenants: PermitsEach::new(RUNS_PER_TENANT),
            sites: Locks::new(),
            stops: Locks::new(),
            stork: Stork::absent(),
            domain: LocalDomain::always_active(),
            stopping: CancellationToken::new(),
            source,
            settings,
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.settings.now()
    }

    pub async fn serve_migrations(self: &Rc<Self>) {
        let query = Query::all(&Kind::MIGRATION).labelled(&self.config().watch_selector);
        self.serve(query, lifecycle::Migrations(self.clone())).await;
    }

    /// What one daemon does for all, whatever their `watch_selector`.
    pub async fn serve_the_rest(self: &Rc<Self>) {
        tokio::join!(
            self.serve(Query::all(&Kind::CLUSTER_PAIR), pair::Pairs(self.clone())),
            self.serve(Query::all(&Kind::TRANSFORMATION), transformations::Validator(self.clone())),
            volume::serve_orphans(self),
        );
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
        let scope = scope::resolve(spec, &existing, own, &self.config().admin_namespace)?;
        existing.retain(|namespace| scope.namespaces.contains(namespace.name()));
        Ok((scope, existing))
    }

    pub async fn serve(&self, query: Query, duty: impl Duty) {
        let roster = Roster {
            cluster: self.source.clone(),
            query,
            duty: Rc::new(duty),
            stopping: self.stopping.clone(),
        };
        roster.serve(self.settings.retries.clone()).await;
    }

    pub fn is_admin(&self, namespace: &str) -> bool {
        namespace == self.config().admin_namespace
    }
}
