//! A limit shared fairly between owners.
//!
//! A freed permit goes to the waiting owner that holds the fewest, and among equals to the one
//! served longest ago. A first-come queue would let one run's backlog starve the rest.
//!
//! Fairness is no help while nothing is freed, as when a destination has stalled. So where there
//! are several destinations, each must leave some permits for the others.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// A destination may hold this many times what is free: 3/4 if it is alone, and the next 3/4 of the rest.
const GREED: usize = 3;

#[derive(Clone)]
pub struct Permits(Arc<Mutex<Pool>>);

/// One owner's way to a limit.
#[derive(Clone)]
pub struct Share {
    permits: Permits,
    owner: Owner,
}

/// Returned to the pool when dropped.
pub struct Permit(Share);

pub struct Usage {
    pub limit: usize,
    pub in_use: usize,
    pub waiting: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Owner {
    name: Arc<str>,
    destination: Option<Arc<str>>,
    is_urgent: bool,
}

#[derive(Default)]
struct Pool {
    limit: usize,
    in_use: usize,
    leaves_room: bool,
    accounts: HashMap<Owner, Account>,
    grants: u64,
    queued: Arc<Notify>,
}

#[derive(Default)]
struct Account {
    held: usize,
    last_grant: u64,
    waiting: VecDeque<oneshot::Sender<Permit>>,
}

impl Permits {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Pool { limit, ..Pool::default() })))
    }

    pub fn share(&self, owner: &str) -> Share {
        Share {
            permits: self.clone(),
            owner: Owner { name: owner.into(), destination: None, is_urgent: false },
        }
    }

    pub fn are_all_taken(&self) -> bool {
        let pool = self.0.lock();
        pool.in_use >= pool.limit
    }

    pub fn usage(&self) -> Usage {
        let pool = self.0.lock();
        let waiters = pool.accounts.values().flat_map(|account| &account.waiting);
        Usage {
            limit: pool.limit,
            in_use: pool.in_use,
            waiting: waiters.filter(|waiter| !waiter.is_closed()).count(),
        }
    }

    /// Permits that are held beyond a lower limit stay valid.
    pub fn set_limit(&self, limit: usize) {
        if std::mem::replace(&mut self.0.lock().limit, limit) < limit {
            self.hand_out();
        }
    }

    /// Whether no destination may take all the permits.
    pub fn leave_room(&self, leaves_room: bool) {
        self.0.lock().leaves_room = leaves_room;
        self.hand_out();
    }

    fn hand_out(&self) {
        loop {
            let Some((owner, waiter)) = self.0.lock().grant() else { return };
            // If the waiter has just left, the permit drops here and comes round again.
            let _ = waiter.send(Permit(Share { permits: self.clone(), owner }));
        }
    }
}

/// The same limit for each of many things, such as nodes.
pub struct PermitsEach(Mutex<Each>);

#[derive(Default)]
struct Each {
    limit: usize,
    leaves_room: bool,
    pools: HashMap<String, Permits>,
}

impl PermitsEach {
    pub fn new(limit: usize) -> Self {
        Self(Mutex::new(Each { limit, ..Each::default() }))
    }

    pub fn of(&self, thing: &str) -> Permits {
        let Each { limit, leaves_room, pools } = &mut *self.0.lock();
        pools.retain(|_, pool| Arc::strong_count(&pool.0) > 1);
        let new = || Pool { limit: *limit, leaves_room: *leaves_room, ..Pool::default() };
        pools.entry(thing.to_owned()).or_insert_with(|| Permits(Arc::new(new().into()))).clone()
    }

    pub fn set_limit(&self, limit: usize) {
        let mut each = self.0.lock();
        each.limit = limit;
        each.pools.values().for_each(|pool| pool.set_limit(limit));
    }

    pub fn leave_room(&self, leaves_room: bool) {
        let mut each = self.0.lock();
        each.leaves_room = leaves_room;
        each.pools.values().for_each(|pool| pool.leave_room(leaves_room));
    }
}

impl Pool {
    fn grant(&mut self) -> Option<(Owner, oneshot::Sender<Permit>)> {
        if self.in_use >= self.limit {
            return None;
        }
        self.accounts.retain(|_, account| {
            while account.waiting.pop_front_if(|waiter| waiter.is_closed()).is_some() {}
            account.held > 0 || !account.waiting.is_empty()
        });
        let sated = self.sated_destinations();
        let is_due = |owner: &Owner| {
            owner.is_urgent || !owner.destination.as_ref().is_some_and(|own| sated.contains(own))
        };
        let waiting =
            self.accounts.iter_mut().filter(|(owner, account)| !account.waiting.is_empty() && is_due(owner));
        let (owner, account) =
            waiting.min_by_key(|(owner, account)| (!owner.is_urgent, account.held, account.last_grant))?;
        self.in_use += 1;
        self.grants += 1;
        account.held += 1;
        account.last_grant = self.grants;
        Some((owner.clone(), account.waiting.pop_front()?))
    }

    fn sated_destinations(&self) -> Vec<Arc<str>> {
        let mut held = HashMap::<&Arc<str>, usize>::new();
        for (owner, account) in self.accounts.iter().filter(|_| self.leaves_room) {
            owner
                .destination
                .iter()
                .for_each(|destination| *held.entry(destination).or_default() += account.held);
        }
        let most = GREED.saturating_mul(self.limit - self.in_use);
        held.into_iter()
            .filter(|(_, held)| *held >= most)
            .map(|(destination, _)| destination.clone())
            .collect()
    }
}

impl Share {
    /// For work that waits on this server.
    pub fn toward(mut self, destination: &str) -> Self {
        self.owner.destination = Some(destination.into());
        self
    }

    /// The same owner's way to another limit.
    pub fn of(&self, permits: &Permits) -> Self {
        Self { permits: permits.clone(), owner: self.owner.clone() }
    }

    /// Goes before all others.
    pub fn urgent(mut self) -> Self {
        self.owner.is_urgent = true;
        self
    }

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
        self.permits.0.lock().queued.notify_waiters();
        permit.await.expect("the pool lives as long as this share, and drops no live waiter")
    }
}

impl Permit {
    /// Resolves once somebody waits for one like it, so that it can be kept for as long as nobody does.
    /// Another owner's ordinary work counts only after `grace`.
    pub async fn wanted(&self, grace: Duration) {
        let own = &self.0.owner.name;
        let by_anybody = async {
            if !grace.is_zero() {
                tokio::time::sleep(grace).await;
            }
            self.wanted_by(|_| true).await;
        };
        tokio::select! {
            () = self.wanted_by(|owner| owner.is_urgent || owner.name == *own) => {}
            () = by_anybody => {}
        }
    }

    async fn wanted_by(&self, counts: impl Fn(&Owner) -> bool) {
        let pool = &self.0.permits.0;
        let queued = pool.lock().queued.clone();
        let waits = |(owner, account): (&Owner, &Account)| {
            counts(owner) && account.waiting.iter().any(|waiter| !waiter.is_closed())
        };
        while !pool.lock().accounts.iter().any(waits) {
            queued.notified().await;
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Share { permits, owner } = &self.0;
        {
            let mut pool = permits.0.lock();
            pool.in_use -= 1;
            if let Some(account) = pool.accounts.get_mut(owner) {
                account.held -= 1;
            }
        }
        permits.hand_out();
    }
}

/// Works through `items`, `at_once` at a time, until one fails.
pub async fn try_each<T, E, F>(
    items: impl IntoIterator<Item = T>,
    at_once: usize,
    work: impl FnMut(T) -> F,
) -> Result<(), E>
where
    F: Future<Output = Result<(), E>>,
{
    stream::iter(items).map(Ok).try_for_each_concurrent(at_once, work).await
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
    async fn an_urgent_owner_goes_first() {
        let permits = Permits::new(1);
        let shares = [permits.share("a"), permits.share("b"), permits.share("c").urgent()];
        let [held, mut patient, mut urgent] = shares.each_ref().map(|share| Box::pin(share.acquire()));
        let held = held.await;
        assert!((&mut patient).now_or_never().is_none() && (&mut urgent).now_or_never().is_none());
        drop(held);
        assert!((&mut patient).now_or_never().is_none() && urgent.now_or_never().is_some());
    }

    #[test]
    fn stalled_destinations_leave_room_for_the_next() {
        let permits = Permits::new(32);
        let take_all = |destination: &str| {
            let take =
                |run: usize| permits.share(&run.to_string()).toward(destination).acquire().now_or_never();
            (0..).map_while(take).collect::<Vec<_>>()
        };
        assert_eq!(take_all("alone").len(), 32);
        assert!(Permits::new(usize::MAX).share("").acquire().now_or_never().is_some());
        permits.leave_room(true);
        assert_eq!(["a", "b", "c"].map(take_all).map(|held| held.len()), [24, 6, 2]);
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

    #[tokio::test(start_paused = true)]
    async fn a_grace_holds_off_only_the_ordinary_work_of_others() {
        let (permits, grace) = (Permits::new(1), Duration::from_secs(30));
        let held = permits.share("own").acquire().await;
        for (rival, wait) in
            [(permits.share("other"), 30), (permits.share("other").urgent(), 0), (permits.share("own"), 0)]
        {
            let start = tokio::time::Instant::now();
            tokio::select! {
                _ = rival.acquire() => unreachable!("it is held"),
                () = held.wanted(grace) => assert_eq!(start.elapsed().as_secs(), wait),
            }
        }
    }
}
