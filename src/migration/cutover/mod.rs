//! A cutover: copy while the source runs, stop it, send the rest, and start the destination.
//! [`steps`] has that in one function, with the point of no return. [`decision`] stores which way it went.
//!
//! Invariants:
//! - The source is stopped only while the [`Decision`] is `Stopping`, and the destination is
//!   started only once it is `Switched`, which is for good.
//! - Whatever interrupts a run that is `Stopping`, the source is brought back before anything else.

mod brief_stop;
mod decision;
mod destination;
mod downtime;
mod images;
mod rollback;
mod source;
mod steps;
mod warm;

pub use self::brief_stop::copy_with_a_brief_stop;
pub use self::decision::{Decision, has_switched};
pub use self::destination::resume;
pub use self::rollback::{describe_end, roll_back_unless_switched};
pub use self::steps::cut_over;
