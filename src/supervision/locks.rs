//! Locks on sets of keys. A set is taken whole or not at all, so holders cannot deadlock.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::Notify;

pub trait Conflict {
    fn conflicts_with(&self, other: &Self) -> bool;
}

pub struct Locks<K> {
    held: RefCell<Vec<Rc<[K]>>>,
    released: Notify,
}

/// Released when dropped.
pub struct Lock<'a, K> {
    locks: &'a Locks<K>,
    keys: Rc<[K]>,
}

impl<K: Conflict> Locks<K> {
    pub fn new() -> Self {
        Self { held: RefCell::default(), released: Notify::new() }
    }

    pub async fn take(&self, keys: Vec<K>) -> Lock<'_, K> {
        let is_wanted = |held: &K| keys.iter().any(|key| key.conflicts_with(held));
        while self.held.borrow().iter().any(|set| set.iter().any(is_wanted)) {
            self.released.notified().await;
        }
        let keys: Rc<[K]> = keys.into();
        self.held.borrow_mut().push(keys.clone());
        Lock { locks: self, keys }
    }
}

impl<K> Drop for Lock<'_, K> {
    fn drop(&mut self) {
        self.locks.held.borrow_mut().retain(|set| !Rc::ptr_eq(set, &self.keys));
        self.locks.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    impl Conflict for char {
        fn conflicts_with(&self, other: &Self) -> bool {
            self == other
        }
    }

    #[test]
    fn a_waiter_holds_none_of_its_keys() {
        let locks = Locks::new();
        let first = locks.take(vec!['a']).now_or_never().unwrap();
        let mut second = Box::pin(locks.take(vec!['b', 'a']));
        assert!((&mut second).now_or_never().is_none());
        assert!(locks.take(vec!['b']).now_or_never().is_some());
        drop(first);
        assert!(second.now_or_never().is_some());
    }
}
