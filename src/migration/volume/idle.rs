//! The movers of a run that are only waiting for a further pass.

use std::cell::RefCell;
use std::collections::HashMap;

use futures::future::try_join_all;

use super::end::End;
use crate::supervision::Failure;

/// By the UID of their claim. Any of them may be removed: the next pass then starts others.
#[derive(Default)]
pub struct IdleMovers(RefCell<HashMap<String, Vec<End>>>);

impl IdleMovers {
    pub fn keep(&self, claim: &str, movers: Vec<End>) {
        self.0.borrow_mut().insert(claim.to_owned(), movers);
    }

    /// They are at work again.
    pub fn forget(&self, claim: &str) {
        self.0.borrow_mut().remove(claim);
    }

    pub fn has(&self, claim: &str) -> bool {
        self.0.borrow().contains_key(claim)
    }

    pub async fn dismiss(&self, claim: &str) -> Result<(), Failure> {
        let movers = self.0.borrow_mut().remove(claim).unwrap_or_default();
        try_join_all(movers.iter().map(End::delete)).await.map(drop)
    }

    /// For when they keep another claim's movers from starting.
    pub async fn dismiss_all(&self) -> Result<(), Failure> {
        try_join_all(self.0.take().values().flatten().map(End::delete)).await.map(drop)
    }
}
