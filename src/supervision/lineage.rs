//! What a task inherits: the actor above it, and the tenure of the leader that it works for.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::Instant;

tokio::task_local! {
    static LINEAGE: Lineage;
}

#[derive(Clone, Default)]
pub(super) struct Lineage {
    pub actor: Option<u64>,
    tenure: Option<Arc<Mutex<Option<Instant>>>>,
}

/// Until when a leader may act. It ends when this is dropped.
pub struct Tenure(Arc<Mutex<Option<Instant>>>);

impl Lineage {
    pub fn current() -> Self {
        LINEAGE.try_with(Self::clone).unwrap_or_default()
    }

    pub fn below(actor: u64) -> Self {
        Self { actor: Some(actor), ..Self::current() }
    }

    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        LINEAGE.scope(self, work)
    }
}

impl Tenure {
    pub fn until(end: Instant) -> Self {
        Self(Arc::new(Some(end).into()))
    }

    pub fn end(&self) -> Instant {
        self.0.lock().unwrap_or_else(Instant::now)
    }

    pub fn extend(&self, end: Instant) {
        self.0.lock().iter_mut().for_each(|current| *current = end);
    }

    /// For good.
    pub fn end_now(&self) {
        *self.0.lock() = None;
    }

    pub async fn cover<F: Future>(&self, work: F) -> F::Output {
        Lineage { tenure: Some(self.0.clone()), ..Lineage::current() }.scope(work).await
    }

    /// Whether the calling task works for a leader whose time is up. A process that was frozen
    /// may wake any of its tasks before the one that would notice.
    pub fn has_lapsed() -> bool {
        Lineage::current().tenure.is_some_and(|end| end.lock().is_none_or(|end| end <= Instant::now()))
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.end_now();
    }
}

/// Starts a task, on the actors' thread, with the lineage of this one.
pub fn spawn<F: Future + 'static>(work: F) -> JoinHandle<F::Output> {
    actix::spawn(Lineage::current().scope(work))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_task_that_outlives_its_leader_has_no_tenure() {
        actix::System::new().block_on(async {
            let tenure = Tenure::until(Instant::now() + Duration::from_secs(3600));
            assert!(!tenure.cover(async { spawn(async { Tenure::has_lapsed() }).await }).await.unwrap());
            let straggler = tenure.cover(async { Some(spawn(async { Tenure::has_lapsed() })) }).await;
            drop(tenure);
            assert!(straggler.unwrap().await.unwrap() && !Tenure::has_lapsed());
        });
    }
}
