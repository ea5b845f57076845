//! What steps are handed: values that say where they work, and with whose authority.

mod clusters;
mod destination;
mod domain;
mod kept_movers;
mod migration;
mod run;
mod shared;
mod store;
mod stork;

pub use self::clusters::Clusters;
pub use self::destination::{Destination, Site};
pub use self::migration::MigrationContext;
pub use self::run::RunContext;
pub use self::shared::{Local, Shared};
pub use self::store::Store;
pub use self::stork::WHY_WAITING;
