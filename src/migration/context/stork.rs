//! Whether a live Stork is serving the same resources. Two controllers would undo each other.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use crate::api::{Kind, Object};
use crate::cluster::Cluster;
use crate::config;

pub const WHY_WAITING: &str = "waiting, because a live Stork holds its leader lock and serves the same \
     resources; stop Stork, or set stork.wait_for_lock = false if its migration controller is off";

/// Where older Storks keep their lock, on a ConfigMap.
const LEADER_RECORD: &str = "control-plane.alpha.kubernetes.io/leader";

pub struct Stork {
    /// `None` until both kinds of lock have been read.
    is_live: watch::Receiver<Option<bool>>,
    _watcher: Option<AbortOnDropHandle<()>>,
}

impl Stork {
    pub fn absent() -> Self {
        Self { is_live: watch::channel(Some(false)).1, _watcher: None }
    }

    pub fn watch(cluster: &Cluster, settings: &config::Stork) -> Self {
        if !settings.wait_for_lock {
            return Self::absent();
        }
        let (sender, is_live) = watch::channel(None);
        let watcher = actix::spawn(follow_locks(cluster.clone(), settings.clone(), sender));
        Self { is_live, _watcher: Some(AbortOnDropHandle::new(watcher)) }
    }

    pub async fn is_live(&self) -> bool {
        self.is_live.clone().wait_for(Option::is_some).await.is_ok_and(|live| *live == Some(true))
    }

    pub async fn leaves(&self) {
        self.becomes(false).await;
    }

    pub async fn arrives(&self) {
        self.becomes(true).await;
    }

    async fn becomes(&self, wanted: bool) {
        if self.is_live.clone().wait_for(|live| *live == Some(wanted)).await.is_err() {
            std::future::pending().await
        }
    }
}

async fn follow_locks(cluster: Cluster, settings: config::Stork, is_live: watch::Sender<Option<bool>>) {
    let follow = |kind: Kind| cluster.follow(&kind.at(&settings.lock_namespace, &settings.lock_name));
    let (mut leases, mut records) = (pin!(follow(Kind::LEASE)), pin!(follow(Kind::CONFIG_MAP)));
    let (mut lease, mut record) = (leases.next().await.flatten(), records.next().await.flatten());
    loop {
        let left = lease.iter().chain(&record).filter_map(|lock| time_left(lock, Timestamp::now())).max();
        match (is_live.send_replace(Some(left.is_some())), left) {
            (None | Some(false), Some(_)) => warn!("{WHY_WAITING}"),
            (Some(true), None) => info!("Stork's lock has lapsed"),
            _ => {}
        }
        tokio::select! {
            Some(change) = leases.next() => lease = change,
            Some(change) = records.next() => record = change,
            () = tokio::time::sleep(left.unwrap_or(Duration::MAX)) => {}
        }
    }
}

fn time_left(lock: &Object, now: Timestamp) -> Option<Duration> {
    let record = lock.annotation(LEADER_RECORD).and_then(|text| serde_json::from_str::<Value>(text).ok());
    let record = record.as_ref().unwrap_or(lock.at("/spec"));
    record["holderIdentity"].as_str().filter(|holder| !holder.is_empty())?;
    let renewed: Timestamp = record["renewTime"].as_str()?.parse().ok()?;
    let lapses =
        renewed.checked_add(SignedDuration::from_secs(record["leaseDurationSeconds"].as_i64()?)).ok()?;
    Duration::try_from(lapses.duration_since(now)).ok().filter(|left| !left.is_zero())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_kinds_of_lock_lapse() {
        let held =
            json!({"holderIdentity": "a", "renewTime": "2026-01-01T00:00:00Z", "leaseDurationSeconds": 15});
        let mut record = Object::default();
        record.annotate(LEADER_RECORD, &held.to_string());
        for lock in [Object::from(json!({"spec": held})), record] {
            let at = |time: &str| time_left(&lock, time.parse().unwrap());
            assert_eq!(at("2026-01-01T00:00:10Z"), Some(Duration::from_secs(5)));
            assert_eq!(at("2026-01-01T00:00:16Z"), None);
        }
    }
}
