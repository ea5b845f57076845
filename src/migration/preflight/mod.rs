//! Finding out beforehand what a run would do, and what would stop it. Nothing here writes,
//! except as a server's dry run.
//!
//! To add a check, write a function that takes a `Preflight`, and list it in [`suites`].

mod capacity;
mod classes;
mod context;
mod leftovers;
mod namespaces;
mod objects;
mod pods;
mod probe;
mod source;
mod suites;
mod transformations;
mod volumes;
mod writers;

pub use self::suites::{before_a_cutover, before_a_stop, dry_run, report_cheaply};
pub use self::transformations::check_transformations;
pub use self::volumes::refuse_uncopyable;
