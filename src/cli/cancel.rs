//! `drover cancel`: stops a run, and keeps its record.

use anyhow::ensure;

use super::connection::Flags;
use super::output::{plain, say};
use super::run::Run;
use crate::api::State;
use crate::migration::{has_switched, is_final};

#[derive(clap::Args)]
#[command(
    after_help = "The run ends as Failed. What has reached the destination stays, and the next run goes on from it.

Example:
  drover cancel tonight -n shop --reason 'wrong storage class'"
)]
pub struct Args {
    /// The Migration
    name: String,
    /// Why, for its status
    #[arg(long, value_name = "TEXT", default_value = "by `drover cancel`", hide_default_value = true)]
    reason: String,
    /// Return once it has been told
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let run = Run::find(connection, &args.name).await?;
    let (reference, migration) = (run.reference(), run.cancel(&args.reason).await?);
    ensure!(
        !is_final(&migration),
        "{reference} has already ended {}",
        plain(migration.text("/status/status"))
    );
    ensure!(
        !has_switched(&migration),
        "{reference} has switched to the destination, which may have taken writes, so it can only go on; to go \
         back, cut over from there"
    );
    if run.store.is_local() {
        say(format_args!(
            "Told {reference} to stop. If its process has gone, the next run of the same command cleans up."
        ));
        return Ok(());
    }
    say(format_args!("Told {reference} to stop"));
    if !args.no_wait {
        let status = run.see_out().await?;
        ensure!(status.status == State::Failed, "it ended {} before it could be stopped", status.status);
        say(format_args!("Stopped: {}", plain(&status.reason)));
    }
    Ok(())
}
