//! Retiring a source that has been cut over, with the user's own rights: proving that it can go, listing what that
//! takes, and carrying the list out.

mod finalizers;
mod list;
mod objects;
mod proof;
mod removal;

pub use self::list::{Action, Retirement, Side};
pub use self::proof::Sides;
