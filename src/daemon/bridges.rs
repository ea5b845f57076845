//! The bridges' health, for the page and the metrics. Relays are asked only while somebody looks.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::bridge::{self, End, Health};
use crate::cluster::{Change, Cluster};

/// Each relay costs a forwarded port.
const FRESH: Duration = Duration::from_secs(10);
/// After that, the last survey must do.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Bridges {
    wanted: Arc<Notify>,
    /// With when it was taken.
    survey: watch::Sender<Option<(Instant, Vec<Health>)>>,
}

impl Bridges {
    pub async fn now(&self) -> Vec<Health> {
        let mut surveys = self.survey.subscribe();
        self.wanted.notify_one();
        let _ = timeout(PATIENCE, surveys.changed()).await;
        surveys.borrow().clone().map(|(_, all)| all).unwrap_or_default()
    }

    pub async fn serve(&self, cluster: &Cluster) -> Infallible {
        self.wanted.notified().await;
        let (mut changes, mut ends) = (pin!(cluster.watch(&bridge::records(None))), BTreeMap::new());
        let (mut is_listed, mut is_wanted) = (false, true);
        loop {
            let change = if is_listed && is_wanted {
                changes.next().now_or_never().flatten()
            } else {
                tokio::select! { change = changes.next() => change, () = self.wanted.notified() => { is_wanted = true; continue } }
            };
            match change {
                Some(Change::Present(record)) => ends.extend(End::of(record).map(|end| (end.place(), end))),
                Some(Change::Deleted(record)) => drop(End::of(record).map(|end| ends.remove(&end.place()))),
                Some(Change::Relisting) => (ends, is_listed) = (BTreeMap::new(), false),
                Some(Change::Relisted) => is_listed = true,
                None => {
                    self.refresh(cluster, ends.values().cloned().collect()).await;
                    is_wanted = false;
                }
            }
        }
    }

    async fn refresh(&self, cluster: &Cluster, ends: Vec<End>) {
        let is_fresh =
            |(taken, all): &(Instant, Vec<Health>)| taken.elapsed() < FRESH && all.len() == ends.len();
        let kept = self.survey.borrow().clone().filter(is_fresh);
        let survey = match kept {
            Some(kept) => kept,
            None => (Instant::now(), bridge::survey(&cluster.briefly(), &ends).await),
        };
        self.survey.send_replace(Some(survey));
    }
}
