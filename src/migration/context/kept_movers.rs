//! The movers that schedules keep between their runs.

use std::cell::RefCell;
use std::collections::HashMap;

use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::api::ObjectRef;
use crate::supervision::Permit;

#[derive(Default)]
pub struct KeptMovers {
    /// Each with the permits of its journal.
    by_sender: RefCell<HashMap<ObjectRef, (Vec<Permit>, DropGuard)>>,
    /// Tells the sweeper that a schedule has ceased to keep its own.
    pub given_up: Notify,
}

impl KeptMovers {
    /// The token is cancelled once they are taken.
    pub fn put(&self, sender: ObjectRef, permits: Vec<Permit>) -> CancellationToken {
        let taken = CancellationToken::new();
        self.by_sender.borrow_mut().insert(sender, (permits, taken.clone().drop_guard()));
        taken
    }

    pub fn take(&self, sender: &ObjectRef) -> Vec<Permit> {
        self.by_sender.borrow_mut().remove(sender).map(|(permits, _)| permits).unwrap_or_default()
    }
}
