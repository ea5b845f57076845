//! Drover's own pods: making them, talking to them, and removing them.

pub mod control;
mod manifests;
mod orphans;
mod pair;
mod pod;
mod rights;
mod route;
mod sweep;
mod tunnel;

pub use self::manifests::Manifest;
pub use self::orphans::sweep_orphans;
pub use self::pair::Movers;
pub use self::pod::MoverPod;
pub use self::rights::missing_mover_right;
pub use self::sweep::{sweep_destination, sweep_source};
