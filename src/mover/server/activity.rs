//! Notices when a mover has been forgotten.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// Counts the control connections and transfers under way.
#[derive(Clone, Default)]
pub struct Activity(watch::Sender<usize>);

/// Keeps the mover alive until dropped.
pub struct Busy(Activity);

impl Activity {
    pub fn begin(&self) -> Busy {
        self.0.send_modify(|count| *count += 1);
        Busy(self.clone())
    }

    pub async fn idle_for(&self, period: Duration) {
        let mut count = self.0.subscribe();
        while timeout(period, count.changed()).await.is_ok() || *count.borrow() > 0 {}
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures::poll;
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn idleness_counts_from_the_end_of_the_last_activity() {
        let (activity, minute) = (Activity::default(), Duration::from_secs(60));
        let mut idle = std::pin::pin!(activity.idle_for(60 * minute));
        let busy = activity.begin();
        assert!(poll!(&mut idle).is_pending());
        advance(90 * minute).await;
        assert!(poll!(&mut idle).is_pending());

        advance(30 * minute).await;
        drop(busy);
        assert!(poll!(&mut idle).is_pending());
        advance(59 * minute).await;
        assert!(poll!(&mut idle).is_pending());
        advance(2 * minute).await;
        assert!(poll!(&mut idle).is_ready());
    }
}
