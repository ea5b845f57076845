//! A daemon for one Migration or one plan, within the command that asked for it.

use std::rc::Rc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::leadership::Election;
use super::logging::Logging;
use crate::api::{Kind, Object, ObjectRef, age, is_final, keys};
use crate::cluster::{Cluster, ClusterError, Dependents};
use crate::config::{Config, Log, LogLevel, Settings};
use crate::controller::{Controller, Reconciler, Updates};
use crate::migration::{Local, Store};
use crate::waves::{LocalPlan, PlanContext, Programme, runs_of};

#[derive(Clone)]
pub struct Foreground {
    source: Cluster,
    settings: Settings,
    local: Local,
}

/// Carries out the Migrations of a local plan.
struct PlanRuns {
    foreground: Foreground,
    programme: Programme,
}

impl Foreground {
    pub fn new(source: Cluster, settings: Settings, local: Local) -> Self {
        let log = &settings.now().log;
        // The command shows the progress itself.
        Logging::start(&Log {
            level: if matches!(log.level, LogLevel::Info) { LogLevel::Warn } else { log.level },
            ..*log
        });
        Self { source, settings, local }
    }

    pub fn source(&self) -> &Cluster {
        &self.source
    }

    pub async fn run(&self, store: &Store, uid: &str) {
        let work = async || {
            tokio::join!(
                self.local.run(&self.source, &self.settings, store, uid),
                self.local.sweep_orphans(&self.source)
            );
        };
        self.alone(store, &CancellationToken::new(), work).await;
    }

    /// Returns once it is complete, or has failed or been `interrupted`, and none of its runs is open.
    pub async fn run_plan(
        &self,
        store: &Store,
        plan: &Object,
        programme: &Programme,
        interrupted: &CancellationToken,
    ) {
        let work = async || {
            let local = LocalPlan { plan: plan.clone(), interrupted: interrupted.clone() };
            let (context, has_ended) = (
                PlanContext::new(&self.source, &self.settings, store.clone(), plan, Some(local)),
                CancellationToken::new(),
            );
            let reconciler = Rc::new(PlanRuns { foreground: self.clone(), programme: programme.clone() });
            let runs = Controller {
                cluster: self.source.clone(),
                query: runs_of(store),
                reconciler,
                stopping: has_ended.clone(),
            };
            tokio::join!(context.supervise().map(|()| has_ended.cancel()), runs.run(&self.settings.retries));
        };
        self.alone(store, interrupted, work).await;
    }

    /// Holds a Lease meanwhile, since the same command may be run twice.
    async fn alone(&self, store: &Store, give_up_waiting: &CancellationToken, work: impl AsyncFn()) {
        let (lease, terms) = (lease_of(store), (&self.settings.now().leader_election).into());
        Election::new(&self.source, Some(lease.clone()), terms, give_up_waiting).while_leading(work).await;
        if let Err(error) = self.remove_if_vacant(&lease).await {
            debug!(%error, "the Lease is left");
        }
    }

    /// Resolves once the run's Lease has gone a whole term unchanged, by this machine's clock alone.
    pub async fn falls_silent(source: &Cluster, store: &Store) {
        let mut changes = std::pin::pin!(source.follow(&lease_of(store)));
        let mut term = term_of(None);
        while let Ok(Some(lease)) = tokio::time::timeout(term, changes.next()).await {
            term = term_of(lease.as_ref());
        }
    }

    /// Compares two machines' clocks, so use it only for messages.
    pub async fn has_gone(source: &Cluster, store: &Store) -> bool {
        let is_held = |lease: &Object| {
            let silence = age::between(lease.text("/spec/renewTime"), "");
            !lease.text("/spec/holderIdentity").is_empty()
                && silence.is_none_or(|silence| silence < term_of(Some(lease)))
        };
        source.get(&lease_of(store)).await.is_ok_and(|lease| !lease.as_ref().is_some_and(is_held))
    }

    async fn remove_if_vacant(&self, lease: &ObjectRef) -> Result<(), ClusterError> {
        let source = self.source.once();
        match source.get(lease).await?.filter(|lease| lease.text("/spec/holderIdentity").is_empty()) {
            Some(vacant) => source.delete_if_unchanged(&Kind::LEASE, &vacant, Dependents::Delete).await,
            None => Ok(()),
        }
    }
}

impl Reconciler for PlanRuns {
    /// A record may be forged, so one that the plan does not ask for is only cleaned up after.
    fn needs_reconciling(&self, record: &Object) -> bool {
        Store::recognise(&self.foreground.source, &Kind::MIGRATION, record.clone()).is_some_and(|(_, run)| {
            if is_final(&run) {
                !run.items("/status/moverNamespaces").is_empty()
            } else {
                self.programme.asks_for(&run) || run.annotation(keys::CANCEL).is_some()
            }
        })
    }

    async fn reconcile(self: Rc<Self>, updates: Updates) {
        let record = updates.borrow().clone();
        if let Some((store, run)) = Store::recognise(&self.foreground.source, &Kind::MIGRATION, record) {
            self.foreground.run(&store, run.uid()).await;
        }
    }
}

/// As its holder has set it.
fn term_of(lease: Option<&Object>) -> Duration {
    let promised = lease.and_then(|lease| lease.at("/spec/leaseDurationSeconds").as_u64());
    promised.map_or_else(|| Config::default().leader_election.lease_duration, Duration::from_secs)
}

fn lease_of(store: &Store) -> ObjectRef {
    ObjectRef { kind: Kind::LEASE, ..store.holder.clone() }
}
