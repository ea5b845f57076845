//! Migrations: failures first, then those at work, then the newest.

use std::cmp::Reverse;

use indicatif::HumanBytes;
use jiff::Timestamp;
use maud::{Markup, html};

use super::widgets::{badge, name, table};
use crate::api::{MigrationStatus, Object, Packed, Stage, State, VolumeEntry, age};

const COLUMNS: [&str; 7] = ["Migration", "State", "Stage", "Volumes", "Objects", "Sent", "Time"];

/// What it takes to count and order a run, so that only those shown need be open.
pub struct Heading<'a> {
    pub state: String,
    name: String,
    created: Timestamp,
    run: &'a Packed,
}

impl<'a> Heading<'a> {
    pub fn of(run: &'a Packed) -> Self {
        let open = run.unpack();
        Self {
            state: open.text("/status/status").to_owned(),
            name: open.name().to_owned(),
            created: open.created(),
            run,
        }
    }
}

pub fn section(all: &[Heading]) -> Markup {
    let urgency = |heading: &Heading| match &*heading.state {
        "Failed" | "PartialSuccess" => 0,
        "InProgress" => 1,
        "Successful" => 3,
        _ => 2,
    };
    let mut all: Vec<_> = all.iter().collect();
    all.sort_by_key(|&heading| (urgency(heading), Reverse(heading.created), &heading.name));
    table("Migrations", &COLUMNS, &all, |heading| rows(&heading.run.unpack()))
}

fn rows(migration: &Object) -> Markup {
    let MigrationStatus { status, stage, reason, summary, cutover, volumes, resources, .. } =
        migration.parse("status").unwrap_or_default();
    let (failed, others): (Vec<_>, Vec<_>) =
        volumes.into_iter().flatten().partition(|volume| volume.status == State::Failed);
    let has_failed = matches!(status, State::Failed | State::PartialSuccess);
    html! {
        tr {
            (name(migration))
            td { (badge(&status.to_string())) }
            td {
                @match cutover {
                    _ if migration.at("/spec/dryRun") == true => "Dry run",
                    Some(cutover) => {
                        "Cutover: " (format!("{:?}", cutover.phase))
                        @if let Some(seconds) = cutover.downtime_seconds { (format!(", down for {seconds:.1} s")) }
                    }
                    None => (stage),
                }
            }
            td { (summary.num_of_migrated_volumes) " / " (summary.total_number_of_volumes) }
            td { (summary.num_of_migrated_resources) " / " (summary.total_number_of_resources) }
            td { (HumanBytes(summary.total_bytes_migrated)) }
            td { (age::roughly_between(migration.text("/metadata/creationTimestamp"), migration.text("/status/finishTimestamp"))) }
        }
        @if !reason.is_empty() && resources.is_empty() { (note(has_failed, html! { (reason) })) }
        @for volume in &failed { (note(true, html! { "Claim " (volume.claim()) ": " (volume.reason) })) }
        @for entry in &resources { (note(true, html! { (entry.object()) ": " (entry.reason) })) }
        @if status == State::Failed && !resources.is_empty() { (note(true, html! { (reason) })) }
        @if has_failed {
            (note(false, html! { code { "drover describe " (migration.name()) " -n " (migration.namespace().unwrap_or_default()) } }))
        }
        @for volume in others.iter().filter(|_| stage != Stage::Final) { (progress(volume)) }
    }
}

fn note(is_bad: bool, text: Markup) -> Markup {
    html! { tr.detail { td.prose.bad[is_bad] colspan=(COLUMNS.len()) { (text) } } }
}

fn progress(volume: &VolumeEntry) -> Markup {
    html! {
        tr.detail {
            td { (volume.claim()) }
            td colspan="2" { progress aria-label=(volume.claim()) value=(volume.bytes_done) max=(volume.bytes_total.max(1)) {} }
            td.prose colspan="4" {
                (HumanBytes(volume.bytes_done)) " of " (HumanBytes(volume.bytes_total))
                @match volume.time_left() {
                    Some(left) => { " at " (HumanBytes(volume.bytes_per_second)) "/s, " (age::roughly(left)) " left" }
                    None => { ". " (volume.reason) }
                }
            }
        }
    }
}
