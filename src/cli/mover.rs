//! `drover mover`: one end of a volume copy, as it runs in a pod.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::output::say;
use crate::mover::{
    self, Budget, CONTROL_PORT, DATA_PORT, KeyFiles, MEMORY_LIMIT, Role, Server, ServerOptions, witness,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    end: End,
}

#[derive(clap::Subcommand)]
enum End {
    /// Read a volume and send it when the daemon asks
    Send(Options),
    /// Write what the sender sends into a volume
    Receive(Options),
    /// Do nothing until stopped, as a pod that only stands in for an application does
    Wait,
    /// Take every call until stopped, so that other pods can tell whether they are cut off
    Witness,
    /// Succeed once a witness answers
    Reach(Call),
    /// Succeed once it does not
    Miss(Call),
    /// Deal with the changes that an interrupted run left staged in a volume
    Settle {
        #[arg(long)]
        path: PathBuf,
        /// Apply them, given their pass's checkpoint; otherwise they are discarded
        #[arg(long, value_name = "CHECKPOINT")]
        commit: Option<String>,
        /// Where to write the new checkpoint
        #[arg(long, value_name = "FILE", default_value = "/dev/termination-log")]
        report: PathBuf,
    },
}

#[derive(clap::Args)]
struct Call {
    witness: SocketAddr,
    /// Fail after this long
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    within: Duration,
}

#[derive(clap::Args)]
struct Options {
    /// The volume: a directory or a block device
    #[arg(long)]
    path: PathBuf,

    /// The directory that holds this transfer's keys
    #[arg(long, value_name = "DIRECTORY")]
    keys: PathBuf,

    /// Listen for the other mover on this address only
    #[arg(long, value_name = "IP")]
    data_address: Option<IpAddr>,

    /// The port for the other mover
    #[arg(long, value_name = "PORT", default_value_t = DATA_PORT)]
    data_port: u16,

    /// The port for the daemon, on 127.0.0.1
    #[arg(long, value_name = "PORT", default_value_t = CONTROL_PORT)]
    control_port: u16,

    /// Exit after this long without a control connection or a transfer
    #[arg(long, value_name = "DURATION", default_value = "6h", value_parser = humantime::parse_duration)]
    idle_exit: Duration,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // As PID 1, a process is deaf to any signal that it does not handle.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (role, Options { path, keys, data_address, data_port, control_port, idle_exit }) = match args.end {
        End::Send(options) => (Role::Sender, options),
        End::Receive(options) => (Role::Receiver, options),
        End::Settle { path, commit: None, .. } => return Ok(mover::discard(&path)?),
        End::Settle { path, commit: Some(checkpoint), report } => {
            mover::check_unwritten(&path, &checkpoint)?;
            std::fs::write(report, mover::commit(&path, &checkpoint, &|| Ok(()))?.checkpoint)?;
            return Ok(mover::tidy(&path)?);
        }
        End::Reach(Call { witness, within }) => {
            return timeout(within, witness::until_reached(witness))
                .await
                .context("the witness does not answer");
        }
        End::Miss(Call { witness, within }) => {
            return timeout(within, witness::until_cut_off(witness))
                .await
                .context("this pod has not been cut off");
        }
        End::Witness => tokio::select! {
            Err(error) = witness::take_calls() => return Err(error.into()),
            _ = terminate.recv() => return Ok(()),
        },
        End::Wait => {
            terminate.recv().await;
            return Ok(());
        }
    };
    let keys = KeyFiles::read(&keys)?;
    let memory = std::env::var(MEMORY_LIMIT).ok().and_then(|bytes| bytes.parse().ok());
    let budget = Budget::within(memory.unwrap_or(1 << 30));
    let server = Server::bind(ServerOptions {
        role,
        path,
        keys,
        data_address,
        data_port,
        control_port,
        idle_exit,
        budget,
    })?;
    say(format_args!("data on {}, control on {}", server.data_address()?, server.control_address()?));

    tokio::select! {
        () = server.run() => return Ok(()),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    // Returning would wait for a thread that may be deep in a flush. A pass is safe to cut anywhere.
    std::process::exit(0)
}
