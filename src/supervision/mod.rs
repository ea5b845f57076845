//! Supervision, retries and permits: how every actor and task is kept going and kept in bounds.
//!
//! actix's own `Supervisor` does not survive a panic, and restarts with no delay or limit, so
//! it is not used. Here a restart and a retry are the same thing, under one [`RetryPolicy`].

mod child;
mod failure;
pub mod faults;
mod lineage;
mod locks;
mod permits;
mod retry;
mod supervisor;
mod tree;

pub use child::{Child, run_actor};
pub use failure::{Cause, Failure, Result};
pub use lineage::{Tenure, spawn};
pub use locks::{Conflict, Lock, Locks};
pub use permits::{Permit, Permits, PermitsEach, Share, Usage, try_each};
pub use retry::{Backoff, Retries, RetryPolicy};
pub use supervisor::Supervisor;
pub use tree::{Activity, ActorView, actors};
