//! Which Services a cutover bridges, on which ports and for whom.

pub mod callees;
mod crossing;
pub mod policies;

pub use crossing::{CrossedPort, Crossing, backends, is_headless};
