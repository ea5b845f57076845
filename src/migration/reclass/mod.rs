//! A reclass: a brief stop whose destination is the source's own namespace, and which ends by swapping the volumes.
//!
//! [`steps`] tells that in one function. The planner knows only the chosen claims and their users, and gives each
//! claim a temporary one to be copied to.

mod checks;
mod leftovers;
mod placement;
mod steps;

pub use self::leftovers::take_stock;
pub use self::steps::reclass;
