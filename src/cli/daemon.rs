//! `drover daemon`: runs the controllers.

use std::path::PathBuf;

use super::connection::Flags;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// A file of settings; any that it leaves out keep their defaults
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let config = Config::load(args.config.as_deref())?;
    crate::daemon::run(connection.connect_as("the source", &config).await?, config).await
}
