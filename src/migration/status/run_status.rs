//! Turns what has happened in a run into its status, with exact counts.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::events::{AuditEvent, CutoverEvent, Outcome, RunEvent, VolumeEvent};
use super::report::{Entry, Report};
use super::size::{KEPT_PER_RANK, brief, fitting};
use super::{cutover, forecast, rehearsal, volume};
use crate::api::{
    ClassEntry, ClassState, Condition, CutoverStatus, FindingSeverity, Kind, MigrationStatus, Object,
    ObjectRef, ReclassStatus, ResourceEntry, RuleCleanup, Stage, State, VolumeEntry,
};
use crate::cluster::Severity;

const OVERWRITE_BYTES: usize = 16 << 10;
/// Past this many, failures are only in the status.
const FAILURE_EVENTS: u64 = 20;
const MIGRATED: &str = "Resource migrated successfully";

/// Worth an event.
pub struct Notice {
    pub severity: Severity,
    pub reason: State,
    pub message: String,
}

#[derive(Clone, Default)]
pub struct RunStatus {
    /// Everything but the two lists.
    pub(super) status: MigrationStatus,
    planned: u64,
    /// Failures, then whatever else has something to say, then plain successes.
    pub(super) resources: [Vec<ResourceEntry>; 3],
    /// Every entry, including those that do not fit in the status.
    pub(super) report: Report,
    /// By namespace and claim.
    pub(super) volumes: BTreeMap<(String, String), VolumeEntry>,
    /// Hashes of the objects that this run has written, though a later round may find them unchanged.
    written: HashSet<u64>,
}

impl RunStatus {
    /// What a stored status can be trusted to say about a run that stopped.
    pub fn stored(migration: &Object) -> Self {
        let mut status: MigrationStatus = migration.parse("status").unwrap_or_default();
        let volumes =
            status.volumes.iter_mut().flat_map(std::mem::take).map(|entry| (key(&entry), entry)).collect();
        let resources = [std::mem::take(&mut status.resources), Vec::new(), Vec::new()];
        let planned = status.summary.total_number_of_resources;
        Self { planned, status, resources, volumes, ..Self::default() }
    }

    /// For a run that is taken up again. Its objects will all be checked and counted afresh.
    pub fn resumed(migration: &Object) -> Self {
        let mut run = Self::stored(migration);
        run.recount();
        (run.status.plan, run.status.audit) = (None, None);
        run.status.conditions.clear();
        run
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

    pub fn reclass(&self) -> Option<ReclassStatus> {
        self.status.reclass.clone()
    }

    pub(super) fn total_resources(&self) -> u64 {
        let summary = &self.status.summary;
        let settled = summary.num_of_migrated_resources.saturating_add(summary.num_of_failed_resources);
        self.planned.saturating_sub(summary.num_of_skipped_resources).max(settled)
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

    /// That an audit has found.
    pub fn differences(&self) -> u64 {
        let objects = self.status.audit.iter().flat_map(|audit| &audit.objects);
        objects
            .chain(self.volumes.values().flat_map(|entry| &entry.evidence))
            .map(|one| one.differences)
            .sum()
    }

    pub fn volume_mentions(&self, claim: &ObjectRef, words: &str) -> bool {
        self.volumes
            .get(&(claim.namespace().to_owned(), claim.name.clone()))
            .is_some_and(|entry| entry.reason.contains(words))
    }

    /// Whether the reason of any object or volume that failed does.
    pub fn mentions(&self, words: &str) -> bool {
        let findings = self
            .status
            .plan
            .iter()
            .flat_map(|plan| &plan.findings)
            .filter(|one| one.severity == FindingSeverity::Blocker);
        let entries = self.resources[0]
            .iter()
            .map(|one| &one.reason)
            .chain(self.volumes.values().map(|one| &one.reason));
        entries.chain(findings.map(|one| &one.remedy)).any(|reason| reason.contains(words))
    }

    pub fn rule_cleanup(&self) -> &RuleCleanup {
        &self.status.rules
    }

    pub fn mover_namespaces(&self) -> &[String] {
        &self.status.mover_namespaces
    }

    pub fn rehearsal_namespaces(&self) -> &[String] {
        self.status.rehearsal.as_ref().map_or(&[], |rehearsal| &rehearsal.namespaces)
    }

    pub fn volumes_are_done(&self) -> bool {
        self.status.volume_migration_finish_timestamp.is_some()
    }

    /// Rises as the run gets further.
    pub fn progress(&self) -> u64 {
        let summary = &self.status.summary;
        summary.num_of_migrated_resources.saturating_add(summary.total_bytes_migrated)
    }

    pub fn record(&mut self, event: RunEvent, now: Timestamp) -> Option<Notice> {
        let status = &mut self.status;
        match event {
            RunEvent::Waiting(reason) => (status.status, status.reason) = (State::Pending, brief(reason)),
            RunEvent::Delayed(cause) => status.reason = brief(cause.unwrap_or_default()),
            RunEvent::Connected(destination) => status.destination = destination,
            RunEvent::Written(object) => drop(self.written.insert(hash(&object))),
            RunEvent::Audit(event) => self.record_audit(event),
            RunEvent::Rehearsal(event) => rehearsal::record(status.rehearsal.get_or_insert_default(), event),
            RunEvent::OverwriteNeeded(entries) => {
                status.overwrite_needed = fitting(&entries, OVERWRITE_BYTES)
            }
            RunEvent::Entered(stage) => return self.enter(stage, now),
            RunEvent::Planned(count) => self.planned += count as u64,
            RunEvent::Object(object, outcome) => return self.record_resource(object, outcome),
            RunEvent::Volume(claim, event) => return self.record_volume(claim, event),
            RunEvent::VolumesDone => {
                status.volumes.get_or_insert_default();
                status.volume_migration_finish_timestamp.get_or_insert(Time(now));
            }
            RunEvent::Recount => self.recount(),
            RunEvent::Preflight(event) => forecast::record(status.plan.get_or_insert_default(), event),
            RunEvent::Cutover(event) => return self.record_cutover(event, now),
            RunEvent::Reclass(reclass) => status.reclass = Some(reclass),
            RunEvent::ResourcesDone => status.resource_migration_finish_timestamp = Some(Time(now)),
            RunEvent::MoverNamespaces(namespaces) => status.mover_namespaces = namespaces,
            RunEvent::MoverNamespace(one) if status.mover_namespaces.contains(&one) => {}
            RunEvent::MoverNamespace(one) => status.mover_namespaces.push(one),
            RunEvent::RuleCleanup(cleanup) => status.rules = cleanup,
            RunEvent::Reported(pages) => status.report_config_maps = pages,
            RunEvent::Ended(failure) => return Some(self.end(failure, now)),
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
                summary.num_of_unchanged_resources +=
                    u64::from(unchanged && !self.written.contains(&hash(&object)));
                // Only a cutover goes over its objects twice.
                self.written.extend((!unchanged && self.status.cutover.is_some()).then(|| hash(&object)));
                let (rank, reason) =
                    note.map_or((2, MIGRATED.to_owned()), |note| (1, format!("{MIGRATED}; {note}")));
                (&mut summary.num_of_migrated_resources, State::Successful, rank, reason)
            }
            Outcome::Failed(cause) => {
                let reason = format!("Error applying resource: {cause}");
                (&mut summary.num_of_failed_resources, State::Failed, 0, reason)
            }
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

    fn record_audit(&mut self, event: AuditEvent) {
        let audit = self.status.audit.get_or_insert_default();
        match event {
            AuditEvent::Begun => {}
            AuditEvent::Objects(evidence) => audit.objects = Some(evidence),
            AuditEvent::Differences(all) => {
                for difference in all {
                    audit
                        .differences
                        .extend((audit.differences.len() < KEPT_PER_RANK).then(|| difference.clone()));
                    self.report.add(&Entry::Difference(difference));
                }
            }
        }
    }

    fn record_cutover(&mut self, event: CutoverEvent, now: Timestamp) -> Option<Notice> {
        let before = self.status.cutover.as_ref().map(|cutover| cutover.phase);
        let cutover = self.status.cutover.get_or_insert_default();
        cutover::record(cutover, event, now);
        let phase = cutover.phase;
        (before != Some(phase)).then(|| Notice::new(State::InProgress, format!("Cutover: {phase:?}")))
    }

    fn record_volume(&mut self, claim: ObjectRef, event: VolumeEvent) -> Option<Notice> {
        let (namespace, name) = (claim.namespace.unwrap_or_default(), claim.name);
        let known = self.volumes.get(&(namespace.clone(), name.clone())).cloned();
        let mut entry = known.or(matches!(event, VolumeEvent::Queued(_)).then(VolumeEntry::default))?;
        volume::record(&mut entry, event);
        (entry.namespace, entry.persistent_volume_claim) = (namespace, name);
        self.store_volume(entry)
    }

    fn store_volume(&mut self, mut entry: VolumeEntry) -> Option<Notice> {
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

    pub(super) fn end(&mut self, failure: Option<String>, now: Timestamp) -> Notice {
        let unfinished =
            self.volumes.values().filter(|entry| matches!(entry.status, State::Pending | State::InProgress));
        for entry in unfinished.cloned().collect::<Vec<_>>() {
            let reason = "the run ended before this volume was done".to_owned();
            self.store_volume(VolumeEntry { status: State::Failed, reason, ..entry });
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
            State::Successful if self.status.audit.is_some() => {
                ("Complete", "The audit found no difference".to_owned())
            }
            State::Successful if self.status.rehearsal.is_some() => {
                ("Complete", "The rehearsal passed".to_owned())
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
}

/// A change that is under way will end by itself, though on some storage that takes hours.
fn unapplied_class(entry: &VolumeEntry) -> Option<String> {
    let VolumeEntry { namespace, persistent_volume_claim: claim, .. } = entry;
    let ClassEntry { name, status, reason } = entry.attributes_class.as_ref()?;
    matches!(status, ClassState::Pending | ClassState::Infeasible)
        .then(|| format!("claim {namespace}/{claim} has its data, but not class {name}: {reason}"))
}

impl Notice {
    fn new(reason: State, message: String) -> Self {
        let is_bad = matches!(reason, State::Failed | State::PartialSuccess);
        Self { severity: if is_bad { Severity::Warning } else { Severity::Normal }, reason, message }
    }
}

fn hash(object: &ObjectRef) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(object)
}

pub(super) fn key(entry: &VolumeEntry) -> (String, String) {
    (entry.namespace.clone(), entry.persistent_volume_claim.clone())
}
