//! Drover moves running, stateful applications between Kubernetes clusters.
//!
//! The product is the `drover` command; this library exports only its entry point.
//! `docs/architecture.md` shows the actors and how the modules are layered.

// They panic at a closed pipe.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod activation;
mod api;
mod apply;
mod appwrapper;
mod bridge;
mod capacity;
mod cli;
mod cluster;
mod config;
mod controller;
mod csi;
mod daemon;
mod handover;
mod image;
mod migration;
mod mover;
mod pairing;
mod plan;
mod relay;
mod resizer;
mod retirement;
mod standby;
mod supervision;
mod survey;
mod telemetry;
#[cfg(test)]
mod version_1;
mod waves;

pub use cli::main;
