//! A limit shared fairly between owners.
//!
//! A freed permit goes to the waiting owner that holds the fewest, and among equals to the one
//! served longest ago. A first-come queue would let one run's backlog starve the rest.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Clone)]
pub struct Permits(Arc<Mutex<Pool>>);

/// One owner's way to a limit.
#[derive(Clone)]
pub struct Share {
    permits: Permits,
    owner: Arc<str>,
}

/// Returned to the pool when dropped.
pub struct Permit(Share);

struct Pool {
    free: usize,
    accounts: HashMap<Arc<str>, Account>,
    grants: u64,
}

#[derive(Default)]
struct Account {
    held: usize,
    last_grant: u64,
    waiting: VecDeque<oneshot::Sender<Permit>>,
}

impl Permits {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Pool { free: limit, accounts: HashMap::new(), grants: 0 })))
    }

    pub fn share(&self, owner: &str) -> Share {
        Share { permits: self.clone(), owner: owner.into() }
    }

    /// Whether any share, permit or other handle of this pool exists.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    fn hand_out(&self) {
        loop {
            let Some((owner, waiter)) = self.0.lock().grant() else { return };
            // If the waiter has just left, the permit drops here and comes round again.
            let _ = waiter.send(Permit(Share { permits: self.clone(), owner }));
        }
    }
}

impl Pool {
    fn grant(&mut self) -> Option<(Arc<str>, oneshot::Sender<Permit>)> {
        if self.free == 0 {
            return None;
        }
        self.accounts.retain(|_, account| {
            while account.waiting.pop_front_if(|waiter| waiter.is_closed()).is_some() {}
            account.held > 0 || !account.waiting.is_empty()
        });
        let waiting = self.accounts.iter_mut().filter(|(_, account)| !account.waiting.is_empty());
        let (owner, account) = waiting.min_by_key(|(_, account)| (account.held, account.last_grant))?;
        self.free -= 1;
        self.grants += 1;
        account.held += 1;
        account.last_grant = self.grants;
        Some((owner.clone(), account.waiting.pop_front()?))
    }
}

impl Share {
    pub async fn acquire(&self) -> Permit {
        let (waiter, permit) = oneshot::channel();
        {
            let mut pool = self.permits.0.lock();
            // A newcomer queues behind those already waiting, or a stream of newcomers could starve them.
            pool.grants += 1;
            let newcomer = Account { last_grant: pool.grants, ..Account::default() };
            pool.accounts.entry(self.owner.clone()).or_insert(newcomer).waiting.push_back(waiter);
        }
        self.permits.hand_out();
        permit.await.expect("the pool lives as long as this share, and drops no live waiter")
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Share { permits, owner } = &self.0;
        {
            let mut pool = permits.0.lock();
            pool.free += 1;
            if let Some(account) = pool.accounts.get_mut(owner) {
                account.held -= 1;
            }
        }
        permits.hand_out();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::time::Duration;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_latecomer_shares_equally_with_a_backlog() {
        let permits = Permits::new(4);
        let (order, held, peak) = (RefCell::new(String::new()), Cell::new(0), Cell::new(0));
        let work = async |owner: &str| {
            let _permit = permits.share(owner).acquire().await;
            order.borrow_mut().push_str(owner);
            peak.set(peak.get().max(held.replace(held.get() + 1) + 1));
            tokio::time::sleep(Duration::from_secs(1)).await;
            held.set(held.get() - 1);
        };
        join_all([["a"; 20].as_slice(), &["b"; 4]].concat().into_iter().map(work)).await;
        assert_eq!(peak.get(), 4);
        assert!(order.borrow().rfind('b').unwrap() < 12, "{}", order.borrow());
    }

    #[tokio::test]
    async fn abandoned_waiters_leak_nothing() {
        let permits = Permits::new(1);
        let share = permits.share("a");
        let held = share.acquire().await;
        for _ in 0..100_000 {
            assert!(share.acquire().now_or_never().is_none());
        }
        let mut granted_but_unclaimed = Box::pin(share.acquire());
        assert!((&mut granted_but_unclaimed).now_or_never().is_none());
        drop(held);
        drop(granted_but_unclaimed);
        assert!(permits.share("b").acquire().now_or_never().is_some());
        assert!(permits.0.lock().accounts.is_empty());
    }
}
