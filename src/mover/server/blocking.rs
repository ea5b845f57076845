//! Blocking work that stops with its caller.

use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::mover::memory::Check;
use crate::mover::{MoverError, Result};

/// Runs blocking work, and hands it a check that fails once its caller has gone.
pub async fn until_cancelled<T: Send + 'static>(
    cancel: CancellationToken,
    work: impl FnOnce(Check<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let check = move || if cancel.is_cancelled() { Err(MoverError::Replaced) } else { Ok(()) };
    spawn_blocking(move || work(&check)).await.map_err(MoverError::lost)?
}
