//! One Migration, run by the same actors for a person at a terminal, with that person's credentials.

use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;

use futures::StreamExt;
use tokio::sync::watch;
use tracing::warn;

use super::lifecycle::Migrations;
use super::{Shared, Store, volume};
use crate::cluster::Cluster;
use crate::config::Settings;
use crate::pairing::Connection;
use crate::roster::Duty;

#[derive(Clone)]
pub struct Local {
    /// In place of a pair. The source can be put right without it.
    pub destination: Option<Connection>,
    /// Those that the person named. Others may be able to edit what is stored.
    pub namespaces: BTreeSet<String>,
}

impl Local {
    /// Returns once the run has ended, and nothing of it is left to clean up.
    pub async fn tend(&self, source: &Cluster, settings: &Settings, store: &Store, uid: &str) {
        let shared =
            Rc::new(Shared { local: Some(self.clone()), ..Shared::alone(source.clone(), settings.clone()) });
        let mut changes =
            pin!(store.follow().map(|migration| migration.filter(|migration| migration.uid() == uid)));
        let Some(migration) = changes.next().await.flatten() else { return };
        let (updates, receiver) = watch::channel(migration);
        let relay = async move {
            while let Some(migration) = changes.next().await.flatten() {
                updates.send_replace(migration);
            }
            drop(updates);
            std::future::pending().await
        };
        tokio::select! {
            () = Rc::new(Migrations(shared)).tend(receiver) => {}
            () = relay => {}
        }
    }

    /// No daemon may be there to do it.
    pub async fn sweep_orphans(&self, source: &Cluster) {
        for cluster in [source].into_iter().chain(self.destination.as_ref().map(|there| &there.cluster)) {
            match volume::sweep_orphans(source, &cluster.briefly(), None).await {
                Err(error) if !error.is_forbidden() => warn!(%error, "movers of earlier runs may be left"),
                _ => {}
            }
        }
    }
}
