//! `drover relay`: one end of a bridge, as it runs in a pod.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use crate::relay::{self, Options};

#[derive(clap::Args)]
pub struct Args {
    /// The file that says what to bridge
    #[arg(long, value_name = "FILE")]
    settings: PathBuf,

    /// The directory that holds this end's keys
    #[arg(long, value_name = "DIRECTORY")]
    keys: PathBuf,

    /// For an entrance: which of the exit's targets it stands for
    #[arg(long, value_name = "INDEX", default_value_t = 0)]
    target: u16,

    /// Listen on this address only
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,

    /// Go on taking calls for this long after SIGTERM, until nodes and DNS caches have forgotten the pod
    #[arg(long, value_name = "DURATION", default_value = "35s", value_parser = humantime::parse_duration)]
    linger: Duration,
}

pub async fn run(Args { settings, keys, target, address, linger }: Args) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let closing = async {
        terminate.recv().await;
        tokio::time::sleep(linger).await;
    };
    Ok(relay::run(Options { settings, keys, target, address }, closing).await?)
}
