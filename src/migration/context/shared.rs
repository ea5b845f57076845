//! What all the actors and tasks of one daemon share.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::destination::Site;
use super::domain::LocalDomain;
use super::kept_movers::KeptMovers;
use super::stork::Stork;
use crate::api::{Kind, MigrationSpec, Object};
use crate::cluster::{Cluster, Query};
use crate::config::{Config, Settings};
use crate::controller::{Controller, Reconciler};
use crate::pairing::{Connection, Pairing};
use crate::plan::scope::{self, Scope};
use crate::supervision::{Locks, PermitsEach, Result, Supervisor};

/// A tenant has one namespace to move. More runs than this would only be sitting on permits.
const RUNS_PER_TENANT: usize = 2;

pub struct Shared {
    pub source: Cluster,
    pub settings: Settings,
    pub pairing: Pairing,
    /// Set when this process runs one Migration for the person who started it.
    pub(in crate::migration) local: Option<Local>,
    /// By the namespace of a tenant's Migrations.
    pub(in crate::migration) tenants: PermitsEach,
    /// One run at a time writes to a destination namespace.
    pub(in crate::migration) sites: Locks<Site>,
    pub kept_movers: KeptMovers,
    pub stork: Stork,
    pub domain: LocalDomain,
    pub stopping: CancellationToken,
}

#[derive(Clone)]
pub struct Local {
    /// In place of a pair. The source can be put right without it.
    pub destination: Option<Connection>,
    /// The namespaces on the command line. The stored spec is not trusted, since others may edit it.
    pub namespaces: BTreeSet<String>,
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

    pub fn local(source: Cluster, settings: Settings, local: Local) -> Rc<Self> {
        Rc::new(Self { local: Some(local), ..Self::alone(source, settings) })
    }

    /// With no Stork to wait for, no domain and nothing to stop it.
    fn alone(source: Cluster, settings: Settings) -> Self {
        Self {
            pairing: Pairing::new(&source, &settings),
            local: None,
            tenants: PermitsEach::new(RUNS_PER_TENANT),
            sites: Locks::new(),
            kept_movers: KeptMovers::default(),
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

    /// The namespaces that a spec in `own` may migrate, and those of them that exist.
    pub async fn resolve_scope(&self, spec: &MigrationSpec, own: &str) -> Result<(Scope, Vec<Object>)> {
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

    pub async fn serve(&self, query: Query, reconciler: impl Reconciler) {
        let (cluster, stopping) = (self.source.clone(), self.stopping.clone());
        Controller { cluster, query, reconciler: Rc::new(reconciler), stopping }
            .run(&self.settings.retries)
            .await;
    }

    pub fn supervisor(&self, role: &'static str, name: impl std::fmt::Display) -> Supervisor {
        Supervisor::new(role, name, &self.settings.retries)
    }

    pub fn is_admin(&self, namespace: &str) -> bool {
        namespace == self.config().admin_namespace
    }
}
