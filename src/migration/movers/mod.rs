//! Drover's own pods: making them, talking to them, and removing them.

mod admission;
pub mod control;
mod host;
mod manifests;
mod orphans;
mod pair;
mod pod;
mod rights;
mod route;
mod sweep;
mod tunnel;
mod variants;

pub use self::host::{Host, way_to};
pub use self::manifests::Manifest;
pub use self::orphans::sweep_orphans;
pub use self::pair::Movers;
pub use self::pod::{MoverPod, has_ended};
pub use self::rights::missing_mover_right;
pub use self::sweep::{sweep_destination, sweep_source};
