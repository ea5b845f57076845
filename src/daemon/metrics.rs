//! The series that describe things as they are now. Each is made afresh for a scrape, and so goes
//! when its object does. The `stork_` ones have Stork's names, labels and numbers.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::overview::Snapshot;
use crate::api::{MigrationStatus, Object, Packed, ScheduleStatus, Stage, State, keys};
use crate::bridge::{self, Health};
use crate::config::Pools;
use crate::supervision::{Usage, actors};
use crate::telemetry::TOTALS;

const STAGES: [Stage; 6] = [
    Stage::Initial,
    Stage::PreExecRule,
    Stage::PostExecRule,
    Stage::Volumes,
    Stage::Applications,
    Stage::Final,
];
const STATES: [State; 6] = [
    State::Initial,
    State::Pending,
    State::InProgress,
    State::Failed,
    State::PartialSuccess,
    State::Successful,
];
const PAIR_STATES: [&str; 7] = ["", "Pending", "Ready", "Error", "Degraded", "Deleting", "NotProvided"];
const WRAPPER_STATES: [&str; 5] = ["Pending", "Running", "RunningHoldCompletion", "Completed", "Failed"];

/// Each with its help, and how to read it off a Migration.
const OF_MIGRATIONS: [(&str, &str, Figure); 6] = [
    ("stork_migration_status", "A Migration's status, as a number", |_, status| {
        number(&STATES, status.status)
    }),
    ("stork_migration_stage", "A Migration's stage, as a number", |_, status| number(&STAGES, status.stage)),
    ("stork_migration_duration", "Seconds from a Migration's creation to its end, or to now", duration),
    ("drover_migration_bytes_per_second", "The rate of a Migration's volumes", rate),
    (
        "drover_cutover_downtime_seconds",
        "How long a cutover's application was down, or has been so far",
        downtime,
    ),
    (
        "drover_cutover_source_down",
        "Whether a cutover has stopped the source, and not yet ended",
        |_, status| is_down(status).then_some(1.0),
    ),
];

type Figure = fn(&Object, &MigrationStatus) -> Option<f64>;
type Labels = Vec<(&'static str, String)>;

struct Scrape(Registry);

#[derive(Debug)]
struct Gauge {
    name: &'static str,
    help: &'static str,
    series: Vec<(Arc<Labels>, f64)>,
}

pub fn render(objects: Option<(&Snapshot, &Pools)>) -> Result<String, fmt::Error> {
    let mut scrape = Scrape(TOTALS.registry());
    scrape.process();
    if let Some((snapshot, pools)) = objects {
        scrape.limits(pools);
        scrape.migrations(&snapshot.migrations);
        scrape.others(snapshot);
        scrape.bridges(&snapshot.bridges);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &scrape.0).map(|()| text)
}

impl Scrape {
    fn process(&mut self) {
        let mut by_role = BTreeMap::<_, f64>::new();
        actors().iter().for_each(|actor| *by_role.entry(actor.role).or_default() += 1.0);
        let series = by_role.into_iter().map(|(role, count)| (label("actor", role), count));
        self.gauge("drover_actors", "Supervised actors", series);
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks() as f64;
        self.gauge("drover_tasks", "Tasks beside the actors, such as connections", [(Labels::new(), tasks)]);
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

    fn migrations(&mut self, all: &[Arc<Packed>]) {
        let mut gauges =
            OF_MIGRATIONS.map(|(name, help, figure)| (Gauge { name, help, series: Vec::new() }, figure));
        for one in all.iter().map(|packed| packed.unpack()) {
            let Ok(status) = one.parse("status") else { continue };
            let schedule = label("schedule", one.annotation(keys::SCHEDULE_NAME).unwrap_or_default());
            let labels = Arc::new([identity(&one), schedule].concat());
            for (gauge, figure) in &mut gauges {
                gauge.series.extend(figure(&one, &status).map(|value| (labels.clone(), value)));
            }
        }
        gauges.into_iter().for_each(|(gauge, _)| self.0.register_collector(Box::new(gauge)));
    }

    fn others(&mut self, Snapshot { plans, pairs, schedules, wrappers, .. }: &Snapshot) {
        let state = |field| {
            pairs
                .iter()
                .filter_map(move |pair| Some((identity(pair), number(&PAIR_STATES, pair.text(field))?)))
        };
        let (scheduler, storage) = (state("/status/schedulerStatus"), state("/status/storageStatus"));
        self.gauge("stork_clusterpair_scheduler_status", "A pair's schedulerStatus, as a number", scheduler);
        self.gauge("stork_clusterpair_storage_status", "A pair's storageStatus, as a number", storage);

        let each = |figure: fn(&Object) -> f64| {
            schedules.iter().map(move |schedule| (identity(schedule), figure(schedule)))
        };
        let lag = |schedule: &Object| {
            let whole = schedule.parse::<ScheduleStatus>("status").unwrap_or_default().last_whole_state;
            whole.map_or(f64::INFINITY, |whole| {
                Timestamp::now().duration_since(whole.0).as_secs().max(0) as f64
            })
        };
        let policies = |schedule: &Object| schedule.at("/status/policies").as_f64().unwrap_or_default();
        let help = "How many parts of a schedule's policy have started runs";
        self.gauge("stork_migration_schedule_status", help, each(policies));
        let help = "The age of a standby's last whole state, which is infinite until it has one";
        self.gauge("drover_standby_lag_seconds", help, each(lag));
        let rehearsed =
            schedules.iter().filter(|one| !one.at("/spec/rehearsals").is_null()).map(|schedule| {
                let last = schedule.text("/status/lastGoodRehearsal").parse::<Timestamp>();
                (identity(schedule), last.map_or(0.0, |time| time.as_second() as f64))
            });
        let help = "When a standby's last good rehearsal began, which is 0 until it has had one";
        self.gauge("drover_standby_last_good_rehearsal_timestamp_seconds", help, rehearsed);

        let groups = plans.iter().flat_map(|plan| {
            ["groups", "done", "down", "failed", "skipped"].map(|count| {
                let figure = plan.at("/status/summary")[count].as_f64().unwrap_or_default();
                ([identity(plan), label("count", count)].concat(), figure)
            })
        });
        self.gauge("drover_plan_groups", "A plan's groups, in all and in some states", groups);

        let count =
            |state| wrappers.iter().filter(|wrapper| wrapper.text("/status/state") == state).count() as f64;
        let series = WRAPPER_STATES.map(|state| (label("state", state), count(state)));
        self.gauge("drover_appwrappers", "AppWrappers in each state", series);
    }

    fn bridges(&mut self, all: &[Health]) {
        let mut each = |name, help, figure: fn(&Health) -> Option<f64>| {
            let labels = |one: &Health| {
                let end = format!("{:?}", one.end);
                [
                    label("namespace", &one.namespace),
                    label("service", &one.service),
                    label("end", &end),
                    label("id", &one.id),
                ]
                .concat()
            };
            self.gauge(name, help, all.iter().filter_map(|one| Some((labels(one), figure(one)?))));
        };
        each("drover_bridge_up", "Whether a bridge's end can take calls", |one| {
            Some(f64::from(!matches!(one.state, bridge::State::Down | bridge::State::Bypassed)))
        });
        each("drover_bridge_connections", "Its open connections", |one| Some(one.open as f64));
        each("drover_bridge_held_connections", "Those of them that wait", |one| Some(one.held as f64));
        each("drover_bridge_last_used_timestamp_seconds", "When it last carried a byte", |one| {
            Some(one.last_used?.as_second() as f64)
        });
    }

    fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let series = series.into_iter().map(|(labels, value)| (labels.into(), value)).collect();
        self.0.register_collector(Box::new(Gauge { name, help, series }));
    }
}

impl Collector for Gauge {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut gauge = encoder.encode_descriptor(self.name, self.help, None, MetricType::Gauge)?;
        self.series.iter().try_for_each(|(labels, value)| gauge.encode_family(&**labels)?.encode_gauge(value))
    }
}

fn duration(migration: &Object, status: &MigrationStatus) -> Option<f64> {
    let end = status.finish_timestamp.as_ref().map_or_else(Timestamp::now, |end| end.0);
    Some(end.duration_since(migration.created()).as_secs().max(0) as f64)
}

fn rate(_: &Object, status: &MigrationStatus) -> Option<f64> {
    let volumes = status.volumes.as_ref().filter(|_| status.status == State::InProgress)?;
    let copying = volumes.iter().filter(|volume| volume.time_left().is_some());
    Some(copying.fold(0.0, |sum, volume| sum + volume.bytes_per_second as f64))
}

fn is_down(status: &MigrationStatus) -> bool {
    use crate::api::CutoverPhase::{FinalPass, Starting, Stopping, Switching};
    let phase = status.cutover.as_ref().map(|cutover| cutover.phase);
    matches!(phase, Some(Stopping | FinalPass | Switching | Starting)) && status.stage != Stage::Final
}

fn downtime(_: &Object, status: &MigrationStatus) -> Option<f64> {
    let cutover = status.cutover.as_ref()?;
    cutover.downtime_seconds.or(cutover.seconds_since_stop(Timestamp::now()).filter(|_| is_down(status)))
}

fn number<T: PartialEq>(values: &[T], value: T) -> Option<f64> {
    values.iter().position(|known| *known == value).map(|position| position as f64)
}

fn identity(object: &Object) -> Labels {
    [label("namespace", object.namespace().unwrap_or_default()), label("name", object.name())].concat()
}

/// The encoder escapes nothing, and an annotation can hold anything.
fn label(name: &'static str, value: &str) -> Labels {
    vec![(name, value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))]
}
