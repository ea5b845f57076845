//! A schedule's status, from its runs, and which runs to forget.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::api::is_final;
use crate::api::{Consistency, Kind, MigrationStatus, Object, ScheduleStatus, ScheduledRun, State, keys};
use crate::cluster::Query;

/// The runs of a schedule, those of its failovers included.
pub fn runs_of(schedule: &Object) -> Query {
    let selector = format!("{}={}", keys::SCHEDULE, schedule.uid());
    Query::within(&Kind::MIGRATION, schedule.namespace().unwrap_or_default()).labelled(selector)
}

/// A run that has ended may still be removing its movers.
pub fn is_over(run: &Object) -> bool {
    is_final(run) && !run.has_finalizer(keys::FINALIZER)
}

/// An entry outlives a run that is deleted, so that deleting one does not bring the next forward.
pub fn record(status: &mut ScheduleStatus, runs: &[Object]) {
    let is_open = |entry: &&mut ScheduledRun| entry.finish_timestamp.is_none();
    status.items.values_mut().flatten().filter(is_open).for_each(|entry| entry.status = State::Failed);
    for run in runs {
        let Some(part) = run.annotation(keys::SCHEDULE_TYPE) else { continue };
        let ran: MigrationStatus = run.parse("status").unwrap_or_default();
        let entries = status.items.entry(part.to_owned()).or_default();
        entries.retain(|entry| entry.name != run.name());
        entries.push(ScheduledRun {
            name: run.name().to_owned(),
            creation_timestamp: Some(Time(run.created())),
            finish_timestamp: ran.finish_timestamp,
            status: if is_final(run) { ran.status } else { State::InProgress },
        });
        entries.sort_by_key(started);
        if ran.status == State::Successful && ran.start_timestamp >= status.last_whole_state {
            status.consistency = ran.volumes.iter().flatten().filter_map(|volume| volume.consistency).min();
            status.last_whole_state = ran.start_timestamp;
        }
    }
    // A stored run may call a live copy a success.
    if status.consistency == Some(Consistency::Live) {
        (status.consistency, status.last_whole_state) = (None, None);
    }
}

pub fn last_start(status: &ScheduleStatus, part: &str) -> Option<Timestamp> {
    status.items.get(part)?.iter().filter_map(started).max()
}

/// Takes out, and names, each run before the last success, and the oldest failures beyond `retain`.
pub fn forget(entries: &mut Vec<ScheduledRun>, retain: usize) -> Vec<String> {
    let last = |state| entries.iter().rposition(|entry| entry.status == state);
    let (success, partial, recent) =
        (last(State::Successful), last(State::PartialSuccess), entries.len().saturating_sub(retain));
    let is_kept = |(index, entry): &(usize, ScheduledRun)| {
        Some(*index) == success
            || entry.status == State::InProgress
            || (Some(*index) >= success.max(partial) && *index >= recent)
    };
    let (kept, forgotten): (Vec<_>, Vec<_>) =
        std::mem::take(entries).into_iter().enumerate().partition(is_kept);
    entries.extend(kept.into_iter().map(|(_, entry)| entry));
    forgotten.into_iter().map(|(_, entry)| entry.name).collect()
}

fn started(entry: &ScheduledRun) -> Option<Timestamp> {
    entry.creation_timestamp.as_ref().map(|time| time.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_bounded_and_keeps_the_last_success() {
        // A letter for each run: successful, partial, failed or in progress.
        for (runs, kept) in
            [("sfsf", "23"), ("sffffff", "0456"), ("ffff", "123"), ("sfpfi", "0234"), ("pss", "2")]
        {
            let entry = |(index, letter): (usize, char)| {
                let status = [State::Successful, State::PartialSuccess, State::Failed, State::InProgress]
                    ["spfi".find(letter).unwrap()];
                ScheduledRun { name: index.to_string(), status, ..Default::default() }
            };
            let mut entries: Vec<_> = runs.chars().enumerate().map(entry).collect();
            assert_eq!(forget(&mut entries, 3).len(), runs.len() - kept.len());
            assert_eq!(entries.iter().map(|entry| &*entry.name).collect::<String>(), kept);
        }
    }
}
