//! `drover daemon`: runs the controllers.

use std::path::PathBuf;

use super::connection::Flags;
use crate::daemon::Reloader;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  drover daemon --config drover.toml")]
pub struct Args {
    /// A file of settings; any that it leaves out keep their defaults
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let reloader = Reloader::start(args.config)?;
    crate::daemon::run(connection.connect_for_long("the source", &reloader.settings()).await?, reloader).await
}
