//! The supervised actors and tasks of this process, for people to look at.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::lineage::Lineage;

/// By the order of their starting, so that a parent comes before its children.
static ACTORS: Mutex<BTreeMap<u64, ActorView>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub struct ActorView {
    pub id: u64,
    pub parent: Option<u64>,
    pub role: &'static str,
    pub name: String,
    pub activity: Activity,
    pub since: Instant,
    pub restarts: u32,
}

#[derive(Clone, PartialEq)]
pub enum Activity {
    Idle,
    AwaitingPermit,
    Working,
    /// After this failure.
    BackingOff(String),
}

/// A place in the tree, which is given up when this is dropped.
pub(super) struct Node {
    pub id: u64,
}

pub fn actors() -> Vec<ActorView> {
    ACTORS.lock().values().cloned().collect()
}

impl Node {
    pub fn new(role: &'static str, name: String) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (id, parent) = (NEXT.fetch_add(1, Ordering::Relaxed), Lineage::current().actor);
        let (activity, since) = (Activity::Idle, Instant::now());
        ACTORS.lock().insert(id, ActorView { id, parent, role, name, activity, since, restarts: 0 });
        Self { id }
    }

    pub fn enter(&self, activity: Activity) {
        if let Some(view) = ACTORS.lock().get_mut(&self.id) {
            view.restarts = view.restarts.saturating_add(matches!(activity, Activity::BackingOff(_)).into());
            (view.activity, view.since) = (activity, Instant::now());
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        ACTORS.lock().remove(&self.id);
    }
}
