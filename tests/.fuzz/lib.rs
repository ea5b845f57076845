#[path = "../../src/mover/mod.rs"]
pub mod mover;
