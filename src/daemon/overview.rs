//! What the page and the metrics show of the cluster's objects.
//!
//! Every replica watches for itself, since the Leases may be spread among them, and only once it
//! has been asked. Fields are kept by name, so no credential can reach either.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::watch;

use super::bridges::Bridges;
use crate::api::{Kind, Object, Packed, keys};
use crate::bridge::Health;
use crate::cluster::{Change, Cluster, Query};
use crate::config::Settings;

/// How long a request waits for the first listing.
const PATIENCE: Duration = Duration::from_secs(3);
const FAILURES_KEPT: usize = 5;
const FIELDS: [&str; 30] = [
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/creationTimestamp",
    "/spec/clusterPair",
    "/spec/clusterPairs",
    "/spec/dryRun",
    "/spec/rehearsals/every",
    "/spec/suspend",
    "/spec/template/spec/clusterPair",
    "/status/applicationActivated",
    "/status/consistency",
    "/status/cutover",
    "/status/estimatedAt",
    "/status/finishTimestamp",
    "/status/lastGoodRehearsal",
    "/status/lastWholeState",
    "/status/message",
    "/status/reason",
    "/status/running",
    "/status/schedulerStatus",
    "/status/stage",
    "/status/state",
    "/status/status",
    "/status/storageStatus",
    "/status/summary",
    "/status/systempriority",
    "/status/totalcpu",
    "/status/totalmemory",
    "/status/wave",
    "/status/waves",
];

#[derive(Clone)]
pub struct Overview {
    source: Cluster,
    pub settings: Settings,
    pub bridges: Bridges,
    sheets: Arc<OnceLock<[Option<watch::Receiver<Sheet>>; 5]>>,
}

pub struct Snapshot {
    /// Thousands may be stored, so whoever reads them should open one at a time.
    pub migrations: Vec<Arc<Packed>>,
    pub plans: Vec<Object>,
    pub pairs: Vec<Object>,
    pub schedules: Vec<Object>,
    pub wrappers: Vec<Object>,
    pub bridges: Vec<Health>,
    pub is_complete: bool,
}

#[derive(Default)]
struct Sheet {
    /// By UID.
    rows: HashMap<String, Arc<Packed>>,
    is_listed: bool,
}

impl Overview {
    pub fn new(source: &Cluster, settings: &Settings) -> Self {
        Self {
            source: source.clone(),
            settings: settings.clone(),
            bridges: Bridges::default(),
            sheets: Arc::default(),
        }
    }

    pub async fn snapshot(&self) -> Snapshot {
        let mut sheets = self.sheets.get_or_init(|| self.start_watches()).clone();
        let listed = async {
            for sheet in sheets.iter_mut().flatten() {
                let _ = sheet.wait_for(|sheet| sheet.is_listed).await;
            }
        };
        let is_complete = tokio::time::timeout(PATIENCE, listed).await.is_ok();
        let rows = |sheet: watch::Receiver<Sheet>| sheet.borrow().rows.values().cloned().collect();
        let [migrations, others @ ..] = sheets.map(|sheet| sheet.map_or_else(Vec::new, rows));
        let [plans, pairs, schedules, wrappers] = others.map(|rows| {
            let mut objects: Vec<_> = rows.iter().map(|row| row.unpack()).collect();
            objects
                .sort_by(|one, other| (one.namespace(), one.name()).cmp(&(other.namespace(), other.name())));
            objects
        });
        let bridges =
            if self.settings.now().migration.enabled { self.bridges.now().await } else { Vec::new() };
        Snapshot { migrations, plans, pairs, schedules, wrappers, bridges, is_complete }
    }

    fn start_watches(&self) -> [Option<watch::Receiver<Sheet>>; 5] {
        let config = self.settings.now();
        let wanted = [
            (Kind::MIGRATION, config.migration.enabled, config.watch_selector.as_str()),
            (Kind::PLAN, config.migration.enabled, &config.watch_selector),
            (Kind::CLUSTER_PAIR, config.migration.enabled, ""),
            (Kind::SCHEDULE, config.migration.enabled && config.standby.enabled, &config.watch_selector),
            (Kind::APP_WRAPPER, config.appwrappers.enabled, &config.appwrappers.selector),
        ];
        wanted.map(|(kind, is_enabled, selector)| {
            is_enabled.then(|| {
                let (sheet, reader) = watch::channel(Sheet::default());
                tokio::spawn(fill(sheet, self.source.watch(&Query::all(&kind).labelled(selector))));
                reader
            })
        })
    }
}

async fn fill(sheet: watch::Sender<Sheet>, changes: impl futures::Stream<Item = Change>) {
    let (mut changes, mut unseen) = (pin!(changes), HashSet::new());
    while let Some(change) = changes.next().await {
        sheet.send_modify(|sheet| match change {
            Change::Present(object) => {
                unseen.remove(object.uid());
                sheet.rows.insert(object.uid().to_owned(), digest(&object).pack().into());
            }
            Change::Deleted(object) => drop(sheet.rows.remove(object.uid())),
            Change::Relisting => unseen = sheet.rows.keys().cloned().collect(),
            Change::Relisted => {
                unseen.drain().for_each(|uid| drop(sheet.rows.remove(&uid)));
                sheet.is_listed = true;
            }
        });
    }
}

/// Small enough to keep for thousands of runs that have ended.
fn digest(object: &Object) -> Object {
    let mut digest = Object::default();
    let notes = [keys::SCHEDULE_NAME, keys::STATIC_COPY].map(Object::annotation_pointer);
    for field in FIELDS.into_iter().chain(notes.iter().map(String::as_str)) {
        digest.set(field, object.at(field).clone());
    }
    let failures = |list| {
        object.items(list).iter().filter(|entry| entry["status"] == "Failed").take(FAILURES_KEPT).cloned()
    };
    digest.set("/status/resources", failures("/status/resources").collect::<Vec<_>>());
    if object.text("/status/stage") == "Final" {
        digest.set("/status/volumes", failures("/status/volumes").collect::<Vec<_>>());
    } else {
        digest.set("/status/volumes", object.at("/status/volumes").clone());
    }
    digest.set(
        "/status/conditions",
        object.items("/status/conditions").last().map(|last| serde_json::json!([{"reason": last["reason"]}])),
    );
    digest.set("/status/policies", object.entries("/status/items").count());
    digest
}
