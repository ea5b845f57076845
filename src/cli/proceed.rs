//! `drover proceed`: tells a waiting cutover to go, and follows it to its end.

use anyhow::ensure;

use super::connection::Flags;
use super::output::{plain, say};
use super::run::Run;
use crate::api::is_final;
use crate::api::{Object, WAIT_FOR_GO};
use crate::cluster::ClusterError;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  drover proceed tonight -n shop")]
pub struct Args {
    /// The Migration, which was made with --wait-for-go
    name: String,

    /// Return once it has been told
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let run = Run::find(connection, &args.name).await?;
    let (reference, migration) = (run.reference(), &run.migration);
    ensure!(migration.at("/spec/cutover") == true, "{reference} is not a cutover, so it waits for nobody");
    let state = plain(migration.text("/status/status"));
    ensure!(!is_final(migration), "{reference} has already ended {state}");
    let go = |migration: &mut Object| {
        if migration.at(WAIT_FOR_GO) == true {
            migration.set(WAIT_FOR_GO, false);
        }
        Ok::<_, ClusterError>(())
    };
    run.store.modify(go).await?;
    say(format_args!("Told {reference} to go"));
    if args.no_wait { Ok(()) } else { super::migrate::see_out(&run).await }
}
