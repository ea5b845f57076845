//! Finding out beforehand what a run would do, and what would stop it. Nothing here writes,
//! except as a server's dry run, and but for the pods of `probe` and `stand_ins`.
//!
//! To add a check, write a function that takes a `Preflight`, and list it in [`suites`].

mod bridges;
mod capacity;
mod census;
mod claims;
mod classes;
mod context;
mod draws;
mod gitops;
mod leftovers;
mod namespaces;
mod objects;
mod operators;
mod pods;
mod probe;
mod references;
mod source;
mod stand_ins;
mod stopped_operators;
mod suites;
mod supply;
mod transformations;
mod volumes;
mod writers;

pub use self::census::report_left_behind;
pub use self::claims::recheck_claims;
pub use self::context::Preflight;
pub use self::stand_ins::{Placements, place_stand_ins};
pub use self::suites::{before_a_cutover, before_a_stop, dry_run, report_cheaply};
pub use self::transformations::check_transformations;
pub use self::volumes::refuse_uncopyable;
