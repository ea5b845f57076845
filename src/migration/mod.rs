//! Migrations and ClusterPairs.
//!
//! Start at `run/execute.rs`, which has the steps of a migration, and at `cutover/steps.rs`.
//! `docs/architecture.md` says what each folder is for, and which may import which.

mod actor;
mod admission;
mod audit;
mod bridging;
mod claim;
mod context;
mod controllers;
mod copy;
mod cutover;
mod local;
mod movers;
mod objects;
mod overwrites;
mod pair;
mod planning;
mod preflight;
mod reclass;
mod rehearsal;
mod rivals;
mod rules;
mod run;
mod snapshot_groups;
mod status;
mod swap;
mod sweeper;
mod tunnels;
mod usage;
mod validator;
mod volume;

pub use self::context::{Local, Shared, Store};
pub use self::controllers::{serve_migrations, serve_the_rest};
pub use self::cutover::has_switched;
pub use self::status::{Entry, brief, read_report};
