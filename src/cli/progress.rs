//! Shows a run as it goes: bars on a terminal, and plain lines anywhere else.

use std::collections::HashMap;
use std::io::{IsTerminal, stderr};

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::findings::{describe_contents, show_findings};
use super::output::{plain, remark, say};
use crate::api::{
    ClassEntry, CutoverStatus, FindingSeverity, Handoff, MigrationStatus, ResourceEntry, Stage, State,
    VolumeEntry, age,
};
use crate::plan::aftermath;

const LISTED: usize = 20;
/// A bar would cut a longer activity off before its remedy.
const LONGEST_BESIDE_A_BAR: usize = 120;

#[derive(Default)]
pub struct Progress {
    bars: MultiProgress,
    rows: HashMap<String, Row>,
    has_named_the_destination: bool,
}

struct Row {
    bar: ProgressBar,
    last_line: String,
}

impl Progress {
    pub fn show(&mut self, status: &MigrationStatus) {
        if !status.destination.is_empty() && !std::mem::replace(&mut self.has_named_the_destination, true) {
            self.bars.suspend(|| remark!("The destination is {}.", plain(&status.destination)));
        }
        if status.status == State::Pending
            || (status.status == State::InProgress && !status.reason.is_empty())
        {
            self.draw("run", (0, 0), &status.reason, "");
        } else {
            self.rows.remove("run");
        }
        if let Some(cutover) = status.cutover.as_ref().filter(|_| status.stage != Stage::Final) {
            self.draw("cutover", (0, 0), &format!("{:?}", cutover.phase), "");
        }
        for volume in status.volumes.iter().flatten() {
            let name = volume.claim();
            if volume.status != State::InProgress {
                self.rows.remove(&name);
                continue;
            }
            let (done, total, rate) = (volume.bytes_done, volume.bytes_total, volume.bytes_per_second);
            let left =
                volume.time_left().map(|left| format!(", {} left", age::roughly(left))).unwrap_or_default();
            let figures =
                format!("{} of {} at {}/s{left}", HumanBytes(done), HumanBytes(total), HumanBytes(rate));
            self.draw(&name, (done, total), &volume.reason, if total > 0 { &figures } else { "" });
        }
        let (done, total) =
            (status.summary.num_of_migrated_resources, status.summary.total_number_of_resources);
        if status.stage == Stage::Applications && total > 0 {
            self.draw("objects", (done, total), "Applying", &format!("{done} of {total}"));
        }
    }

    fn draw(&mut self, name: &str, (done, total): (u64, u64), activity: &str, figures: &str) {
        let row = self.rows.entry(name.to_owned()).or_insert_with(|| {
            let style = ProgressStyle::with_template("{prefix:24!} {bar:24} {wide_msg}");
            let bar = ProgressBar::new(1).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            let bar = bar.with_prefix(plain(name)).with_finish(ProgressFinish::AndClear);
            Row { bar: self.bars.add(bar), last_line: String::new() }
        });
        let line = plain(format!("{activity} {figures}").trim_end());
        if (!stderr().is_terminal() || activity.len() > LONGEST_BESIDE_A_BAR) && line != row.last_line {
            self.bars.suspend(|| remark!("{}: {line}", plain(name)));
        }
        row.bar.set_length(total.max(1));
        row.bar.set_position(done);
        row.bar.set_message(line.clone());
        row.last_line = line;
    }
}

/// `for_more` is the command that lists everything.
pub fn summarise(status: &MigrationStatus, for_more: &str) {
    status.volumes.iter().flatten().for_each(|volume| say(plain(&describe_volume(volume))));
    let is_notable = |entry: &&ResourceEntry| entry.status != State::Successful || entry.reason.contains(';');
    let notable: Vec<_> = status.resources.iter().filter(is_notable).collect();
    for entry in notable.iter().take(LISTED) {
        say(plain(&format!("{:<10} {}: {}", entry.status.to_string(), entry.object(), entry.reason)));
    }
    if notable.len() > LISTED {
        say(format_args!("There are more: `{for_more}` has them all."));
    }
    let findings = status.plan.iter().flat_map(|plan| plan.findings.clone());
    let (blockers, rest): (Vec<_>, Vec<_>) =
        findings.partition(|finding| finding.severity == FindingSeverity::Blocker);
    let warnings: Vec<_> =
        rest.into_iter().filter(|finding| finding.severity == FindingSeverity::Warning).collect();
    if blockers.is_empty() {
        show_findings(&warnings);
    } else {
        if !warnings.is_empty() {
            say(format_args!("Warnings: {}, which `{for_more}` lists.", warnings.len()));
        }
        show_findings(&blockers);
    }
    tally(status);
}

pub fn tally(status: &MigrationStatus) {
    let summary = &status.summary;
    let extras = [
        (summary.num_of_unchanged_resources, "unchanged"),
        (summary.num_of_skipped_resources, "skipped"),
        (summary.num_of_purged_resources, "purged"),
    ];
    let extras: String = extras
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, how)| format!(", {count} {how}"))
        .collect();
    say(format_args!(
        "{}: {} of {} volumes, {} of {} objects{extras}",
        status.status,
        summary.num_of_migrated_volumes,
        summary.total_number_of_volumes,
        summary.num_of_migrated_resources,
        summary.total_number_of_resources,
    ));
    if let Some(lines) = aftermath::account(status) {
        return lines.iter().for_each(|line| say(plain(line)));
    }
    if let Some(seconds) = status.cutover.as_ref().and_then(|cutover| cutover.downtime_seconds) {
        say(format_args!("The application was down for {seconds:.1} s."));
    }
    status.cutover.iter().for_each(show_handoffs);
    if let Some(seconds) = status.cutover.as_ref().and_then(|cutover| cutover.rolled_back_seconds) {
        say(format_args!("The source was stopped for {seconds:.1} s by tries that were rolled back."));
    }
    if let Some(seconds) = status.cutover.as_ref().and_then(|cutover| cutover.brief_stop_seconds) {
        say(format_args!("The source was stopped for {seconds:.1} s, and has been started again."));
    }
}

pub fn show_handoffs(cutover: &CutoverStatus) {
    for Handoff { object, change, command } in &cutover.git_ops {
        say(plain(&format!("{object} is paused at the source: {change}.")));
        if !command.is_empty() {
            say(format_args!("    {}", plain(command)));
        }
    }
}

pub fn describe_volume(volume: &VolumeEntry) -> String {
    let VolumeEntry { namespace, persistent_volume_claim: claim, status, reason, .. } = volume;
    let heading = format!("{:<10} Claim {namespace}/{claim}", status.to_string());
    let Some(consistency) = volume.consistency.filter(|_| *status == State::Successful) else {
        return format!("{heading}: {reason}");
    };
    let (total, sent, rate) = (volume.bytes_total, volume.bytes_sent, volume.bytes_per_second);
    let notes = reason.find(';').map_or("", |start| &reason[start..]);
    let class = volume.attributes_class.as_ref().map(|ClassEntry { name, status, reason }| {
        format!("; class {name}: {status:?} {reason}").trim_end().to_owned()
    });
    let class = class.unwrap_or_default();
    let [total, sent, rate] = [total, sent, rate].map(HumanBytes);
    let verified = volume
        .evidence
        .as_ref()
        .map(|found| format!("; verified: {}", describe_contents(&found.source, "file")));
    format!(
        "{heading}: {total}, sent {sent} at {rate}/s, consistency {consistency}{notes}{class}{}",
        verified.unwrap_or_default()
    )
}
