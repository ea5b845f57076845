//! What `drover get` shows of each kind.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};

use indicatif::HumanBytes;

use super::What;
use crate::api::age::{roughly, roughly_between};
use crate::api::{
    DEFAULT_POLICY, GroupState, MigrationStatus, Object, PlanStatus, WrapperStatus, schedule_state,
};
use crate::appwrapper::{Contents, in_queue_order};
use crate::cli::output::some_of;
use crate::cli::timeline::strip;
use crate::waves::Timeline;

/// They change by themselves, which is no news.
const CLOCKS: [&str; 5] = ["AGE", "ELAPSED", "LAG", "LEFT", "TIMELINE"];

pub struct Columns {
    pub what: What,
    pub has_namespace: bool,
    pub is_wide: bool,
    /// By UID.
    pub wrappers: BTreeMap<String, Object>,
    /// Each waiting wrapper's place, by UID.
    pub line: OnceCell<HashMap<String, usize>>,
}

/// Headings and their texts.
type Cells = Vec<(&'static str, String)>;

impl Columns {
    pub fn see(&mut self, object: &Object, is_gone: bool) {
        if self.what == What::Appwrappers
            && self.wrappers.get(object.uid()) != Some(object).filter(|_| !is_gone)
        {
            self.line.take();
            self.wrappers.remove(object.uid());
            self.wrappers.extend((!is_gone).then(|| (object.uid().to_owned(), object.clone())));
        }
    }

    pub fn header(&self) -> Vec<String> {
        self.cells(&Object::default()).into_iter().map(|(heading, _)| heading.to_owned()).collect()
    }

    pub fn row(&self, object: &Object, is_gone: bool) -> Vec<String> {
        let text = |(heading, text)| if is_gone && heading == "REASON" { "Deleted".to_owned() } else { text };
        self.cells(object).into_iter().map(text).collect()
    }

    pub fn essence(&self, object: &Object) -> String {
        self.cells(object)
            .into_iter()
            .filter(|(heading, _)| !CLOCKS.contains(heading))
            .map(|(_, text)| text + "\t")
            .collect()
    }

    fn cells(&self, object: &Object) -> Cells {
        let (usual, more) = match self.what {
            What::Migrations => migration(object),
            What::Plans => plan(object),
            What::Schedules => schedule(object),
            What::Actions => action(object),
            What::Pairs => pair(object),
            What::Appwrappers => self.wrapper(object),
            What::Bridges => Default::default(),
        };
        let mut cells = texts(
            object,
            &[("NAMESPACE", "/metadata/namespace"), ("NAME", "/metadata/name")]
                [usize::from(!self.has_namespace)..],
        );
        cells.extend(usual);
        cells.push(("AGE", roughly_between(object.text("/metadata/creationTimestamp"), "")));
        cells.extend(more.into_iter().filter(|_| self.is_wide));
        cells.push(("REASON", [object.text("/status/reason"), object.text("/status/message")].concat()));
        cells
    }

    fn wrapper(&self, wrapper: &Object) -> (Cells, Cells) {
        let line = self.line.get_or_init(|| {
            let all: Vec<_> = self.wrappers.values().cloned().collect();
            in_queue_order(&all).iter().map(|wrapper| wrapper.uid().to_owned()).zip(1..).collect()
        });
        let status: WrapperStatus = wrapper.parse("status").unwrap_or_default();
        let demand = Contents::of(wrapper).map(|contents| contents.demand(&Default::default()).total());
        let usual = vec![
            ("STATE", status.state.to_string()),
            ("POSITION", line.get(wrapper.uid()).map(usize::to_string).unwrap_or_default()),
            ("PRIORITY", format!("{:.0}", status.systempriority)),
            ("DEMAND", demand.unwrap_or_default().to_string()),
            ("RUNNING", status.running.to_string()),
            ("CLUSTER", if status.isdispatched { status.cluster_pair } else { String::new() }),
        ];
        let more = [
            ("PENDING", status.pending),
            ("SUCCEEDED", status.succeeded),
            ("FAILED", status.failed),
            ("REQUEUED", status.number_of_requeueings),
        ];
        (usual, more.map(|(heading, count)| (heading, count.to_string())).into())
    }
}

fn migration(migration: &Object) -> (Cells, Cells) {
    let MigrationStatus { stage, status, summary, cutover, .. } =
        migration.parse("status").unwrap_or_default();
    let usual = vec![
        ("CLUSTERPAIR", migration.text("/spec/clusterPair").to_owned()),
        ("STAGE", stage.to_string()),
        ("STATUS", status.to_string()),
        ("VOLUMES", format!("{}/{}", summary.num_of_migrated_volumes, summary.total_number_of_volumes)),
        ("RESOURCES", format!("{}/{}", summary.num_of_migrated_resources, summary.total_number_of_resources)),
        ("SENT", HumanBytes(summary.total_bytes_migrated).to_string()),
        (
            "ELAPSED",
            roughly_between(
                migration.text("/metadata/creationTimestamp"),
                migration.text("/status/finishTimestamp"),
            ),
        ),
    ];
    let downtime = cutover.and_then(|cutover| cutover.downtime_seconds);
    let more = vec![
        ("NAMESPACES", list(migration, "/spec/namespaces")),
        ("FAILED", summary.num_of_failed_resources.saturating_add(summary.num_of_failed_volumes).to_string()),
        ("SKIPPED", summary.num_of_skipped_resources.to_string()),
        ("CUTOVER", migration.text("/status/cutover/phase").to_owned()),
        ("DOWNTIME", downtime.map(|seconds| format!("{seconds:.1}s")).unwrap_or_default()),
    ];
    (usual, more)
}

fn plan(plan: &Object) -> (Cells, Cells) {
    let status: PlanStatus = plan.parse("status").unwrap_or_default();
    let timeline = Timeline::new(&status);
    let named = |holds: fn(GroupState) -> bool, most| {
        some_of(status.groups().filter(|group| holds(group.state)).map(|group| &group.name), most)
    };
    let usual = vec![
        ("STATUS", format!("{:?}", status.status)),
        ("WAVE", status.wave.clone()),
        ("TIMELINE", strip(&timeline)),
        ("DONE", format!("{}/{}", status.summary.done, status.summary.groups)),
        ("DOWN", named(GroupState::is_down, 2)),
        ("NEXT", named(GroupState::is_to_come, 1)),
        ("LEFT", timeline.time_left().map(roughly).unwrap_or_default()),
    ];
    (
        usual,
        vec![("FAILED", named(GroupState::has_failed, 3)), ("SKIPPED", status.summary.skipped.to_string())],
    )
}

fn schedule(schedule: &Object) -> (Cells, Cells) {
    let or = |text: &str, otherwise: &str| if text.is_empty() { otherwise } else { text }.to_owned();
    let usual = vec![
        ("POLICY", or(schedule.text("/spec/schedulePolicyName"), DEFAULT_POLICY)),
        ("CLUSTERPAIR", schedule.text("/spec/template/spec/clusterPair").to_owned()),
        ("STATE", schedule_state(schedule).to_owned()),
        ("LAG", or(&roughly_between(schedule.text("/status/lastWholeState"), ""), "<never>")),
        ("CONSISTENCY", schedule.text("/status/consistency").to_owned()),
    ];
    let more = vec![
        ("NAMESPACES", list(schedule, "/spec/template/spec/namespaces")),
        ("LAST-WHOLE-STATE", schedule.text("/status/lastWholeState").to_owned()),
    ];
    (usual, more)
}

fn action(action: &Object) -> (Cells, Cells) {
    let schedule = format!(
        "/spec/actionParameter/{}Parameter/migrationScheduleReference",
        action.text("/spec/actionType")
    );
    let usual = [("TYPE", "/spec/actionType"), ("STAGE", "/status/stage"), ("STATUS", "/status/status")];
    (texts(action, &usual), texts(action, &[("SCHEDULE", &schedule)]))
}

fn pair(pair: &Object) -> (Cells, Cells) {
    let more = [
        ("TRANSPORT", "/spec/transport"),
        ("SECRET", "/spec/kubeconfigSecretRef/name"),
        ("DESTINATION-UID", "/status/remoteStorageId"),
    ];
    (
        texts(pair, &[("STORAGE", "/status/storageStatus"), ("SCHEDULER", "/status/schedulerStatus")]),
        texts(pair, &more),
    )
}

fn texts(object: &Object, fields: &[(&'static str, &str)]) -> Cells {
    fields.iter().map(|(heading, field)| (*heading, object.text(field).to_owned())).collect()
}

fn list(object: &Object, field: &str) -> String {
    object.items(field).iter().filter_map(|item| item.as_str()).collect::<Vec<_>>().join(",")
}
