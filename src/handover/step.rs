//! The orders that a handover is made of. Each is safe to repeat.

use super::decision::Decision;
use super::request::{Request, Side};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// On the Migration, by compare-and-swap.
    Record(Decision),
    /// Of this side's mark, in every namespace.
    Ask(Side, Request),
    /// Have the entrances that this run has built hold new calls.
    HoldCalls,
    /// Park the source, send the rest, and see that it has stayed stopped.
    StopSource,
    /// Fail if anything runs at the source, and give its workloads a new fencing token.
    ConfirmStopped,
    /// List the workloads, ask [`Request::Start`], and start each that [may be switched](super::may_switch).
    /// First take back from their bridges the Services that those serve.
    StartDestination,
    /// Send to the destination the calls that this run still holds.
    ForwardCalls,
    /// The same with [`Request::Restart`], for what this run has stopped. A refusal only skips it.
    RestartSource,
}
