//! Supervision, retries and permits: how every actor is kept going and kept in bounds.
//!
//! actix's own `Supervisor` does not survive a panic, and restarts with no delay or limit, so
//! it is not used. Here a restart and a retry are the same thing, under one [`RetryPolicy`].

mod failure;
pub mod faults;
mod lineage;
mod locks;
mod permits;
mod retry;
mod supervise;
mod tree;

pub use failure::Failure;
pub use lineage::{Tenure, spawn};
pub use locks::{Conflict, Lock, Locks};
pub use permits::{Permit, Permits, PermitsEach, Share, Usage};
pub use retry::{Backoff, Retries, RetryPolicy};
pub use supervise::{Blueprint, Clones, Worker, supervise, sustain};
pub use tree::{Activity, ActorView, actors};
