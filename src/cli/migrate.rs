//! `drover migrate`: creates a Migration or a MigrationPlan, and follows it to its end.

use anyhow::ensure;

use super::connection::Flags;
use super::output::{plain, say};
use super::request::{Purpose, Request, RunFlags};
use super::run::Run;
use super::{ending, progress, waves};
use crate::api::{Kind, State};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  drover migrate shop --pair new -n shop --storage-class gp2=fast --cutover
  drover migrate shop --to new --mover-image registry.example.com/drover:0.1.0
  drover migrate -f plan.yaml -n kube-system")]
pub struct Args {
    /// The Migration's name; by default, one is made up
    #[arg(long)]
    name: Option<String>,
    /// Return once the Migration is created
    #[arg(long, conflicts_with = "to")]
    no_wait: bool,
    #[command(flatten)]
    request: Request,
    #[command(flatten, next_help_heading = "How it goes")]
    how: RunFlags,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let mut written = args.request.manifest()?;
    if let Some(mut plan) = written.take_if(|written| written.is_a(&Kind::PLAN)) {
        args.name.into_iter().for_each(|name| plan.set("/metadata/name", name));
        return waves::migrate(&args.request, connection, plan, !args.no_wait).await;
    }
    let run = args
        .request
        .submit(connection, written, Purpose::Migrate { name: args.name, fields: args.how.fields() })
        .await?;
    say(run.news());
    if args.no_wait { Ok(()) } else { see_out(&run).await }
}

pub async fn see_out(run: &Run) -> anyhow::Result<()> {
    let status = run.see_out().await?;
    progress::summarise(&status, &run.command("describe"));
    ending::show(run, &status);
    ensure!(status.status == State::Successful, "{}: {}", status.status, plain(&status.reason));
    Ok(())
}
