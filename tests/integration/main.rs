//! Drover's behaviour on the lab's real clusters. `tests/run` starts them and deploys the daemon.

mod activation;
mod appwrappers;
mod arrival;
mod bad_input;
mod bridge;
mod commands;
mod consistency;
mod copy;
#[path = "../csi/mod.rs"]
mod csi;
mod custom_resources;
mod cutover;
mod describe;
mod faults;
mod lab;
mod layers;
mod limits;
mod local;
mod objects;
mod operating;
mod operators;
mod plan;
mod reattach;
mod resizer;
mod restarts;
mod retries;
mod rules;
mod standby;
mod stork;
mod tenancy;
mod transformations;
mod versions;
mod volumes;
mod watching;
mod waves;
mod writers;
