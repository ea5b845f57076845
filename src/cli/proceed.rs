//! `drover proceed`: tells a waiting cutover to go, and follows it to its end.

use anyhow::{Context, ensure};
use serde_json::json;

use super::connection::Flags;
use super::output::{plain, say};
use crate::api::Kind;
use crate::migration::is_final;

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
    let cluster = connection.connect().await?;
    let reference = Kind::MIGRATION.at(cluster.default_namespace(), &args.name);
    let migration = cluster.get(&reference).await?;
    let migration =
        migration.with_context(|| format!("{reference} does not exist; see `drover get migrations -A`"))?;
    ensure!(migration.at("/spec/cutover") == true, "{reference} is not a cutover, so it waits for nobody");
    ensure!(
        !is_final(&migration),
        "{reference} has already ended {}",
        plain(migration.text("/status/status"))
    );
    let migration =
        cluster.patch(&reference, &json!({"spec": {"cutoverOptions": {"waitForGo": false}}})).await?;
    say(format_args!("Told {reference} to go"));
    if args.no_wait { Ok(()) } else { super::migrate::see_out(&cluster, &migration).await }
}
