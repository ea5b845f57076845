//! Packs the running program as an OCI image, and saves or pushes it. It knows nothing of Kubernetes.
//!
//! The image holds the program, what the loader needs to run it, and Mozilla's CA roots. No time,
//! owner or setting of this machine goes in, so the same files always give the same digest.

mod archive;
mod credentials;
mod error;
mod layer;
mod name;
mod pack;
mod program;
mod registry;

pub use archive::Archive;
pub use name::Name;
pub use pack::Image;
pub use registry::{Channel, Registry};
