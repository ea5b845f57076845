//! One claim's copy: its actor, and the steps that the actor takes.
//!
//! [`pass`] says what happens when a mover dies.

mod actor;
mod blank_volume;
mod commands;
mod destination_claim;
mod finish;
mod forecast;
pub mod guard;
mod handle;
mod journal;
mod keeping;
mod pass;
pub mod record;
mod reverse_sync;
mod room;
pub mod snapshot;
mod source_pods;
mod state;
mod transfer;

pub use self::commands::{Finish, Pass, Priority, Reading, ReverseSync};
pub use self::destination_claim::{ensure_destination_claim, read_supply};
pub use self::handle::VolumeHandle;
pub use self::snapshot::Snapshot;
pub use self::source_pods::leaves_node;
pub use self::state::Batch;
