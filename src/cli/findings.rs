//! Showing what a run's checks have found, and the exit code for that.

use std::process::ExitCode;
use std::time::Duration;

use comfy_table::{ContentArrangement, Table, presets};
use indicatif::HumanBytes;

use super::output::{Format, plain, say, some_of};
use crate::api::{
    Action, Check, Contents, Counts, Difference, Estimate, FieldChange, Finding, FindingSeverity, Forecast,
    LeftBehind, MigrationStatus, PlannedBridge, State,
};
use crate::plan::causes::Cause;

const WARNINGS: u8 = 3;
const BLOCKERS: u8 = 4;

pub fn forecast_of(dry_run: MigrationStatus) -> Forecast {
    let mut plan = dry_run.plan.unwrap_or_default();
    // It could not get as far as the checks, and neither would a real run.
    if dry_run.status != State::Successful && plan.counts.blockers == 0 {
        plan.counts.blockers = 1;
        plan.findings.insert(0, Finding::blocker(Check::Api, "the run", dry_run.reason));
    }
    plan
}

pub fn exit_code(counts: &Counts) -> ExitCode {
    match counts {
        Counts { blockers: 1.., .. } => BLOCKERS.into(),
        Counts { warnings: 1.., .. } => WARNINGS.into(),
        _ => ExitCode::SUCCESS,
    }
}

pub fn show(plan: &Forecast, format: Format) {
    let changes =
        plan.changes.iter().filter(|change| change.action != Action::Keep || format == Format::Wide);
    let rows = changes.map(|change| {
        let fields = change.fields.iter().map(describe_field);
        let details: Vec<_> =
            Some(plain(&change.reason)).filter(|text| !text.is_empty()).into_iter().chain(fields).collect();
        vec![format!("{:?}", change.action), plain(&change.object), details.join("\n")]
    });
    let listed = table(&["ACTION", "OBJECT", "DETAILS"], rows.collect()) + plan.findings.len();

    let Counts { blockers, warnings, unchecked, purge, update, leave, create, skip, keep } = plan.counts;
    let unchanged = if format == Format::Wide { keep } else { 0 };
    let unlisted = (blockers + warnings + unchecked + purge + update + leave + create + skip + unchanged)
        .saturating_sub(listed as u64);
    if unlisted > 0 {
        say(format_args!(
            "{unlisted} more are counted but not listed; plan fewer namespaces at once to see them.\n"
        ));
    }
    let bridge =
        |one: &PlannedBridge| vec![plain(&one.service), format!("{:?}", one.direction), plain(&one.evidence)];
    table(&["BRIDGE", "DIRECTION", "NAMED BY"], plan.bridges.iter().map(bridge).collect());
    show_left_behind(&plan.left_behind, format);
    show_findings(&plan.findings);
    plan.estimate.iter().for_each(|estimate| say(describe_estimate(estimate)));
    say(format_args!(
        "Objects: {create} to create, {update} to update, {purge} to purge, {keep} unchanged, {leave} left alone, {skip} skipped"
    ));
    say(format_args!("Blockers: {blockers}. Warnings: {warnings}. Not checked: {unchecked}."));
}

/// Blockers come last and apart, where the eye falls.
pub fn show_findings(findings: &[Finding]) {
    let row = |Finding { severity, check, object, cause, remedy }: &Finding| {
        let text = format!("{}\nRemedy: {}", plain(cause), plain(remedy));
        vec![format!("{severity:?}"), format!("{check:?}"), plain(object), text]
    };
    let (blockers, others): (Vec<_>, Vec<_>) =
        findings.iter().partition(|one| one.severity == FindingSeverity::Blocker);
    table(&["FINDING", "CHECK", "OBJECT", "CAUSE"], others.into_iter().map(row).collect());
    table(&["MUST BE MENDED", "CHECK", "OBJECT", "CAUSE"], blockers.into_iter().map(row).collect());
}

/// `things` is what it counts.
pub fn describe_contents(Contents { count, bytes, digest }: &Contents, thing: &str) -> String {
    plain(&format!(
        "{count} {thing}{}, {}, digest {}",
        if *count == 1 { "" } else { "s" },
        HumanBytes(*bytes),
        &digest[..digest.floor_char_boundary(12)]
    ))
}

/// `places` heads the column of namespaces or groups. Only the wide format names them all.
pub fn show_causes(causes: &[Cause], places: &str, format: Format) {
    let row = |Cause { severity, check, cause, remedy, places, objects }: &Cause| {
        let most = if format == Format::Wide { usize::MAX } else { 1 };
        let (objects, places) = (some_of(objects, most), some_of(places, most.saturating_add(2)));
        let text = format!("{}\nOf: {objects}\nRemedy: {}", plain(cause), plain(remedy));
        vec![format!("{severity:?}"), format!("{check:?}"), places, text]
    };
    let (blockers, others): (Vec<_>, Vec<_>) =
        causes.iter().partition(|one| one.severity == FindingSeverity::Blocker);
    table(&["FINDING", "CHECK", places, "CAUSE"], others.into_iter().map(row).collect());
    table(&["MUST BE MENDED", "CHECK", places, "CAUSE"], blockers.into_iter().map(row).collect());
}

pub fn show_differences(all: &[Difference]) {
    let row =
        |Difference { object, path, problem }: &Difference| vec![plain(object), plain(path), plain(problem)];
    table(&["OBJECT", "PATH", "DIFFERENCE"], all.iter().map(row).collect());
}

pub fn show_left_behind(all: &[LeftBehind], format: Format) {
    let row = |LeftBehind { kind, reason, count, names }: &LeftBehind| {
        let names = names.iter().filter(|_| format == Format::Wide);
        let lines: Vec<_> = [reason].into_iter().chain(names).map(|line| plain(line)).collect();
        vec![plain(kind), count.to_string(), lines.join("\n")]
    };
    table(&["LEFT BEHIND", "COUNT", "REASON"], all.iter().map(row).collect());
}

/// Prints nothing if there are no rows, and returns how many there were.
pub fn table(header: &[&str], rows: Vec<Vec<String>>) -> usize {
    let (mut table, count) = (Table::new(), rows.len());
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Disabled);
    table.set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    if count > 0 {
        say(format_args!("{}\n", table.trim_fmt()));
    }
    count
}

fn describe_field(FieldChange { path, from, to }: &FieldChange) -> String {
    plain(&match (from.as_str(), to.as_str()) {
        ("", "") => path.clone(),
        ("", _) => format!("{path}: added {to}"),
        (_, "") => format!("{path}: removed {from}"),
        _ => format!("{path}: {from} -> {to}"),
    })
}

fn describe_estimate(estimate: &Estimate) -> String {
    let time = |seconds| humantime::format_duration(Duration::from_secs(seconds));
    let copy = estimate.transport.zip(estimate.copy_seconds).map(|(path, seconds)| {
        format!(
            ", {path:?} at {}/s, so about {} to copy",
            HumanBytes(estimate.bytes_per_second),
            time(seconds)
        )
    });
    let (size, downtime) = (HumanBytes(estimate.bytes), time(estimate.downtime_seconds));
    format!(
        "Data: {size}{}. Downtime of a cutover: about {downtime}, plus the application's own shutdown.",
        copy.unwrap_or_default()
    )
}
