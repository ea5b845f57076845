//! A cutover: copy while the source runs, stop it, send the rest, and start the destination.
//!
//! [`steps`] tells that in one function. What may come next is for [`Cutover`](crate::handover::Cutover)
//! to say, and the [`driver`] asks it.

mod brief_stop;
mod destination;
mod downtime;
mod driver;
mod images;
mod jobs;
mod pausing;
mod rebuilt;
mod rollback;
mod source;
mod steps;
mod warm;

pub use self::brief_stop::{copy_with_a_brief_stop, warm_up_for_a_stop};
pub use self::destination::{await_started, let_calls_go, resume};
pub use self::downtime::refuse_another_stop;
pub use self::driver::has_switched;
pub use self::rollback::{describe_end, roll_back_unless_switched};
pub use self::steps::cut_over;
