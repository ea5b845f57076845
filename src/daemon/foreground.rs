//! A daemon for one Migration, within the command that asked for it.

use std::time::Duration;

use futures::StreamExt;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::leadership::Election;
use super::logging::Logging;
use crate::api::{Kind, Object, ObjectRef, age};
use crate::cluster::{Cluster, ClusterError};
use crate::config::{Config, Log, LogLevel, Settings};
use crate::migration::{Local, Store};

pub struct Foreground {
    source: Cluster,
    settings: Settings,
    local: Local,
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

    /// Holds a Lease meanwhile, since the same command may be run twice.
    pub async fn run(&self, store: &Store, uid: &str) {
        let lease = lease_of(store);
        let terms = (&self.settings.now().leader_election).into();
        let election = Election::new(&self.source, Some(lease.clone()), terms, &CancellationToken::new());
        let work = async || {
            tokio::join!(
                self.local.run(&self.source, &self.settings, store, uid),
                self.local.sweep_orphans(&self.source)
            );
        };
        election.while_leading(work).await;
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
            Some(vacant) => source.delete_if_unchanged(&Kind::LEASE, &vacant).await,
            None => Ok(()),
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
