//! Stage `Volumes`: the two ways in which a claim's data reaches the destination.

mod actor;
mod binding;
mod checks;
mod claim;
mod class;
mod copy;
mod end;
mod guard;
mod manifests;
mod movers;
mod reattach;
mod record;
mod room;
mod route;
mod survey;
mod sweep;
mod transfer;
mod tunnel;

pub use self::copy::Copier;
pub use self::guard::started_workloads;
pub use self::reattach::Reattach;
pub use self::sweep::{sweep_destination, sweep_source};
use super::inventory::Inventory;
use crate::supervision::Failure;

/// A driver reports its progress to the migration actor. Dropping one of its futures cancels it.
pub trait Driver {
    /// Finds what would make it fail, before anything is written.
    async fn check(&self) -> Result<(), Failure>;

    /// Moves whatever data it must, with the rules where they belong, and reads the objects.
    async fn start(&self) -> Result<Inventory, Failure>;

    /// Leaves in the inventory only those bound claims whose data the destination can reach.
    async fn rewrite(&self, inventory: &mut Inventory) -> Result<(), Failure>;

    /// Reports on what the destination does in its own time, once the objects are applied.
    async fn follow_up(&self) -> Result<(), Failure> {
        Ok(())
    }
}
