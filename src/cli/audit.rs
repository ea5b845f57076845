//! `drover audit`: compares the two sides, and changes neither.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;
use serde_json::json;

use super::connection::Flags;
use super::findings::{describe_contents, show_differences, show_left_behind, table};
use super::output::{Format, plain, say};
use super::request::{Purpose, Request};
use super::run::Run;
use crate::api::{Difference, Evidence, LeftBehind, MigrationStatus, State};

#[derive(clap::Args)]
#[command(
    after_help = "Give it the mappings that the migration had, or that Migration's manifest. It exits with 1 if anything
differs, or could not be compared.

Examples:
  drover audit shop --to new --storage-class gp2=fast --report audit.json
  drover audit -f migration.yaml -n kube-system"
)]
pub struct Args {
    /// Also write all that was found to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// The format; `wide` also names what was skipped
    #[arg(long, short, default_value = "table", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    request: Request,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    drover: &'static str,
    source: String,
    destination: String,
    /// As it was asked for, with the mappings.
    spec: serde_json::Value,
    start_timestamp: Option<Time>,
    finish_timestamp: Option<Time>,
    same: bool,
    reason: String,
    objects: Option<Evidence>,
    claims: Vec<Claim>,
    differences: Vec<Difference>,
    skipped: Vec<Skipped>,
    /// What is no part of an application, by kind.
    left_behind: Vec<LeftBehind>,
}

#[derive(Serialize)]
struct Claim {
    claim: String,
    result: String,
    #[serde(flatten)]
    evidence: Option<Evidence>,
}

#[derive(Serialize)]
struct Skipped {
    object: String,
    reason: String,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    // First, so that a wrong path costs no audit.
    let file = args.report.as_ref().map(|path| {
        let file = std::fs::File::options().create(true).append(true).open(path);
        file.with_context(|| format!("cannot write {}", path.display()))
    });
    let file = file.transpose()?;
    let purpose = Purpose::Look { stem: "audit", fields: json!({"audit": true}) };
    let run = args.request.submit(connection, args.request.manifest()?, purpose).await?;
    let status = run.whole(run.see_out().await?).await;
    run.store.delete(&run.migration).await?;
    let report = Report::of(&run, status?);
    if let Some(file) = file {
        file.set_len(0).ok();
        serde_json::to_writer_pretty(&file, &report).context("cannot write the report")?;
    }
    match args.output.render(&report)? {
        Some(document) => say(document),
        None => report.show(args.output, &run),
    }
    ensure!(report.same, "{}", plain(&report.reason));
    Ok(())
}

impl Report {
    fn of(run: &Run, status: MigrationStatus) -> Self {
        let audit = status.audit.unwrap_or_default();
        let claims = status.volumes.into_iter().flatten();
        let skipped = status
            .resources
            .iter()
            .map(|entry| Skipped { object: entry.object(), reason: entry.reason.clone() });
        Self {
            drover: env!("CARGO_PKG_VERSION"),
            source: run.cluster.server().trim_end_matches('/').to_owned(),
            destination: status.destination,
            spec: run.migration.at("/spec").clone(),
            start_timestamp: status.start_timestamp,
            finish_timestamp: status.finish_timestamp,
            same: status.status == State::Successful,
            reason: status.reason,
            objects: audit.objects,
            claims: claims
                .map(|one| Claim { claim: one.claim(), result: one.reason, evidence: one.evidence })
                .collect(),
            differences: audit.differences,
            skipped: skipped.collect(),
            left_behind: status.plan.unwrap_or_default().left_behind,
        }
    }

    fn show(&self, format: Format, run: &Run) {
        show_differences(&self.differences);
        if format == Format::Wide {
            let row = |Skipped { object, reason }: &Skipped| vec![plain(object), plain(reason)];
            table(&["SKIPPED", "REASON"], self.skipped.iter().map(row).collect());
            show_left_behind(&self.left_behind, format);
        }
        let row = |what: String, thing: &str, evidence: Option<&Evidence>, result: &str| {
            let sides = evidence
                .map(|found| [&found.source, &found.destination].map(|side| describe_contents(side, thing)));
            [vec![plain(&what)], sides.unwrap_or_default().into(), vec![plain(result)]].concat()
        };
        let objects = self.objects.iter().map(|found| {
            let result = match found.differences {
                0 => "The objects are the same".to_owned(),
                count => format!("Differences: {count}"),
            };
            row("Objects".to_owned(), "object", Some(found), &result)
        });
        let claims = self
            .claims
            .iter()
            .map(|one| row(format!("Claim {}", one.claim), "file", one.evidence.as_ref(), &one.result));
        table(&["COMPARED", "SOURCE", "DESTINATION", "RESULT"], objects.chain(claims).collect());
        if self.objects.is_some() {
            let verdict = if self.same { "is the same as" } else { "differs from" };
            say(plain(&format!(
                "The copy on {} {verdict} its source. Neither was changed.",
                self.destination
            )));
            let others: u64 = self.left_behind.iter().map(|some| some.count).sum();
            say(format_args!(
                "Not compared: {} skipped, in whole or in part; {others} generated, or not asked for. -o wide names them.",
                self.skipped.len()
            ));
        }
        say(match self.same {
            true => {
                format!("Next: after a cutover, `{}` removes the source.", run.retire_command())
            }
            false => {
                "Next: check the mappings. A side that runs differs by what it has written since the copy."
                    .to_owned()
            }
        });
    }
}
