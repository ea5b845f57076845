//! Gathers what the checks learn into `status.plan`: exact counts, and lists that stay small.

use super::events::PreflightEvent;
use super::size::{KEPT_PER_RANK, brief, fitting};
use crate::api::{Action, Counts, Finding, FindingSeverity, Forecast, PlannedChange};

/// A dry run has no entries for volumes and objects, and so has their room.
const DRY_RUN_BYTES: (usize, usize) = (80 << 10, 100 << 10);
const REAL_RUN_BYTES: (usize, usize) = (12 << 10, 0);
const LEFT_BEHIND_BYTES: usize = 12 << 10;
const FOR_A_PLAN_BYTES: usize = 20 << 10;
const BRIDGES_BYTES: usize = 8 << 10;

pub fn record(forecast: &mut Forecast, event: PreflightEvent) {
    let Counts { blockers, warnings, unchecked, purge, update, leave, create, skip, keep } =
        &mut forecast.counts;
    let has_room = |count: &mut u64| {
        *count = count.saturating_add(1);
        *count <= KEPT_PER_RANK as u64
    };
    match event {
        PreflightEvent::Finding(finding) => {
            let count = match finding.severity {
                FindingSeverity::Blocker => blockers,
                FindingSeverity::Warning => warnings,
                FindingSeverity::Unchecked => unchecked,
            };
            let finding = Finding { cause: brief(finding.cause), remedy: brief(finding.remedy), ..finding };
            forecast.findings.extend(has_room(count).then_some(finding));
        }
        PreflightEvent::Change(change) => {
            let count = match change.action {
                Action::Purge => purge,
                Action::Update => update,
                Action::Leave => leave,
                Action::Create => create,
                Action::Skip => skip,
                Action::Keep => keep,
            };
            forecast
                .changes
                .extend(has_room(count).then_some(PlannedChange { reason: brief(change.reason), ..change }));
        }
        PreflightEvent::LeftBehind(mut all) => {
            let room = LEFT_BEHIND_BYTES / 2 / all.len().max(1);
            all.iter_mut().for_each(|some| some.names = fitting(&some.names, room));
            forecast.left_behind = fitting(&all, LEFT_BEHIND_BYTES);
        }
        PreflightEvent::Bridges(all) => forecast.bridges = fitting(&all, BRIDGES_BYTES),
        PreflightEvent::Draw(draw) => forecast.draws.push(draw),
        PreflightEvent::Operated(groups) => forecast.operated = groups,
        PreflightEvent::Awaited(awaited) => forecast.awaited.push(awaited),
        PreflightEvent::Estimate(estimate) => forecast.estimate = Some(estimate),
    }
}

pub fn cut(forecast: &mut Forecast) {
    let Forecast { findings, changes, draws, awaited, .. } = forecast;
    (*draws, *awaited) = (fitting(&*draws, FOR_A_PLAN_BYTES), fitting(&*awaited, FOR_A_PLAN_BYTES));
    findings.sort_by(|one, other| (one.severity, &one.object).cmp(&(other.severity, &other.object)));
    changes.sort_by(|one, other| (one.action, &one.object).cmp(&(other.action, &other.object)));
    let (for_findings, for_changes) = if changes.is_empty() { REAL_RUN_BYTES } else { DRY_RUN_BYTES };
    (*findings, *changes) = (fitting(&*findings, for_findings), fitting(&*changes, for_changes));
}
