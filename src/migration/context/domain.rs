//! Whether this cluster's domain has been deactivated.

use std::pin::pin;

use futures::StreamExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{DomainState, Domains, Kind, keys};
use crate::cluster::{Change, Cluster, Query};

pub struct LocalDomain {
    pub is_inactive: watch::Receiver<bool>,
    _watcher: Option<AbortOnDropHandle<()>>,
}

impl LocalDomain {
    pub fn always_active() -> Self {
        Self { is_inactive: watch::channel(false).1, _watcher: None }
    }

    pub fn watch(cluster: &Cluster) -> Self {
        let (sender, is_inactive) = watch::channel(false);
        // Stork's own is about a storage cluster, and nothing here would ever update it.
        let changes = cluster.watch(&Query::all(&Kind::DOMAINS).labelled(keys::COMPONENT));
        let watcher = actix::spawn(async move {
            let mut changes = pin!(changes);
            while let Some(change) = changes.next().await {
                let now = match change {
                    Change::Present(status) => Domains::of(&status).local_state() == DomainState::Inactive,
                    Change::Deleted(_) => false,
                    Change::Relisting | Change::Relisted => continue,
                };
                sender.send_if_modified(|known| std::mem::replace(known, now) != now);
            }
        });
        Self { is_inactive, _watcher: Some(AbortOnDropHandle::new(watcher)) }
    }

    pub async fn deactivated(&self) {
        if self.is_inactive.clone().wait_for(|is_inactive| *is_inactive).await.is_err() {
            std::future::pending().await
        }
    }
}
