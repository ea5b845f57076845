//! One Migration, run by the same actors for a person at a terminal, with that person's credentials.

use std::pin::pin;
use std::rc::Rc;

use futures::StreamExt;
use tokio::sync::watch;
use tracing::warn;

use super::context::{Local, Shared, Store};
use super::controllers::Migrations;
use super::movers;
use crate::cluster::Cluster;
use crate::config::Settings;
use crate::controller::Reconciler;

impl Local {
    /// Returns once the run has ended, and nothing of it is left to clean up.
    pub async fn run(&self, source: &Cluster, settings: &Settings, store: &Store, uid: &str) {
        let shared = Shared::local(source.clone(), settings.clone(), self.clone());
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
            () = Rc::new(Migrations(shared)).reconcile(receiver) => {}
            () = relay => {}
        }
    }

    /// No daemon may be there to do it.
    pub async fn sweep_orphans(&self, source: &Cluster) {
        for cluster in
            [source].into_iter().chain(self.destination.as_ref().map(|destination| &destination.cluster))
        {
            match movers::sweep_orphans(source, &cluster.briefly(), None).await {
                Err(error) if !error.is_forbidden() => warn!(%error, "movers of earlier runs may be left"),
                _ => {}
            }
        }
    }
}
