//! Taking stock of a cluster: what its namespaces hold, what depends on what, and in which order they can move.
//!
//! `read` and `destination` do the I/O, and send nothing but GETs. Each object becomes a few facts as its page
//! arrives, and is dropped. All the rest is plain functions of those facts, which `assess` puts together.
//!
//! No fact holds a Secret's value. A host name in one is reported only as the Service that has that name.

mod apart;
mod assess;
mod destination;
mod draft;
mod evidence;
mod facts;
mod links;
mod managers;
mod operators;
mod order;
mod read;
mod readiness;
mod report;
mod services;
mod sight;
#[cfg(test)]
mod tests;

pub use self::assess::assess;
pub use self::destination::read_destination;
pub use self::order::circles;
pub use self::read::{Selection, read_source};
pub use self::report::{Link, LinkKind, Namespace, Readiness, Survey, Wave};
