//! What a plan writes on one of its Migrations, and what it reads from it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::programme::{Member, scope_digest};
use crate::api::{
    Check, CutoverPhase, FindingSeverity, GroupState, GroupStatus, Kind, MigrationSpec, MigrationStatus,
    Object, STOP_BY, Stage, State, VolumeEntry, WAIT_FOR_GO, is_final, keys, names,
};
use crate::handover::Decision;

/// What an earlier wave may bring to the destination: an operator, its webhooks, or something that is referred to.
const MENDED_BY_OTHERS: [Check; 4] = [Check::Admission, Check::Api, Check::Operator, Check::Reference];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub name: String,
    pub ticket: Ticket,
    pub scope_digest: String,
    pub pair: String,
    pub progress: Progress,
    /// `None` for one that stops nothing.
    pub gate: Option<Gate>,
    /// The plan has called it off, or has been told to make up for it.
    pub is_dropped: bool,
    /// It has stopped its source, or begun to, and has had to go back.
    pub has_turned_back: bool,
    pub copy_left: Duration,
    pub expected_downtime: Duration,
    pub downtime: Option<f64>,
    /// When it was told to go, or made, if it has no gate.
    pub began: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub reason: String,
}

/// Why a Migration was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ticket {
    pub plan_uid: String,
    pub group: String,
    pub retries: u32,
    pub spec_digest: String,
    /// An earlier wave had yet to end.
    pub is_early: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Copying,
    Warm,
    /// It has passed its gate, and shutting that no longer keeps the source running.
    Committed,
    Done,
    /// Before its wave, by something that the waves before it may mend.
    Blocked,
    Failed,
    /// It failed with the source stopped for good.
    Stranded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    Shut,
    Open { until: Option<Timestamp> },
}

impl Run {
    /// `None` if no plan made it.
    pub fn of(migration: &Object) -> Option<Self> {
        let ticket: Ticket = serde_json::from_str(migration.annotation(keys::PLAN_TICKET)?).ok()?;
        let spec: MigrationSpec = migration.parse("spec").unwrap_or_default();
        let status: MigrationStatus = migration.parse("status").unwrap_or_default();
        let (cutover, options) = (status.cutover.clone().unwrap_or_default(), &spec.cutover_options);
        let gate = spec.stops_the_source().then(|| match options.wait_for_go {
            true => Gate::Shut,
            false => Gate::Open { until: options.stop_by() },
        });
        let told = migration.annotation(keys::PLAN_GO).and_then(|time| time.parse().ok());
        let copy_left = status.volumes.iter().flatten().filter_map(VolumeEntry::time_left).max();
        let progress = progress(migration, &status, ticket.is_early);
        let has_news =
            progress != Progress::Warm && matches!(status.status, State::Pending) || is_final(migration);
        let expected = cutover.expected_downtime_seconds.unwrap_or_default().ceil();
        Some(Self {
            name: migration.name().to_owned(),
            scope_digest: scope_digest(&spec),
            progress,
            gate,
            is_dropped: migration.annotation(keys::PLAN_DROPPED).is_some(),
            has_turned_back: spec.cutover
                && matches!(Decision::of(migration), Decision::Returning | Decision::Returned),
            // Roughly, so that the plan's status is not written for each report of progress.
            copy_left: Duration::from_secs(copy_left.unwrap_or_default().as_secs() / 10 * 10),
            expected_downtime: Duration::from_secs(expected as u64),
            downtime: cutover.downtime_seconds.or(cutover.brief_stop_seconds),
            began: told.or(gate.is_none().then(|| migration.created())),
            ended: status.finish_timestamp.map(|time| time.0),
            reason: if has_news { status.reason } else { String::new() },
            pair: spec.cluster_pair,
            ticket,
        })
    }

    /// What stands for a Migration that has been deleted since this was written.
    pub fn remembered(entry: &GroupStatus, plan_uid: &str) -> Self {
        let (progress, reason) = match entry.state {
            GroupState::Done => (Progress::Done, ""),
            GroupState::Down | GroupState::Stranded => (
                Progress::Stranded,
                "its Migration was deleted while it was down, so see which side is running",
            ),
            _ => (Progress::Failed, "its Migration was deleted"),
        };
        let (group, retries) = (entry.name.clone(), entry.retries);
        Self {
            name: entry.migration.clone(),
            ticket: Ticket { plan_uid: plan_uid.to_owned(), group, retries, ..Ticket::default() },
            scope_digest: entry.scope.clone(),
            progress,
            is_dropped: matches!(entry.state, GroupState::Pending | GroupState::Skipped),
            downtime: entry.downtime_seconds,
            reason: reason.to_owned(),
            ..Self::default()
        }
    }

    /// Whether what it did still stands, so that another run must not follow it.
    pub fn has_moved(&self) -> bool {
        matches!(self.progress, Progress::Done | Progress::Stranded)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.progress, Progress::Copying | Progress::Warm | Progress::Committed)
    }

    /// Whether its source is stopped, or may be at any moment.
    pub fn is_down(&self) -> bool {
        self.progress == Progress::Committed || self.is_open() && matches!(self.gate, Some(Gate::Open { .. }))
    }

    pub fn state(&self) -> GroupState {
        match self.progress {
            Progress::Done => GroupState::Done,
            Progress::Stranded => GroupState::Stranded,
            _ if self.is_down() => GroupState::Down,
            _ if self.is_dropped => GroupState::Pending,
            Progress::Blocked => GroupState::Pending,
            Progress::Failed => GroupState::Failed,
            Progress::Warm => GroupState::Warm,
            Progress::Copying | Progress::Committed => GroupState::Copying,
        }
    }
}

fn progress(migration: &Object, status: &MigrationStatus, is_early: bool) -> Progress {
    let findings = status.plan.iter().flat_map(|plan| &plan.findings);
    let blockers: Vec<_> = findings.filter(|finding| finding.severity == FindingSeverity::Blocker).collect();
    let is_too_early = is_early
        && !blockers.is_empty()
        && blockers.iter().all(|blocker| MENDED_BY_OTHERS.contains(&blocker.check));
    let is_warm = status.cutover.as_ref().is_some_and(|cutover| cutover.phase == CutoverPhase::WaitingForGo);
    match (status.stage == Stage::Final, Decision::of(migration)) {
        (true, _) if migration.annotation(keys::PLAN_DROPPED).is_some() => Progress::Failed,
        (true, _) if status.status == State::Successful => Progress::Done,
        (true, Decision::Switched) => Progress::Stranded,
        (true, Decision::Open) if is_too_early => Progress::Blocked,
        (true, _) => Progress::Failed,
        _ if is_committed(migration) => Progress::Committed,
        _ if is_warm => Progress::Warm,
        _ => Progress::Copying,
    }
}

/// Whether its source may be stopped, whatever its gate says.
pub fn is_committed(migration: &Object) -> bool {
    !matches!(Decision::of(migration), Decision::Open | Decision::Returned)
}

/// Its name follows from its ticket, so that it cannot be made twice.
pub fn manifest(plan: &Object, member: &Member, ticket: &Ticket) -> Object {
    let digest = names::digest(&[&ticket.plan_uid, &ticket.group, &ticket.retries.to_string()]);
    let name = format!("{}-{}", names::prefixed(plan.name(), &member.name, 39), &digest[..8]);
    let reference = Kind::MIGRATION.at(plan.namespace().unwrap_or_default(), &name);
    let mut migration = member.migration(plan, &reference);
    migration.set_label(keys::PLAN, &plan_label(plan.name()));
    migration.annotate(keys::PLAN_TICKET, &json!(ticket).to_string());
    migration.set(WAIT_FOR_GO, member.spec.stops_the_source().then_some(true));
    migration
}

pub fn plan_label(name: &str) -> String {
    names::shortened(name, 63)
}

pub fn set_gate(migration: &mut Object, gate: Gate, now: Timestamp) {
    let was_shut = migration.at(WAIT_FOR_GO) == true;
    migration.set(WAIT_FOR_GO, gate == Gate::Shut);
    if let Gate::Open { until } = gate {
        migration.set(STOP_BY, until.map(|time| time.to_string()));
        if was_shut {
            migration.annotate(keys::PLAN_GO, &format!("{now:.0}"));
        }
    }
}

/// Changes nothing if it is too late for that.
pub fn call_off(migration: &mut Object, why: &str) {
    if !is_final(migration) && !is_committed(migration) {
        migration.annotate(keys::CANCEL, why);
        migration.annotate(keys::PLAN_DROPPED, "true");
        if migration.at(WAIT_FOR_GO) == false {
            migration.set(WAIT_FOR_GO, true);
        }
    }
}
