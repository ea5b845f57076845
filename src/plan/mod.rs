//! Every decision about objects, as plain functions with no I/O.
//!
//! An object read at the source is sighted ([`Planner::sight`]): selected, cleaned, translated
//! and parked. A namespace's sightings are then settled together into [`Item`]s. For each item,
//! [`Planner::decide`] compares it with the destination and says what to write, if anything. All
//! those answers make a [`RunPlan`], which a dry run prints and a real run executes.

pub mod aftermath;
pub mod application;
mod arrivals;
pub mod audit;
pub mod bridging;
pub mod causes;
pub mod classes;
mod clean;
mod converge;
pub mod diff;
pub mod digest;
pub mod diversion;
mod draft;
mod edits;
pub mod effects;
mod essence;
mod field_set;
mod finalizers;
mod finished;
pub mod fitness;
pub mod generated;
pub mod gitops;
pub mod handoff;
pub mod helm;
pub mod hindrances;
pub mod hold;
mod inventory;
pub mod left_behind;
mod managers;
pub mod mentions;
mod merge;
mod needed_claims;
pub mod needs;
pub mod network_policies;
pub mod node_ports;
pub mod operators;
mod order;
pub mod ownership;
pub mod park;
pub mod pauses;
pub mod placement;
mod planner;
pub mod pods;
mod purge;
pub mod quota;
pub mod reclass;
pub mod references;
mod registry;
pub mod rehearsal;
mod remarks;
mod run;
pub mod safeguard;
pub mod scope;
pub mod select;
pub mod selectors;
mod settle;
pub mod signs;
mod skew;
pub mod stand_ins;
pub mod storage;
pub mod supply;
pub mod swap;
mod switch;
pub mod transform;
mod translate;

pub use arrivals::Arrivals;
pub use converge::{Links, Refusal, Step};
pub use draft::{Item, Omission, Omitted};
pub use edits::Objection;
pub use inventory::Inventory;
pub use needed_claims::NeededClaims;
pub use order::Wave;
pub use planner::{Planner, overwrite_entry};
pub use purge::{ClaimUsage, Presence, Purge};
pub use registry::Registry;
pub use run::{Deletion, Intent, Observed, RunPlan, Survey};
pub use settle::{REDONE, Sighting, settle};
pub use skew::Skew;
pub use translate::subject_namespace;
