//! The account of one run.

use serde_json::json;

use super::advice::advice;
use super::causes::{Cause, by_cause};
use super::events::show_events;
use crate::api::{
    CutoverPhase, FindingSeverity, MigrationStatus, ResourceEntry, Stage, State, VolumeEntry, age, keys,
};
use crate::cli::output::{Format, plain, remark, say};
use crate::cli::run::Run;
use crate::cli::{ending, findings, progress};
use crate::migration::has_switched;

/// In a table: of causes, of the objects under each, and of volumes that have not failed.
const CAUSES_SHOWN: usize = 20;
const OBJECTS_SHOWN: usize = 5;
const VOLUMES_SHOWN: usize = 20;

struct Account {
    run: Run,
    status: MigrationStatus,
    format: Format,
}

pub async fn describe(mut run: Run, format: Format) -> anyhow::Result<()> {
    let mut status: MigrationStatus = run.migration.parse("status")?;
    match run.whole(status.clone()).await {
        Ok(whole) => status = whole,
        Err(failure) => remark!("warning: only the status can be shown: {}", plain(&failure.to_string())),
    }
    run.migration.set("/status", json!(status));
    run.migration.remove("/metadata/managedFields");
    match format.render(&run.migration)? {
        Some(document) => say(document),
        None => Account { run, status, format }.show().await,
    }
    Ok(())
}

impl Account {
    async fn show(&self) {
        let Self { run, status, .. } = self;
        self.show_heading();
        if let Some(forecast) = &status.plan {
            let mut found = forecast.findings.clone();
            found.retain(|finding| finding.severity != FindingSeverity::Unchecked);
            if run.migration.at("/spec/dryRun") == true {
                say("");
                findings::show(forecast, self.format);
            } else if !found.is_empty() || self.format == Format::Wide {
                say("");
                findings::show_findings(&found);
                if self.format == Format::Wide {
                    findings::show_left_behind(&forecast.left_behind, self.format);
                }
            }
        }
        self.show_volumes();
        status.audit.iter().for_each(|audit| findings::show_differences(&audit.differences));
        let summary = &status.summary;
        self.show_objects("Failed", summary.num_of_failed_resources, |entry| entry.status == State::Failed);
        self.show_objects("Skipped", summary.num_of_skipped_resources, |entry| {
            entry.status == State::Skipped
        });
        self.show_objects("Purged", summary.num_of_purged_resources, |entry| entry.status == State::Purged);
        let has_note = |entry: &ResourceEntry| entry.reason.contains(';');
        self.show_objects("Migrated", 0, |entry| {
            entry.status == State::Successful && (has_note(entry) || self.format == Format::Wide)
        });
        // The others only repeat the status.
        show_events(&run.cluster, &run.migration, |event| {
            event.text("/type") == "Warning" && !["Failed", "PartialSuccess"].contains(&event.text("/reason"))
        })
        .await;
        match status.stage {
            Stage::Final => ending::show(run, status),
            _ => say(format_args!("\nNext: {}", self.next_step().await)),
        }
    }

    fn show_heading(&self) {
        let (migration, status) = (&self.run.migration, &self.status);
        let namespaces: Vec<_> =
            migration.items("/spec/namespaces").iter().filter_map(|name| name.as_str()).collect();
        let local = migration.annotation(keys::DESTINATION_SERVER).filter(|_| self.run.store.is_local());
        let destination =
            local.map_or(format!("pair {}", migration.text("/spec/clusterPair")), str::to_owned);
        let destination = if migration.at("/spec/reclass").is_null() { &destination } else { "new volumes" };
        let created = migration.text("/metadata/creationTimestamp");
        say(plain(&format!("{}: {} to {destination}", self.run.reference(), namespaces.join(", "))));
        say(plain(&match (status.stage, &status.cutover) {
            (Stage::Final, _) => format!(
                "Created {created}, and took {}",
                age::roughly_between(created, migration.text("/status/finishTimestamp"))
            ),
            (_, Some(cutover)) => {
                format!("Created {created}, and now in the cutover's phase {:?}", cutover.phase)
            }
            (Stage::Initial, None) => format!("Created {created}"),
            (stage, None) => format!("Created {created}, and now in stage {stage}"),
        }));
        if status.status != State::Initial {
            progress::tally(status);
        }
        // A partial success gives its first failure, which is listed below.
        if !status.reason.is_empty()
            && (status.status != State::PartialSuccess || status.summary.num_of_failed_resources == 0)
        {
            say(format_args!("Why: {}", plain(&status.reason)));
            show_advice("", &status.reason);
        }
    }

    fn show_volumes(&self) {
        let volumes = self.status.volumes.iter().flatten();
        let (failed, others): (Vec<&VolumeEntry>, Vec<_>) =
            volumes.partition(|volume| volume.status == State::Failed);
        if failed.len() + others.len() > 0 {
            say("\nVolumes:");
        }
        for volume in failed.iter().chain(others.iter().take(self.at_most(VOLUMES_SHOWN))) {
            let left =
                volume.time_left().map(|left| format!(", {} left", age::roughly(left))).unwrap_or_default();
            say(format_args!("  {}{left}", plain(&progress::describe_volume(volume))));
            if volume.status == State::Failed {
                show_advice("    ", &volume.reason);
            }
        }
        show_remainder("  ", others.len().saturating_sub(self.at_most(VOLUMES_SHOWN)));
    }

    fn show_objects(&self, title: &str, counted: u64, is_among: impl Fn(&ResourceEntry) -> bool) {
        let causes = by_cause(self.status.resources.iter().filter(|entry| is_among(entry)));
        let listed = causes.iter().map(|cause| cause.entries.len() as u64).sum::<u64>();
        if listed.max(counted) == 0 {
            return;
        }
        say(format_args!("\n{title}: {}", objects(listed.max(counted))));
        for Cause { reason, entries } in causes.iter().take(self.at_most(CAUSES_SHOWN)) {
            say(format_args!("  {}: {}", objects(entries.len() as u64), plain(reason)));
            entries
                .iter()
                .take(self.at_most(OBJECTS_SHOWN))
                .for_each(|entry| say(format_args!("    {}", plain(&entry.object()))));
            show_remainder("    ", entries.len().saturating_sub(self.at_most(OBJECTS_SHOWN)));
            if entries[0].status == State::Failed {
                show_advice("    ", reason);
            }
        }
        show_remainder(
            "  ",
            causes.iter().skip(self.at_most(CAUSES_SHOWN)).map(|cause| cause.entries.len()).sum(),
        );
        if counted > listed {
            let when = if self.status.stage == Stage::Final { "" } else { " until the run ends" };
            say(format_args!("  {} more are counted, and not listed{when}", counted - listed));
        }
    }

    fn at_most(&self, usual: usize) -> usize {
        if self.format == Format::Wide { usize::MAX } else { usual }
    }

    /// For a run that has not ended.
    async fn next_step(&self) -> String {
        let (run, phase) = (&self.run, self.status.cutover.as_ref().map(|cutover| cutover.phase));
        let is_abandoned = run.is_abandoned().await;
        match self.status.status {
            _ if is_abandoned && has_switched(&run.migration) => {
                "its process has gone; run the same command again, which starts the destination.".to_owned()
            }
            _ if is_abandoned => format!(
                "its process has gone{}. Run the same command again to resume it, or `{}` to undo it.",
                match phase {
                    Some(CutoverPhase::Stopping | CutoverPhase::FinalPass | CutoverPhase::Switching) =>
                        ", and THE APPLICATION IS DOWN",
                    _ => "",
                },
                run.command("cancel")
            ),
            State::Initial => {
                "no daemon has taken it up; check that one is running, and its watch_selector.".to_owned()
            }
            State::Pending if phase == Some(CutoverPhase::WaitingForGo) => {
                let expected =
                    self.status.cutover.as_ref().and_then(|cutover| cutover.expected_downtime_seconds);
                let down = expected
                    .map(|seconds| format!(", with about {seconds} s of downtime"))
                    .unwrap_or_default();
                format!("`{}` stops the source and goes{down}.", run.command("proceed"))
            }
            _ => format!("wait, or stop it with `{}`.", run.command("cancel")),
        }
    }
}

fn show_advice(indent: &str, reason: &str) {
    advice(reason).into_iter().for_each(|advice| say(format_args!("{indent}What to do: {advice}")));
}

fn show_remainder(indent: &str, count: usize) {
    if count > 0 {
        say(format_args!("{indent}and {count} more, which -o wide lists"));
    }
}

fn objects(count: u64) -> String {
    format!("{count} object{}", if count == 1 { "" } else { "s" })
}
