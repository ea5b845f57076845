//! `drover proceed`: tells a waiting cutover to go, and follows it to its end.

use anyhow::{bail, ensure};

use super::connection::Flags;
use super::output::{plain, say};
use super::run::Run;
use crate::api::{MigrationSpec, Object, STOP_BY, WAIT_FOR_GO, is_final, keys};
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
    let spec: MigrationSpec = migration.parse("spec")?;
    ensure!(spec.stops_the_source(), "{reference} is not a cutover, so it waits for nobody");
    if let Some(plan) = migration.label(keys::PLAN).map(plain) {
        bail!("{reference} goes when MigrationPlan {plan} tells it to; see `drover describe plan {plan}`");
    }
    let state = plain(migration.text("/status/status"));
    ensure!(!is_final(migration), "{reference} has already ended {state}");
    let go = |migration: &mut Object| {
        if migration.at(WAIT_FOR_GO) == true {
            migration.set(WAIT_FOR_GO, false);
        }
        migration.remove(STOP_BY);
        Ok::<_, ClusterError>(())
    };
    run.store.modify(go).await?;
    say(format_args!("Told {reference} to go"));
    if args.no_wait { Ok(()) } else { super::migrate::see_out(&run).await }
}
