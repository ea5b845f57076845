//! Swapping the volumes of a reclass under their claims' names. See [`swap`](crate::plan::swap) for the record.
//!
//! Only the attempt that has seen the application stay stopped takes the steps up to the point of no return, in
//! [`begin`]. The rest is in [`settle`], which comes before every start of the source, however its run has ended.

mod begin;
mod removal;
mod settle;

pub use self::begin::{begin, dry_run};
pub use self::settle::settle;
