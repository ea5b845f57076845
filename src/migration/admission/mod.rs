//! From a Migration to a run: finding all that its spec refers to, waiting for its turn, and refusing what is unsafe.

mod admit;
mod connect;
mod refusals;
mod transformations;
mod turn;

pub use self::admit::{Admission, admit};
pub use self::connect::connect;
pub use self::refusals::{refuse_a_stale_source, refuse_what_is_unsafe};
pub use self::turn::Turn;
