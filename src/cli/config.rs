//! `drover config`: works with the daemon's settings.

use std::path::PathBuf;

use super::output::say;
use crate::config::Config;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a file of settings, with this environment's overrides
    Check { file: PathBuf },
}

pub fn run(Command::Check { file }: Command) -> anyhow::Result<()> {
    Config::load(Some(&file))?;
    say(format_args!("{} is valid", file.display()));
    Ok(())
}
