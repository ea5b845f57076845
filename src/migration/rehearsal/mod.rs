//! A rehearsal: starting a throw-away copy in namespaces of its own on the destination, and removing it again.

mod clearing;
mod isolation;
mod standby;
mod steps;
mod trial;

pub use self::clearing::clear;
pub use self::steps::rehearse;
