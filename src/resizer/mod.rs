//! Modifies and expands one CSI driver's volumes, in place of the stock resizer.
//!
//! A controller keeps a [task](reconcile) for each claim that has work. [`modify`] and [`expand`] each have
//! a pure state machine, and the steps that carry it out.
//!
//! Invariants:
//! - The driver is called only after a write that held the claim to the view that was decided on.
//! - While the driver may be working on a request, it is sent no other of that sort.
//! - A volume is written before its claim, so a crash only repeats an idempotent call.

mod attempt;
mod claim;
mod classes;
mod conditions;
mod events;
mod expand;
mod modify;
mod pace;
mod reconcile;
mod volume;

use std::rc::Rc;
use std::time::Duration;

use dashmap::DashSet;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::classes::Classes;
use self::events::Events;
use crate::api::{Kind, Object, keys};
use crate::cluster::{Cluster, Query};
use crate::config;
use crate::controller::Controller;
use crate::csi::{Driver, Socket};
use crate::supervision::{Failure, Permit, Permits, Result, Retries, RetryPolicy};

/// How often a driver that is not there yet is asked again, and how many of those go unlogged.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const QUIET_PROBES: u64 = 20;
/// A step makes four requests for each call.
const TURNS_PER_WORKER: usize = 4;

pub struct Resizer {
    cluster: Cluster,
    driver: Driver,
    settings: config::Resizer,
    classes: Classes,
    events: Events,
    /// By claim UID: the operations that the driver may still be working on.
    uncertain: DashSet<(String, Operation)>,
    /// The volumes that bear the size from before an expansion, for the kubelet's sake.
    handed_over: DashSet<String>,
    /// For a claim's step, most of which is spent on the API server.
    turns: Permits,
    /// For a call to the driver.
    workers: Permits,
    /// Fewer than the workers, so that claims on which the driver hangs cannot fill them.
    retries: Permits,
    stopping: CancellationToken,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operation {
    Modify,
    Expand,
}

impl Resizer {
    /// Waits for the driver for as long as it takes.
    pub async fn new(
        cluster: &Cluster,
        settings: &config::Resizer,
        stopping: &CancellationToken,
    ) -> Result<Rc<Self>> {
        let mut driver = await_driver(&Socket::new(&settings.csi_address, settings.timeout)).await;
        driver.modifies &= settings.modify;
        let Driver { name, modifies, expansion, .. } = &driver;
        if name.is_empty() || (!modifies && expansion.is_none()) {
            return Err(Failure::permanent(format!(
                "the driver {name:?} at {} can neither modify nor expand volumes; check the address, or run no \
                 resizer for it",
                settings.csi_address
            )));
        }
        info!(driver = name, modifies, ?expansion, "found the driver");
        let turns = Permits::new(settings.workers * TURNS_PER_WORKER);
        Ok(Rc::new(Self {
            cluster: cluster.once(),
            events: Events::new(cluster.reporting_as(&format!("external-resizer {name}")), turns.clone()),
            classes: Classes::new(cluster.once()),
            driver,
            settings: settings.clone(),
            uncertain: DashSet::new(),
            handed_over: DashSet::new(),
            turns,
            workers: Permits::new(settings.workers),
            retries: Permits::new(settings.workers.div_ceil(2)),
            stopping: stopping.clone(),
        }))
    }

    /// The stock sidecar's, so that it never acts beside us.
    pub fn lease_name(&self) -> String {
        let driver = self.driver.name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        format!("external-resizer-{driver}")
    }

    /// Returns once the process is stopping.
    pub async fn serve(self: &Rc<Self>) {
        let reconcile_claims = async {
            if self.stopping.run_until_cancelled(self.find_handed_over()).await.is_some() {
                let (cluster, stopping) = (self.cluster.clone(), self.stopping.clone());
                let query = Query::all(&Kind::CLAIM);
                let controller = Controller { cluster, query, reconciler: self.clone(), stopping };
                controller.run(&self.policy().into()).await;
            }
        };
        tokio::select! {
            () = reconcile_claims => self.events.flush().await,
            never = self.classes.follow(self.settings.resync_period), if self.driver.modifies => match never {},
        }
    }

    /// The kubelet may have finished while no resizer was running.
    async fn find_handed_over(&self) {
        if self.driver.expansion.is_none() {
            return;
        }
        let note = |volume: Object| {
            (self.drives(&volume) && volume.annotation(keys::PRE_RESIZE_CAPACITY).is_some())
                .then(|| self.handed_over.insert(volume.name().to_owned()))
        };
        let mut backoff = Retries::from(self.policy()).backoff();
        while let Err(error) = self.cluster.list_as(&Query::all(&Kind::VOLUME), note).await {
            warn!(%error, "the resizer cannot start yet");
            tokio::time::sleep(backoff.next(Duration::ZERO).unwrap_or_default()).await;
        }
    }

    fn drives(&self, volume: &Object) -> bool {
        volume.text("/spec/csi/driver") == self.driver.name
    }

    fn is_uncertain(&self, claim: &Object, operation: Operation) -> bool {
        self.uncertain.contains(&(claim.uid().to_owned(), operation))
    }

    fn policy(&self) -> RetryPolicy {
        let config::Resizer { retry_interval_start, retry_interval_max, .. } = self.settings;
        RetryPolicy {
            first_delay: retry_interval_start,
            max_delay: retry_interval_max,
            give_up_after: Duration::MAX,
        }
    }

    /// Shared fairly between namespaces.
    async fn take_turn(&self, namespace: &str, is_retry: bool) -> (Option<Permit>, Permit) {
        let retry = if is_retry { Some(self.retries.share(namespace).acquire().await) } else { None };
        (retry, self.turns.share(namespace).acquire().await)
    }
}

async fn await_driver(socket: &Socket) -> Driver {
    let mut probes = 0;
    loop {
        match Driver::meet(socket).await {
            Ok(driver) => return driver,
            Err(error) if probes % QUIET_PROBES == 0 => warn!(%error, "waiting for the CSI driver"),
            Err(_) => {}
        }
        probes += 1;
        tokio::time::sleep(PROBE_INTERVAL).await;
    }
}
