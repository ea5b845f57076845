//! `drover cancel`: stops a run, and keeps its record.

use std::path::PathBuf;

use anyhow::ensure;

use super::connection::Flags;
use super::output::{plain, say};
use super::request::take_over;
use super::run::Run;
use crate::api::State;
use crate::api::is_final;
use crate::migration::has_switched;
use crate::plan::aftermath;

#[derive(clap::Args)]
#[command(
    after_help = "The run ends as Failed. What has reached the destination stays, and the next run goes on from it.
If the process of a --local run has gone, this one cleans up after it.

Example:
  drover cancel tonight -n shop --reason 'wrong storage class'"
)]
pub struct Args {
    /// The Migration
    name: String,
    /// Why, for its status
    #[arg(long, value_name = "TEXT", default_value = "by `drover cancel`", hide_default_value = true)]
    reason: String,
    /// For a --local run whose process has gone: its other namespaces, in which to clean up too
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',', conflicts_with = "no_wait")]
    also: Vec<String>,

    /// For the same: the kubeconfig that has its destination's context, if it is another
    #[arg(long, value_name = "FILE", conflicts_with = "no_wait")]
    to_kubeconfig: Option<PathBuf>,

    /// Return once it has been told
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let run = Run::find(connection, &args.name).await?;
    let (reference, migration) = (run.reference(), run.cancel(&args.reason).await?);
    let state = plain(migration.text("/status/status"));
    ensure!(!is_final(&migration), "{reference} has already ended {state}");
    ensure!(
        !(has_switched(&migration) && run.is_abandoned().await),
        "{reference} has switched to the destination, and its process has gone; repeat its command, to finish it"
    );
    ensure!(
        !has_switched(&migration),
        "{reference} has switched to the destination, which may have taken writes, so it can only go on; to go \
         back, cut over from there"
    );
    say(format_args!("Told {reference} to stop"));
    if !args.no_wait {
        let run = if run.store.is_local() {
            take_over(run, connection, &args.also, args.to_kubeconfig).await?
        } else {
            run
        };
        let status = run.see_out().await?;
        ensure!(status.status == State::Failed, "it ended {} before it could be stopped", status.status);
        say(format_args!("Stopped: {}", plain(&status.reason)));
        aftermath::account(&status).iter().flatten().for_each(|line| say(plain(line)));
    }
    Ok(())
}
