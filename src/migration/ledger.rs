//! Turns what has happened in a run into its status: exact counts, and lists that stay small.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;

use super::forecast::{self, Insight};
use super::report::{Entry, Report};
use crate::api::{
    ClassEntry, ClassState, Condition, Consistency, CutoverStatus, Finding, Gravity, Kind, MigrationStatus,
    Object, ObjectRef, ResourceEntry, RuleDebts, Stage, State, VolumeEntry,
};
use crate::cluster::Severity;

/// With the findings and the rest of the status, the two lists stay under 256 KiB.
const VOLUME_BYTES: usize = 80 << 10;
const RESOURCE_BYTES: usize = 140 << 10;
/// More entries than could fit in a list.
pub(super) const KEPT_PER_RANK: usize = 1500;
const LONGEST_REASON: usize = 1000;
/// Past this many, failures are only in the status.
const FAILURE_EVENTS: u64 = 20;
const MIGRATED: &str = "Resource migrated successfully";

pub enum Fact {
    Waiting(String),
    Entered(Stage),
    /// This many more objects are meant to move, unless they turn out to be skipped.
    Planned(usize),
    Resource(ObjectRef, Outcome),
    Volume(VolumeEntry),
    /// What became of the attributes class of this source claim's copy.
    Class(ObjectRef, ClassEntry),
    VolumesDone,
    /// The objects are about to be applied again.
    Recount,
    Learnt(Insight),
    Cutover(Box<dyn FnOnce(&mut CutoverStatus) + Send>),
    ResourcesDone,
    MoverNamespaces(Vec<String>),
    Owes(RuleDebts),
    /// The whole lists are in these ConfigMaps.
    Reported(Vec<String>),
    /// With the failure that cut the run short, if one did.
    Ended(Option<String>),
}

#[derive(Clone)]
pub enum Outcome {
    Migrated { unchanged: bool, note: Option<String>, transformed_by: String },
    Failed(String),
    Skipped(String),
    Purged,
}

/// Worth an event.
pub struct Notice {
    pub severity: Severity,
    pub reason: State,
    pub message: String,
}

#[derive(Clone, Default)]
pub struct Ledger {
    /// Everything but the two lists.
    status: MigrationStatus,
    planned: u64,
    /// Failures, then whatever else has something to say, then plain successes.
    resources: [Vec<ResourceEntry>; 3],
    /// Those, and all that did not fit there.
    report: Report,
    /// By namespace and claim.
    volumes: BTreeMap<(String, String), VolumeEntry>,
}

impl Ledger {
    /// What a stored status can be trusted to say about a run that stopped.
    pub fn stored(migration: &Object) -> Self {
        let mut status: MigrationStatus = migration.parse("status").unwrap_or_default();
        let volumes =
            status.volumes.iter_mut().flat_map(std::mem::take).map(|entry| (key(&entry), entry)).collect();
        let resources = [std::mem::take(&mut status.resources), Vec::new(), Vec::new()];
        Self {
            planned: status.summary.total_number_of_resources,
            status,
            resources,
            volumes,
            ..Self::default()
        }
    }

    /// For a run that is taken up again. Its objects will all be checked and counted afresh.
    pub fn resumed(migration: &Object) -> Self {
        let mut ledger = Self::stored(migration);
        ledger.recount();
        ledger.status.plan = None;
        ledger.status.conditions.clear();
        ledger
    }

    fn recount(&mut self) {
        (self.planned, self.resources, self.report, self.status.report_config_maps) = Default::default();
        let summary = &mut self.status.summary;
        summary.num_of_migrated_resources = 0;
        summary.num_of_unchanged_resources = 0;
        summary.num_of_failed_resources = 0;
        summary.num_of_skipped_resources = 0;
    }

    pub fn cutover(&self) -> CutoverStatus {
        self.status.cutover.clone().unwrap_or_default()
    }

    /// How many blockers there are, and the first.
    pub fn blockers(&self) -> Option<(u64, Finding)> {
        let plan = self.status.plan.as_ref()?;
        Some((
            plan.counts.blockers,
            plan.findings.iter().find(|finding| finding.severity == Gravity::Blocker)?.clone(),
        ))
    }

    /// How many objects failed, and the first.
    pub fn failed_objects(&self) -> Option<String> {
        let (failed, total) = (self.status.summary.num_of_failed_resources, self.total_resources());
        let ResourceEntry { kind, name, reason, .. } = self.resources[0].first().filter(|_| failed > 0)?;
        Some(format!("{failed} of {total} objects failed, first {kind} {name}: {reason}"))
    }

    /// The source's claims that were read in full, but at no one instant.
    pub fn torn_claims(&self) -> Vec<ObjectRef> {
        self.torn().map(|entry| Kind::CLAIM.at(&entry.namespace, &entry.persistent_volume_claim)).collect()
    }

    fn torn(&self) -> impl Iterator<Item = &VolumeEntry> {
        self.volumes.values().filter(|entry| entry.status == State::PartialSuccess)
    }

    pub fn debts(&self) -> &RuleDebts {
        &self.status.rules
    }

    pub fn mover_namespaces(&self) -> &[String] {
        &self.status.mover_namespaces
    }

    pub fn volumes_are_done(&self) -> bool {
        self.status.volume_migration_finish_timestamp.is_some()
    }

    pub fn bytes_sent(&self, claim: &ObjectRef) -> u64 {
        let key = (claim.namespace.clone().unwrap_or_default(), claim.name.clone());
        self.volumes.get(&key).map_or(0, |entry| entry.bytes_sent)
    }

    /// Rises as the run gets further.
    pub fn progress(&self) -> u64 {
        let summary = &self.status.summary;
        summary.num_of_migrated_resources.saturating_add(summary.total_bytes_migrated)
    }

    pub fn record(&mut self, fact: Fact, now: Timestamp) -> Option<Notice> {
        let status = &mut self.status;
        match fact {
            Fact::Waiting(reason) => (status.status, status.reason) = (State::Pending, brief(reason)),
            Fact::Entered(stage) => return self.enter(stage, now),
            Fact::Planned(count) => self.planned += count as u64,
            Fact::Resource(object, outcome) => return self.record_resource(object, outcome),
            Fact::Volume(entry) => return self.record_volume(entry),
            Fact::Class(claim, class) => {
                let entry = self.volumes.get_mut(&(claim.namespace.unwrap_or_default(), claim.name))?;
                entry.attributes_class = Some(ClassEntry { reason: brief(class.reason), ..class });
            }
            Fact::VolumesDone => {
                status.volumes.get_or_insert_default();
                status.volume_migration_finish_timestamp.get_or_insert(Time(now));
            }
            Fact::Recount => self.recount(),
            Fact::Learnt(insight) => forecast::record(status.plan.get_or_insert_default(), insight),
            Fact::Cutover(edit) => {
                let before = status.cutover.as_ref().map(|cutover| cutover.phase);
                let cutover = status.cutover.get_or_insert_default();
                edit(cutover);
                let phase = cutover.phase;
                return (before != Some(phase))
                    .then(|| Notice::new(State::InProgress, format!("Cutover: {phase:?}")));
            }
            Fact::ResourcesDone => status.resource_migration_finish_timestamp = Some(Time(now)),
            Fact::MoverNamespaces(namespaces) => status.mover_namespaces = namespaces,
            Fact::Owes(debts) => status.rules = debts,
            Fact::Reported(pages) => status.report_config_maps = pages,
            Fact::Ended(failure) => return Some(self.end(failure, now)),
        }
        None
    }

    fn enter(&mut self, stage: Stage, now: Timestamp) -> Option<Notice> {
        self.status.start_timestamp.get_or_insert(Time(now));
        (self.status.status, self.status.reason) = (State::InProgress, String::new());
        let is_new = stage != Stage::Initial && std::mem::replace(&mut self.status.stage, stage) != stage;
        is_new.then(|| Notice::new(State::InProgress, format!("Stage {stage} has begun")))
    }

    fn record_resource(&mut self, object: ObjectRef, outcome: Outcome) -> Option<Notice> {
        let summary = &mut self.status.summary;
        let mut transformed_by = String::new();
        let (count, status, rank, reason) = match outcome {
            Outcome::Migrated { unchanged, note, transformed_by: by } => {
                transformed_by = by;
                summary.num_of_unchanged_resources += u64::from(unchanged);
                let (rank, reason) =
                    note.map_or((2, MIGRATED.to_owned()), |note| (1, format!("{MIGRATED}; {note}")));
                (&mut summary.num_of_migrated_resources, State::Successful, rank, reason)
            }
            Outcome::Failed(cause) => (
                &mut summary.num_of_failed_resources,
                State::Failed,
                0,
                format!("Error applying resource: {cause}"),
            ),
            Outcome::Skipped(reason) => (&mut summary.num_of_skipped_resources, State::Skipped, 1, reason),
            Outcome::Purged => {
                (&mut summary.num_of_purged_resources, State::Purged, 1, "Gone from the source".to_owned())
            }
        };
        *count = count.saturating_add(1);
        let is_news = status == State::Failed && *count <= FAILURE_EVENTS;
        let notice = is_news.then(|| Notice::new(status, format!("{object}: {reason}")));
        let ObjectRef { kind, namespace, name } = object;
        let entry = ResourceEntry {
            name,
            namespace: namespace.unwrap_or_default(),
            group: if kind.group.is_empty() { "core".to_owned() } else { kind.group.to_string() },
            version: kind.version.to_string(),
            kind: kind.name.to_string(),
            status,
            reason: brief(reason),
            transformed_by,
        };
        if self.resources[rank].len() < KEPT_PER_RANK {
            self.resources[rank].push(entry.clone());
        }
        self.report.add(&Entry::Resource(entry));
        notice
    }

    fn record_volume(&mut self, mut entry: VolumeEntry) -> Option<Notice> {
        entry.reason = brief(entry.reason);
        let before = self.volumes.insert(key(&entry), entry.clone()).unwrap_or_default();
        let count = |state| self.volumes.values().filter(|entry| entry.status == state).count() as u64;
        let summary = &mut self.status.summary;
        summary.total_number_of_volumes = self.volumes.len() as u64 - count(State::Skipped);
        summary.num_of_migrated_volumes = count(State::Successful);
        summary.num_of_failed_volumes = count(State::Failed);
        summary.total_bytes_migrated =
            self.volumes.values().fold(0, |sum, one| one.bytes_sent.saturating_add(sum));
        self.status.volumes.get_or_insert_default();
        let has_ended = matches!(entry.status, State::Successful | State::PartialSuccess | State::Failed)
            && before.status != entry.status;
        let VolumeEntry { namespace, persistent_volume_claim: claim, status, reason, .. } = entry;
        has_ended.then(|| Notice::new(status, format!("Claim {namespace}/{claim}: {reason}")))
    }

    fn end(&mut self, failure: Option<String>, now: Timestamp) -> Notice {
        let unfinished =
            self.volumes.values().filter(|entry| matches!(entry.status, State::Pending | State::InProgress));
        for entry in unfinished.cloned().collect::<Vec<_>>() {
            let reason = "the run ended before this volume was done".to_owned();
            self.record_volume(VolumeEntry { status: State::Failed, reason, ..entry });
        }
        let summary = &self.status.summary;
        let torn = self.torn().next().map(|entry| entry.reason.clone());
        let shortcoming = torn
            .or_else(|| self.failed_objects())
            .or_else(|| self.volumes.values().find_map(unapplied_class));
        let (state, reason) = match (failure, shortcoming) {
            (Some(cause), _) => (State::Failed, brief(cause)),
            (None, Some(reason)) => (State::PartialSuccess, brief(reason)),
            (None, None) => (State::Successful, String::new()),
        };
        let (volumes, objects) = (summary.num_of_migrated_volumes, summary.num_of_migrated_resources);
        let (condition, message) = match state {
            State::Successful if self.status.volumes.is_none() => {
                ("Complete", "Nothing blocks it".to_owned())
            }
            State::Successful => ("Complete", format!("Migrated {volumes} volumes and {objects} objects")),
            _ => ("Failed", reason.clone()),
        };
        self.status.conditions = vec![Condition {
            r#type: condition.to_owned(),
            status: "True".to_owned(),
            reason: state.to_string(),
            message: message.clone(),
            last_transition_time: Some(Time(now)),
        }];
        (self.status.stage, self.status.status, self.status.reason) = (Stage::Final, state, reason);
        self.status.finish_timestamp = Some(Time(now));
        Notice::new(state, message)
    }

    /// Every entry, if the final status will not list them all.
    pub fn overflow(mut self) -> Option<Report> {
        self.end(None, Timestamp::now());
        let MigrationStatus { resources, volumes, .. } = self.status(Timestamp::now());
        let is_cut =
            resources.len() < self.report.entries || volumes.unwrap_or_default().len() < self.volumes.len();
        // A ledger that was read back from a status has only what that listed.
        let is_whole = self.report.entries >= resources.len();
        self.volumes.into_values().for_each(|volume| self.report.add(&Entry::Volume(volume)));
        (is_cut && is_whole).then_some(self.report)
    }

    fn total_resources(&self) -> u64 {
        let summary = &self.status.summary;
        let settled = summary.num_of_migrated_resources.saturating_add(summary.num_of_failed_resources);
        self.planned.saturating_sub(summary.num_of_skipped_resources).max(settled)
    }

    pub fn status(&self, now: Timestamp) -> MigrationStatus {
        let mut status = self.status.clone();
        let mut volumes: Vec<_> = self.volumes.values().collect();
        let rank = |entry: &VolumeEntry| (entry.status != State::Failed, entry.status != State::InProgress);
        // A run that is taken up again tells from this list which copies are torn, so those are not left out.
        volumes.sort_by_key(|entry| (rank(entry), entry.consistency != Some(Consistency::Live)));
        let mut listed = fitting(volumes, VOLUME_BYTES);
        listed.sort_by_cached_key(|entry| (rank(entry), key(entry)));
        status.volumes = status.volumes.and(Some(listed));
        // Listing successes as they come would make each save large.
        let ranks = if status.stage == Stage::Final { 3 } else { 1 };
        // What has to be undone is never cut short.
        let owed =
            serde_json::json!([status.mover_namespaces, status.cutover, status.rules]).to_string().len();
        status.resources =
            fitting(self.resources[..ranks].iter().flatten(), RESOURCE_BYTES.saturating_sub(owed));

        status.plan.iter_mut().for_each(forecast::cut);

        let volumes_done = &status.volume_migration_finish_timestamp;
        let or_now =
            |end: &Option<Time>| end.as_ref().or(status.finish_timestamp.as_ref()).map_or(now, |end| end.0);
        status.summary.total_number_of_resources = self.total_resources();
        status.summary.elapsed_time_for_volume_migration =
            elapsed(&status.start_timestamp, or_now(volumes_done));
        status.summary.elapsed_time_for_resource_migration =
            elapsed(volumes_done, or_now(&status.resource_migration_finish_timestamp));
        status
    }
}

/// A change that is under way will end by itself, though on some storage that takes hours.
fn unapplied_class(entry: &VolumeEntry) -> Option<String> {
    let VolumeEntry { namespace, persistent_volume_claim: claim, .. } = entry;
    let ClassEntry { name, status, reason } = entry.attributes_class.as_ref()?;
    matches!(status, ClassState::Pending | ClassState::Infeasible)
        .then(|| format!("claim {namespace}/{claim} has its data, but not class {name}: {reason}"))
}

impl Outcome {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Migrated { unchanged: true, .. } => "unchanged",
            Self::Migrated { .. } => "written",
            Self::Failed(_) => "failed",
            Self::Skipped(_) => "skipped",
            Self::Purged => "purged",
        }
    }
}

impl Notice {
    fn new(reason: State, message: String) -> Self {
        let is_bad = matches!(reason, State::Failed | State::PartialSuccess);
        Self { severity: if is_bad { Severity::Warning } else { Severity::Normal }, reason, message }
    }
}

fn key(entry: &VolumeEntry) -> (String, String) {
    (entry.namespace.clone(), entry.persistent_volume_claim.clone())
}

pub fn brief(mut reason: String) -> String {
    if reason.len() > LONGEST_REASON {
        reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
        reason.push('…');
    }
    reason
}

pub(super) fn fitting<'a, T: Serialize + Clone + 'a>(
    entries: impl IntoIterator<Item = &'a T>,
    room: usize,
) -> Vec<T> {
    let mut used = 0;
    let fits = |entry: &&T| {
        // The API server writes each of these as a six-byte escape.
        let json = serde_json::to_string(entry).unwrap_or_default();
        used += json.len() + 1 + 5 * json.matches(['<', '>', '&']).count();
        used <= room
    };
    entries.into_iter().take_while(fits).cloned().collect()
}

/// As Stork writes it: `1m37s`, or `NA` before the start.
fn elapsed(start: &Option<Time>, end: Timestamp) -> String {
    let Some(start) = start else { return "NA".to_owned() };
    match Duration::try_from(end.duration_since(start.0)).unwrap_or_default().as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{}m{}s", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Kind;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn volume(name: &str, status: State) -> Fact {
        Fact::Volume(VolumeEntry {
            persistent_volume_claim: name.into(),
            status,
            bytes_sent: 7,
            ..Default::default()
        })
    }

    fn status_after(facts: impl IntoIterator<Item = Fact>) -> MigrationStatus {
        let mut ledger = Ledger::default();
        facts.into_iter().for_each(|fact| drop(ledger.record(fact, NOW)));
        ledger.status(NOW)
    }

    #[test]
    fn a_live_copy_is_listed_however_many_others_there_are() {
        let copy = |index: usize| {
            let consistency = Some(if index == 999 { Consistency::Live } else { Consistency::Snapshot });
            let claim = format!("{index:0>100}");
            Fact::Volume(VolumeEntry { persistent_volume_claim: claim, consistency, ..Default::default() })
        };
        let listed = status_after((0..1000).map(copy)).volumes.unwrap();
        assert!(listed.len() < 1000 && listed.last().unwrap().consistency == Some(Consistency::Live));
    }

    #[test]
    fn a_huge_run_has_exact_counts_and_a_small_status_with_failures_first() {
        let resource = |index: usize| {
            let outcome = match index {
                ..49_000 => Outcome::Migrated { unchanged: false, note: None, transformed_by: String::new() },
                49_000..49_100 => Outcome::Skipped("asked".into()),
                _ => Outcome::Failed("é".repeat(5000)),
            };
            Fact::Resource(Kind::SECRET.at("shop", &index.to_string()), outcome)
        };
        let volumes = (0..1000).map(|index| volume(&format!("{index:0200}"), State::Successful));
        let namespaces = Fact::MoverNamespaces((0..1000).map(|index| format!("{index:063}")).collect());
        let facts = (0..50_000).map(resource).chain(volumes).chain([
            namespaces,
            Fact::Planned(50_000),
            Fact::Ended(None),
        ]);
        let status = status_after(facts);
        let summary = &status.summary;
        assert_eq!((summary.total_number_of_resources, summary.num_of_failed_resources), (49_900, 900));
        assert_eq!((summary.num_of_migrated_volumes, summary.total_bytes_migrated), (1000, 7000));
        assert_eq!((status.status, status.resources[0].status), (State::PartialSuccess, State::Failed));
        assert_eq!(status.conditions[0].r#type, "Failed");
        assert!(json!(status).to_string().len() < 256 << 10);
    }

    #[test]
    fn a_volume_that_was_never_done_is_a_failure() {
        let status = status_after([volume("a", State::Pending), Fact::Ended(Some("cut short".into()))]);
        assert_eq!((status.status, status.summary.num_of_failed_volumes), (State::Failed, 1));
    }

    #[test]
    fn a_resumed_run_counts_its_objects_afresh_and_keeps_its_debts() {
        let debts = RuleDebts { post_rule_due: vec!["shop".into()], ..Default::default() };
        let failed = Fact::Resource(Kind::SECRET.at("shop", "db"), Outcome::Failed("no".into()));
        let stored = Object::from(json!({"status": status_after([failed, Fact::Owes(debts.clone())])}));
        let status = Ledger::resumed(&stored).status(NOW);
        assert_eq!(
            (status.summary.num_of_failed_resources, status.resources.len(), status.rules),
            (0, 0, debts)
        );
    }
}
