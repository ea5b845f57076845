//! `drover config`: works with the daemon's settings.

use std::path::PathBuf;

use super::output::say;
use crate::config::Layers;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a file of settings, with this environment's overrides
    #[command(after_help = "Example:\n  drover config check drover.toml")]
    Check {
        /// The file
        file: PathBuf,
    },
    /// Print every setting as a daemon would have it, and where each comes from
    #[command(after_help = "Example:\n  drover config show drover.toml")]
    Show {
        /// A file to lay over the defaults, below this environment's overrides
        file: Option<PathBuf>,
    },
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Check { file } => {
            Layers::load(Some(&file))?.config()?;
            say(format_args!("{} is valid", file.display()));
        }
        Command::Show { file } => {
            let layers = Layers::load(file.as_deref())?;
            layers.config()?;
            say(layers.to_string().trim_end());
        }
    }
    Ok(())
}
