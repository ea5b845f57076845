//! The command line: one file for each command.

mod action;
mod activate;
mod config;
mod connection;
mod copy;
mod crds;
mod daemon;
mod get;
mod migrate;
mod mover;
mod output;
mod pair;
mod plan;
mod proceed;
mod progress;
mod request;
mod resizer;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Moves running, stateful applications between Kubernetes clusters
#[derive(Parser)]
#[command(name = "drover", version)]
struct Cli {
    #[command(flatten)]
    connection: connection::Flags,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Give this cluster credentials for another
    Pair(pair::Args),
    /// Show what a migration would do, and what would stop it, changing nothing
    Plan(plan::Args),
    /// Migrate namespaces, and follow the run to its end
    Migrate(migrate::Args),
    /// Tell a cutover that is waiting to go
    Proceed(proceed::Args),
    /// Make the standby on this cluster the active side
    Failover(action::OverArgs),
    /// Make the source the active side again, with what was written here
    Failback(action::BackArgs),
    /// List migrations, schedules, actions, pairs or AppWrappers
    Get(get::Args),
    /// Start the parked applications of a namespace
    Activate(activate::StartArgs),
    /// Park the migrated applications of a namespace
    Deactivate(activate::ParkArgs),
    /// Make directory DST a mirror of SRC, as a volume is copied
    Copy(copy::Args),
    /// Run the controllers
    Daemon(daemon::Args),
    /// Modify and expand a CSI driver's volumes, in place of the stock resizer
    Resizer(resizer::Args),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Work with the daemon's settings
    #[command(subcommand)]
    Config(config::Command),
    /// Run one end of a volume copy, as a mover pod does
    #[command(hide = true)]
    Mover(mover::Args),
}

/// Runs the command that this process was given.
pub fn main() -> ExitCode {
    let cli = Cli::parse_from(resizer::respell(&Cli::command(), std::env::args_os()));
    // Actors share one thread. Connections and their TLS get the others.
    let runtime =
        || tokio::runtime::Builder::new_multi_thread().enable_all().build().expect("threads to run on");
    let system = actix::System::with_tokio_rt(runtime);
    let outcome = system.block_on(cli.run());
    // Dropping it would wait for threads that are blocked, in a login plugin say.
    std::mem::forget(system);
    match outcome {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

impl Cli {
    async fn run(self) -> anyhow::Result<ExitCode> {
        let connection = &self.connection;
        let outcome = match self.command {
            Command::Plan(args) => return plan::run(args, connection).await,
            Command::Proceed(args) => proceed::run(args, connection).await,
            Command::Pair(args) => pair::run(args, connection).await,
            Command::Migrate(args) => migrate::run(args, connection).await,
            Command::Failover(args) => action::fail_over(args, connection).await,
            Command::Failback(args) => action::fail_back(args, connection).await,
            Command::Get(args) => get::run(args, connection).await,
            Command::Activate(args) => activate::start(args, connection).await,
            Command::Deactivate(args) => activate::park(args, connection).await,
            Command::Copy(args) => copy::run(args).await,
            Command::Daemon(args) => daemon::run(args, connection).await,
            Command::Resizer(args) => resizer::run(args, connection).await,
            Command::Crds => crds::run(),
            Command::Config(command) => config::run(command),
            Command::Mover(args) => mover::run(args).await,
        };
        outcome.map(|()| ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_flags_clash() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
