//! Stage `Volumes`: the two ways in which a claim's data reaches the destination.

mod actor;
mod attempt;
mod binding;
mod checks;
mod claim;
mod class;
mod comeback;
mod commit;
mod copy;
mod end;
mod group;
mod guard;
mod idle;
mod instant;
mod manifests;
mod movers;
mod orphans;
mod passes;
mod probe;
mod pull;
mod reattach;
mod record;
mod room;
mod route;
mod snapshot;
mod survey;
mod sweep;
mod transfer;
mod tunnel;
mod unfit;

use std::rc::Rc;

pub use self::claim::Volume;
pub use self::copy::Copier;
pub use self::guard::started_workloads;
pub use self::orphans::{serve_orphans, sweep_orphans};
pub use self::passes::Passes;
pub use self::probe::probe;
pub use self::pull::Puller;
pub use self::reattach::Reattach;
pub use self::survey::Usage;
pub use self::sweep::{sweep_destination, sweep_source};
use super::inventory::Inventory;
use crate::api::Finding;
use crate::supervision::Failure;

/// A driver reports its progress to the migration actor. Dropping one of its futures cancels it.
pub trait Driver {
    /// The claims whose data it copies.
    fn volumes(&self) -> &[Rc<Volume>] {
        &[]
    }

    /// Whether pods are using claims that it has yet to copy, and that must be of one instant.
    fn has_running_writers(&self) -> bool {
        false
    }

    /// Finds what would make the whole run fail, before anything is written.
    async fn check(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// All that it can foresee. `venue` gives the namespace in which to rehearse for a destination's.
    async fn inspect(
        &self,
        inventory: &Inventory,
        venue: impl Fn(&str) -> String,
    ) -> Result<Vec<Finding>, Failure>;

    /// Moves whatever data it must, with the rules where they belong, and reads the objects.
    async fn start(&self) -> Result<Inventory, Failure>;

    /// Leaves in the inventory only those bound claims whose data the destination can reach.
    async fn rewrite(&self, inventory: &mut Inventory) -> Result<(), Failure>;

    /// The same, for objects that go ahead of the data.
    async fn rewrite_early(&self, inventory: &mut Inventory) -> Result<(), Failure> {
        self.rewrite(inventory).await
    }

    /// Reports on what the destination does in its own time, once the objects are applied.
    async fn follow_up(&self) -> Result<(), Failure> {
        Ok(())
    }
}
