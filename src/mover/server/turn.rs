//! One pass at a time, the newest winning.

use std::sync::{Mutex, PoisonError};

use tokio::sync::{Mutex as AsyncMutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use crate::mover::{MoverError, Result};

/// Guards a `T` that only the current pass may use.
#[derive(Default)]
pub struct Turns<T> {
    newest: Mutex<CancellationToken>,
    resource: AsyncMutex<T>,
}

impl<T> Turns<T> {
    pub fn new(resource: T) -> Self {
        Self { newest: Mutex::default(), resource: AsyncMutex::new(resource) }
    }

    /// Cancels the current holder and waits for it to let go. `cancel` fires when our own turn is up.
    pub async fn take(&self, cancel: &CancellationToken) -> Result<MutexGuard<'_, T>> {
        let ours = cancel.clone();
        std::mem::replace(&mut *self.newest.lock().unwrap_or_else(PoisonError::into_inner), ours).cancel();
        cancel.run_until_cancelled(self.resource.lock()).await.ok_or(MoverError::Replaced)
    }
}
