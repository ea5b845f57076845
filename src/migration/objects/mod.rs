//! Executing a plan: everything that a run writes to the destination, but its volumes.

mod execute;
mod namespaces;
mod purge;
mod registrations;
mod waves;

pub use self::execute::execute;
pub use self::namespaces::{cannot_create, lacks_namespace, mark_as_refreshed, prepare_namespaces};
