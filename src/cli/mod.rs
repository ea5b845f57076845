//! The command line: one file for each command.

mod action;
mod activate;
mod audit;
mod cancel;
mod config;
mod connection;
mod copy;
mod crds;
mod daemon;
mod dashboard;
mod describe;
mod ending;
mod findings;
mod get;
mod image;
mod kubeconfig;
#[cfg(test)]
mod manual;
mod migrate;
mod mover;
mod others;
mod output;
mod pair;
mod plan;
mod proceed;
mod progress;
mod reclass;
mod rehearse;
mod relay;
mod request;
mod resizer;
mod retire;
mod run;
mod steer;
mod survey;
mod timeline;
mod tunnel;
mod unbridge;
mod waves;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use self::output::{remark, say};

/// Moves running, stateful applications between Kubernetes clusters
#[derive(Parser)]
#[command(name = "drover", version)]
#[command(after_help = "Exit codes:
  0  it succeeded
  1  it failed, or the run that it followed was not Successful
  2  the command line is wrong
  3  `plan` found warnings
  4  `plan` found blockers

Example:
  drover migrate shop --to new --cutover")]
struct Cli {
    #[command(flatten)]
    connection: connection::Flags,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make the movers' image from this program, with no Docker
    #[command(subcommand, after_help = "Example:\n  drover image push registry.example.com/drover:0.1.0")]
    Image(image::Command),
    /// Give this cluster credentials for another
    Pair(pair::Args),
    /// Take stock of namespaces, find what depends on what, and draft a plan, changing nothing
    Survey(survey::Args),
    /// Show what a migration would do, and what would stop it, changing nothing
    Plan(plan::Args),
    /// Migrate namespaces, and follow the run to its end
    Migrate(migrate::Args),
    /// Start a throw-away copy on the destination, cut off from the world, check it, and remove it
    Rehearse(rehearse::Args),
    /// Compare the two sides, every object and every file, changing neither
    Audit(audit::Args),
    /// Remove a source that has been cut over, and what Drover left for it
    Retire(retire::Args),
    /// Tell a cutover that is waiting to go
    Proceed(proceed::Args),
    /// Pause a MigrationPlan, approve a wave, or retry or skip a group
    Steer(steer::Args),
    /// Stop a run, undo what it was doing to the source, and keep its record
    Cancel(cancel::Args),
    /// List migrations, plans, schedules, actions, pairs, bridges or AppWrappers
    Get(get::Args),
    /// Say what failed, why, and what to do about it
    Describe(describe::Args),
    /// Reach the daemon's web page through a port-forward
    Dashboard(dashboard::Args),
    /// Start the parked applications of a namespace
    Activate(activate::StartArgs),
    /// Park the migrated applications of a namespace
    Deactivate(activate::ParkArgs),
    /// Make the standby on this cluster the active side
    Failover(action::OverArgs),
    /// Make the source the active side again, with what was written here
    Failback(action::BackArgs),
    /// Remove the bridges of Services, at both ends
    Unbridge(unbridge::Args),
    /// Carry the bridges of local runs that have no direct path
    Tunnel(tunnel::Args),
    /// Move claims to another storage class, or a smaller size, within one cluster
    Reclass(reclass::Args),
    /// Make directory DST a mirror of SRC, as a volume is copied
    Copy(copy::Args),
    /// Run the controllers
    Daemon(daemon::Args),
    /// Modify and expand a CSI driver's volumes, in place of the stock resizer
    Resizer(resizer::Args),
    /// Print the CustomResourceDefinitions
    #[command(after_help = "Example:\n  drover crds | kubectl apply --server-side --filename -")]
    Crds,
    /// Work with the daemon's settings
    #[command(subcommand, after_help = "Example:\n  drover config check drover.toml")]
    Config(config::Command),
    /// Print a script that completes commands and flags
    #[command(
        after_help = "Example:\n  drover completions bash > ~/.local/share/bash-completion/completions/drover"
    )]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Run one end of a volume copy, as a mover pod does
    #[command(hide = true)]
    Mover(mover::Args),
    /// Run one end of a bridge, as a relay pod does
    #[command(hide = true)]
    Relay(relay::Args),
}

/// Runs the command that this process was given.
pub fn main() -> ExitCode {
    let cli = Cli::from_arguments();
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
            remark!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

impl Cli {
    fn from_arguments() -> Self {
        let arguments = resizer::respell(&Self::command(), std::env::args_os());
        let is_a_plugin =
            arguments.first().is_some_and(|program| Path::new(program).ends_with("kubectl-drover"));
        let command = if is_a_plugin { Self::command().bin_name("kubectl drover") } else { Self::command() };
        Self::from_arg_matches(&command.get_matches_from(arguments)).unwrap_or_else(|error| error.exit())
    }

    async fn run(self) -> anyhow::Result<ExitCode> {
        let connection = &self.connection;
        let outcome = match self.command {
            Command::Plan(args) => return plan::run(args, connection).await,
            Command::Survey(args) => survey::run(args, connection).await,
            Command::Image(command) => image::run(command).await,
            Command::Pair(args) => pair::run(args, connection).await,
            Command::Migrate(args) => migrate::run(args, connection).await,
            Command::Rehearse(args) => rehearse::run(args, connection).await,
            Command::Audit(args) => audit::run(args, connection).await,
            Command::Retire(args) => retire::run(args, connection).await,
            Command::Proceed(args) => proceed::run(args, connection).await,
            Command::Steer(args) => steer::run(args, connection).await,
            Command::Cancel(args) => cancel::run(args, connection).await,
            Command::Get(args) => get::run(args, connection).await,
            Command::Describe(args) => describe::run(args, connection).await,
            Command::Dashboard(args) => dashboard::run(args, connection).await,
            Command::Activate(args) => activate::start(args, connection).await,
            Command::Deactivate(args) => activate::park(args, connection).await,
            Command::Failover(args) => action::fail_over(args, connection).await,
            Command::Failback(args) => action::fail_back(args, connection).await,
            Command::Unbridge(args) => unbridge::run(args, connection).await,
            Command::Tunnel(args) => tunnel::run(args, connection).await,
            Command::Reclass(args) => reclass::run(args, connection).await,
            Command::Copy(args) => return copy::run(args).await,
            Command::Daemon(args) => daemon::run(args, connection).await,
            Command::Resizer(args) => resizer::run(args, connection).await,
            Command::Crds => crds::run(),
            Command::Config(command) => config::run(command),
            Command::Completions { shell } => complete(shell),
            Command::Mover(args) => mover::run(args).await,
            Command::Relay(args) => relay::run(args).await,
        };
        outcome.map(|()| ExitCode::SUCCESS)
    }
}

fn complete(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "drover", &mut script);
    say(String::from_utf8(script)?.trim_end());
    Ok(())
}
