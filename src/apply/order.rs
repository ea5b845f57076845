//! What an apply actor is asked, and what it answers.

use std::sync::Arc;

use actix::Message;

use crate::api::Object;
use crate::plan::{Item, Links, Planner, Step};
use crate::supervision::Result;

#[derive(Clone, Message)]
#[rtype("Result<Applied>")]
pub struct Order {
    pub item: Arc<Item>,
    pub links: Links,
    /// A listing found no such object, so the first attempt need not look.
    pub believed_absent: bool,
}

#[derive(Clone)]
pub enum Applied {
    Present {
        uid: String,
        change: Change,
        note: Option<String>,
    },
    /// It has been changed on the destination, and stays so.
    Kept {
        uid: String,
        reason: String,
    },
    Skipped(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Created,
    Updated,
    Recreated,
    Unchanged,
}

/// Says what is to be done with an item. Unless it says more, that is done as it stands or not at all.
pub trait Judge {
    fn decide(&self, item: &Item, links: &Links, live: Option<&Object>) -> Step;

    /// The planner of a migration, which may find another way when the server refuses one.
    fn planner(&self) -> Option<&Planner> {
        None
    }
}

impl Order {
    /// For an object about which nothing is known yet.
    pub fn new(item: impl Into<Arc<Item>>) -> Self {
        Self { item: item.into(), links: Links::Unknown, believed_absent: false }
    }
}

impl Judge for Planner {
    fn decide(&self, item: &Item, links: &Links, live: Option<&Object>) -> Step {
        Self::decide(self, item, links, live)
    }

    fn planner(&self) -> Option<&Planner> {
        Some(self)
    }
}
