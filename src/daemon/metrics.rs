//! The series that describe things as they are now. Each is made afresh for a scrape, and so goes
//! when its object does. The `stork_` ones have Stork's names, labels and numbers.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::overview::Snapshot;
use crate::api::{MigrationStatus, Object, State, age, keys};
use crate::config::Pools;
use crate::supervision::{Usage, actors};
use crate::telemetry::TOTALS;

const STAGES: [&str; 6] = ["", "PreExecRule", "PostExecRule", "Volumes", "Applications", "Final"];
const STATES: [&str; 6] = ["", "Pending", "InProgress", "Failed", "PartialSuccess", "Successful"];
const PAIR_STATES: [&str; 7] = ["", "Pending", "Ready", "Error", "Degraded", "Deleting", "NotProvided"];
const WRAPPER_STATES: [&str; 5] = ["Pending", "Running", "RunningHoldCompletion", "Completed", "Failed"];

type Labels = Vec<(&'static str, String)>;

struct Scrape(Registry);

pub fn render(objects: Option<(&Snapshot, &Pools)>) -> Result<String, fmt::Error> {
    let mut scrape = Scrape(TOTALS.registry());
    scrape.process();
    if let Some((snapshot, pools)) = objects {
        scrape.limits(pools);
        scrape.migrations(&snapshot.migrations);
        scrape.others(snapshot);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &scrape.0).map(|()| text)
}

impl Scrape {
    fn process(&mut self) {
        let mut by_role = BTreeMap::<_, f64>::new();
        actors().iter().for_each(|actor| *by_role.entry(actor.role).or_default() += 1.0);
        self.gauge(
            "drover_actors",
            "Supervised actors",
            by_role.into_iter().map(|(role, count)| (label("actor", role), count)),
        );
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        self.gauge(
            "drover_tasks",
            "Tasks beside the actors, such as connections",
            [(Labels::new(), tasks as f64)],
        );
    }

    fn limits(&mut self, pools: &Pools) {
        let usage = pools.by_name().map(|(name, pool)| (name, pool.usage()));
        let each = |figure: fn(&Usage) -> usize| {
            usage.iter().map(move |(name, usage)| (label("limit", name), figure(usage) as f64))
        };
        self.gauge("drover_permits", "Each limit", each(|usage| usage.limit));
        self.gauge("drover_permits_in_use", "How much of each limit is held", each(|usage| usage.in_use));
        self.gauge("drover_queue_depth", "Work that waits for a permit", each(|usage| usage.waiting));
    }

    fn migrations(&mut self, all: &[Object]) {
        let labels = |one: &Object| {
            [identity(one), label("schedule", one.annotation(keys::SCHEDULE_NAME).unwrap_or_default())]
                .concat()
        };
        let each = |figure: fn(&Object) -> Option<f64>| {
            all.iter().filter_map(move |one| Some((labels(one), figure(one)?)))
        };
        let seconds = |one: &Object| {
            age::between(one.text("/metadata/creationTimestamp"), one.text("/status/finishTimestamp"))
                .map(|length| length.as_secs() as f64)
        };
        let rate = |one: &Object| {
            let status = one
                .parse::<MigrationStatus>("status")
                .ok()
                .filter(|status| status.status == State::InProgress)?;
            let copying = status.volumes?.into_iter().filter(|volume| volume.time_left().is_some());
            Some(copying.fold(0.0, |sum, volume| sum + volume.bytes_per_second as f64))
        };
        self.gauge(
            "stork_migration_status",
            "A Migration's status, as a number",
            each(|one| number(&STATES, one.text("/status/status"))),
        );
        self.gauge(
            "stork_migration_stage",
            "A Migration's stage, as a number",
            each(|one| number(&STAGES, one.text("/status/stage"))),
        );
        self.gauge(
            "stork_migration_duration",
            "Seconds from a Migration's creation to its end, or to now",
            each(seconds),
        );
        self.gauge("drover_migration_bytes_per_second", "The rate of a Migration's volumes", each(rate));
        self.gauge(
            "drover_cutover_downtime_seconds",
            "How long a cutover's application was down, or has been so far",
            each(downtime),
        );
        self.gauge(
            "drover_cutover_source_down",
            "Whether a cutover has stopped the source, and not yet ended",
            each(|one| is_down(one).then_some(1.0)),
        );
    }

    fn others(&mut self, Snapshot { pairs, schedules, wrappers, .. }: &Snapshot) {
        let state = |field| {
            pairs
                .iter()
                .filter_map(move |pair| Some((identity(pair), number(&PAIR_STATES, pair.text(field))?)))
        };
        self.gauge(
            "stork_clusterpair_scheduler_status",
            "A pair's schedulerStatus, as a number",
            state("/status/schedulerStatus"),
        );
        self.gauge(
            "stork_clusterpair_storage_status",
            "A pair's storageStatus, as a number",
            state("/status/storageStatus"),
        );

        let each = |figure: fn(&Object) -> f64| {
            schedules.iter().map(move |schedule| (identity(schedule), figure(schedule)))
        };
        let lag = |schedule: &Object| {
            age::between(schedule.text("/status/lastWholeState"), "")
                .map_or(f64::INFINITY, |lag| lag.as_secs() as f64)
        };
        let policies = |schedule: &Object| schedule.at("/status/policies").as_f64().unwrap_or_default();
        self.gauge(
            "stork_migration_schedule_status",
            "How many parts of a schedule's policy have started runs",
            each(policies),
        );
        self.gauge(
            "drover_standby_lag_seconds",
            "The age of a standby's last whole state, which is infinite until it has one",
            each(lag),
        );

        let count =
            |state| wrappers.iter().filter(|wrapper| wrapper.text("/status/state") == state).count() as f64;
        self.gauge(
            "drover_appwrappers",
            "AppWrappers in each state",
            WRAPPER_STATES.map(|state| (label("state", state), count(state))),
        );
    }

    fn gauge(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, std::sync::atomic::AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }
}

fn is_down(migration: &Object) -> bool {
    ["Stopping", "FinalPass", "Switching", "Starting"].contains(&migration.text("/status/cutover/phase"))
        && migration.text("/status/stage") != "Final"
}

fn downtime(migration: &Object) -> Option<f64> {
    let so_far =
        || age::between(migration.text("/status/cutover/stopTimestamp"), "").filter(|_| is_down(migration));
    migration.at("/status/cutover/downtimeSeconds").as_f64().or_else(|| Some(so_far()?.as_secs_f64()))
}

fn number(words: &[&str], word: &str) -> Option<f64> {
    words.iter().position(|known| *known == word).map(|position| position as f64)
}

fn identity(object: &Object) -> Labels {
    [label("namespace", object.namespace().unwrap_or_default()), label("name", object.name())].concat()
}

/// The encoder escapes nothing, and an annotation can hold anything.
fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))]
}
