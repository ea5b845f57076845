//! The status as it is stored: with lists that stay small, and a report for what they leave out.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::forecast;
use super::report::{Entry, Report};
use super::run_status::{RunStatus, key};
use super::size::fitting;
use crate::api::{Consistency, MigrationStatus, Stage, State, VolumeEntry};

/// With the findings and the rest of the status, the two lists stay under 256 KiB.
const VOLUME_BYTES: usize = 80 << 10;
const RESOURCE_BYTES: usize = 140 << 10;
const DIFFERENCE_BYTES: usize = 60 << 10;

impl RunStatus {
    /// Every entry, if the final status will not list them all.
    pub fn overflow(mut self) -> Option<Report> {
        self.end(None, Timestamp::now());
        let MigrationStatus { resources, volumes, audit, .. } = self.to_api(Timestamp::now());
        let listed = resources.len() + audit.unwrap_or_default().differences.len();
        let is_cut = listed < self.report.entries || volumes.unwrap_or_default().len() < self.volumes.len();
        // A status that was read back from a Migration has only the entries that it listed.
        let is_whole = self.report.entries >= listed;
        self.volumes.into_values().for_each(|volume| self.report.add(&Entry::Volume(volume)));
        (is_cut && is_whole).then_some(self.report)
    }

    pub fn to_api(&self, now: Timestamp) -> MigrationStatus {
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
        status
            .audit
            .iter_mut()
            .for_each(|audit| audit.differences = fitting(&audit.differences, DIFFERENCE_BYTES));
        // What has to be undone is never cut short.
        let MigrationStatus { mover_namespaces, cutover, rules, audit, rehearsal, overwrite_needed, .. } =
            &status;
        let owed = serde_json::json!([mover_namespaces, cutover, rules, audit, rehearsal, overwrite_needed])
            .to_string()
            .len();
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
    use crate::api::{Kind, NetworkPath, Object, RuleCleanup};
    use crate::migration::status::{Outcome, RunEvent, VolumeEvent};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn volume(name: &str, end: VolumeEvent) -> [RunEvent; 3] {
        let progress =
            VolumeEvent::Progress { total: 7, done: 7, newly_sent: 7, rate: None, path: NetworkPath::Direct };
        [VolumeEvent::Queued("pv".into()), progress, end]
            .map(|event| RunEvent::Volume(Kind::CLAIM.at("shop", name), event))
    }

    fn copied(consistency: Consistency) -> VolumeEvent {
        VolumeEvent::Ended { state: State::Successful, consistency, reason: String::new(), notes: Vec::new() }
    }

    fn status_after(events: impl IntoIterator<Item = RunEvent>) -> MigrationStatus {
        let mut run = RunStatus::default();
        events.into_iter().for_each(|event| drop(run.record(event, NOW)));
        run.to_api(NOW)
    }

    #[test]
    fn a_live_copy_is_listed_however_many_others_there_are() {
        let copy = |index: usize| {
            volume(
                &format!("{index:0>100}"),
                copied(if index == 999 { Consistency::Live } else { Consistency::Snapshot }),
            )
        };
        let listed = status_after((0..1000).flat_map(copy)).volumes.unwrap();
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
            RunEvent::Object(Kind::SECRET.at("shop", &index.to_string()), outcome)
        };
        let volumes =
            (0..1000).flat_map(|index| volume(&format!("{index:0200}"), copied(Consistency::Quiet)));
        let namespaces = RunEvent::MoverNamespaces((0..1000).map(|index| format!("{index:063}")).collect());
        let events = (0..50_000).map(resource).chain(volumes).chain([
            namespaces,
            RunEvent::Planned(50_000),
            RunEvent::Ended(None),
        ]);
        let status = status_after(events);
        let summary = &status.summary;
        assert_eq!((summary.total_number_of_resources, summary.num_of_failed_resources), (49_900, 900));
        assert_eq!((summary.num_of_migrated_volumes, summary.total_bytes_migrated), (1000, 7000));
        assert_eq!((status.status, status.resources[0].status), (State::PartialSuccess, State::Failed));
        assert_eq!(status.conditions[0].r#type, "Failed");
        assert!(json!(status).to_string().len() < 256 << 10);
    }

    #[test]
    fn a_volume_that_was_never_done_is_a_failure() {
        let status = status_after(
            volume("a", VolumeEvent::Delayed("slow".into()))
                .into_iter()
                .chain([RunEvent::Ended(Some("cut short".into()))]),
        );
        assert_eq!((status.status, status.summary.num_of_failed_volumes), (State::Failed, 1));
    }

    #[test]
    fn a_resumed_run_counts_its_objects_afresh_and_keeps_its_debts() {
        let cleanup = RuleCleanup { post_rule_due: vec!["shop".into()], ..Default::default() };
        let failed = RunEvent::Object(Kind::SECRET.at("shop", "db"), Outcome::Failed("no".into()));
        let stored =
            Object::from(json!({"status": status_after([failed, RunEvent::RuleCleanup(cleanup.clone())])}));
        let status = RunStatus::resumed(&stored).to_api(NOW);
        assert_eq!(
            (status.summary.num_of_failed_resources, status.resources.len(), status.rules),
            (0, 0, cleanup)
        );
    }
}
