//! Bringing one object to what was planned, and the few other writes that several features share.

mod actor;
mod attempt;
pub mod movers;
mod order;
mod users;

pub use self::actor::Applier;
pub use self::attempt::{Attempt, Rejection, Trace, redact};
pub use self::order::{Applied, Change, Judge, Order};
pub use self::users::claim_users;
