//! `drover plan`: has the daemon make a dry run, and shows what it found.

use std::process::ExitCode;

use super::connection::Flags;
use super::findings::{exit_code, forecast_of, show};
use super::output::{Format, say};
use super::request::{Purpose, Request, RunFlags};
use super::waves;
use crate::api::Kind;

#[derive(clap::Args)]
#[command(
    after_help = "Exits 0 if it is clean, 3 for warnings, 4 for blockers, and 1 if no plan could be made.

Examples:
  drover plan shop --pair new -n shop --cutover --probe
  drover plan -f plan.yaml -n kube-system"
)]
pub struct Args {
    /// Start movers for a moment, to measure the volumes and the network, and estimate from that
    #[arg(long)]
    probe: bool,

    /// The format; `wide` also lists the objects that would not change, and names those that are left behind
    #[arg(long, short, default_value = "table", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    request: Request,
    #[command(flatten, next_help_heading = "How it would go")]
    how: RunFlags,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<ExitCode> {
    let mut written = args.request.manifest()?;
    if let Some(plan) = written.take_if(|written| written.is_a(&Kind::PLAN)) {
        return waves::check(&args.request, connection, plan, (args.probe, args.output)).await;
    }
    let run = args
        .request
        .submit(connection, written, Purpose::Plan { probe: args.probe, fields: args.how.fields() })
        .await?;
    let status = run.see_out().await;
    run.store.delete(&run.migration).await?;
    let plan = forecast_of(status?);
    match args.output.render(&plan)? {
        Some(document) => say(document),
        None => {
            show(&plan, args.output);
            say(match plan.counts.blockers {
                0 => "Nothing was changed. Next: the same command with `migrate` for `plan`.",
                _ => "Nothing was changed. Next: mend the blockers, and plan again.",
            });
        }
    }
    Ok(exit_code(&plan.counts))
}
