//! Bridges in clusters. A bridge keeps one Service reachable from another cluster, and has an [`End`] in each.
//!
//! Nothing here decides when: [`handover`](crate::handover) does.

mod build;
mod callers;
mod carrier;
mod end;
mod extension;
mod health;
mod homecoming;
mod manifests;
mod network;
mod pods;
mod removal;
mod route;
mod service;
mod uptake;

pub use self::build::{Bridge, NoLink, Site};
pub use self::callers::admit_caller;
pub use self::carrier::{carry, tunnelled};
pub use self::end::{End, OtherSide, records};
pub use self::health::{Health, State, survey};
pub use self::homecoming::Homecoming;
pub use self::manifests::{Image, labels_of, sample_pod, sample_service};
pub use self::network::read_network;
pub use self::service::slices_of;
