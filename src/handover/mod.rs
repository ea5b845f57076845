//! Every decision about who may run and write, as plain functions with no I/O.
//!
//! A [`Cutover`] and an [`Activation`] give their orders as [`Step`]s. Most steps put a [`Request`] to a
//! side's [mark](crate::api::Mark), which changes only by compare-and-swap. The rest of Drover gathers
//! facts and carries the steps out.
//!
//! These hold, and `model` checks them against crashes, rivals and people:
//!
//! 1. Drover starts no second writer, unless a flag says so. A source that was failed over is parked.
//! 2. A run stops a source only while it holds the mark, and lets go only by handing over or rolling back.
//! 3. A switch is final, and any interruption before it brings the source back.
//! 4. An epoch only rises, and a step that was decided under an older one is refused.
//! 5. A side that has taken writes is overwritten only by name.
//! 6. What cannot be read allows no start and no overwrite.

mod activation;
mod cutover;
mod decision;
#[cfg(test)]
mod model;
mod overwrite;
mod refusal;
mod request;
mod step;

pub use self::activation::{
    Activation, FORCED_FAILOVER, Overrides, Sight, has_a_recorded_stop, has_left_apart,
};
pub use self::cutover::Cutover;
pub use self::decision::{Decision, has_go};
pub use self::overwrite::{Edits, Ruling, Usage};
pub use self::refusal::Refusal;
pub use self::request::{Epochs, Request, Side, may_switch, rollback_leaves_a_token};
pub use self::step::Step;
