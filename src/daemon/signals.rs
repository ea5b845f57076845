//! Stopping when told to, and in time.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

/// How long runs may take to release their applications. A pod gets 30 seconds by default.
const GRACE: Duration = Duration::from_secs(25);

/// Runs `work`, which must end soon after a signal has cancelled `stopping`.
pub async fn until_stopped(
    stopping: &CancellationToken,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        info!("stopping");
        stopping.cancel();
        tokio::time::sleep(GRACE).await;
        warn!("stopping before all the work was put down; the next process will take it up");
        Ok(())
    };
    tokio::select! {
        outcome = work => outcome,
        outcome = shutdown => outcome,
    }
}
