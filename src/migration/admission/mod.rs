//! From a Migration to a run: finding all that its spec refers to, waiting for its turn, and refusing what is unsafe.

mod admit;
mod connect;
mod marks;
mod reclass;
mod refusals;
mod stashes;
mod transformations;
mod turn;

pub use self::admit::{Admission, admit};
pub use self::connect::connect;
pub use self::marks::{ask_past_ended_runs, check_marks, reserve_destination};
pub use self::refusals::{refuse_to_migrate_onto_itself, refuse_what_is_unsafe};
pub use self::turn::Turn;
