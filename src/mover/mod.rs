//! Makes one volume an exact copy of another, over any byte stream.
//!
//! A *sender* reads the source and a *receiver* writes the destination. One *pass* brings the
//! destination up to date, through four stages that run at once and never wait for a round trip:
//!
//! ```text
//!   sender                    receiver
//!   scanner ──── offers ────▶ planner    deletes what is stale, asks for what may differ
//!   reader  ◀─── requests ───┘
//!           └─── changes ───▶ writer     writes in place, then flushes
//! ```
//!
//! Invariants:
//! - The source is only read, and the receiver writes only inside its volume, whatever it is sent.
//! - A pass succeeds only once the destination is on disk.
//! - A staged pass changes nothing until it is committed, which needs no sender.
//! - A file is skipped only on [evidence](volume::Evidence). Without that, or a checkpoint, or after an
//!   interruption, a pass compares the data itself and sends the blocks that differ.
//! - Where both movers [remember](memory) the last pass, only what has changed since is offered.
//! - What an unfinished pass wrote can be told from what anybody wrote after it.
//! - Nothing here knows of Kubernetes or of the rest of this crate.

mod catalogue;
mod checkpoint;
mod control;
mod error;
mod keys;
mod local;
mod memory;
mod net;
mod pass;
mod receive;
mod repeats;
mod send;
mod server;
#[cfg(test)]
mod tests;
mod volume;
mod wire;
pub mod witness;

pub use catalogue::{Entry, Page, Summariser};
pub use checkpoint::reversed;
pub use control::Control;
pub use error::MoverError;
pub(crate) use error::Result;
pub use keys::{KeyFiles, TransferKeys};
pub use local::copy_locally;
pub use memory::Budget;
pub use pass::{
    Contents, Journalling, PassReport, PassRequest, Progress, Route, Skipped, SourceState, Summary,
};
pub use receive::{Notice, check_unwritten, commit, discard, inspect, tidy};
pub use repeats::Repeats;
pub use server::{Role, Server, ServerOptions};
#[cfg(fuzzing)]
pub use wire::fuzz;

/// Where a mover listens for its peer, on every address.
pub const DATA_PORT: u16 = 7470;

/// Where a mover listens for the daemon, on loopback only.
pub const CONTROL_PORT: u16 = 7471;

/// The variable that tells a mover how many bytes of memory it may use.
pub const MEMORY_LIMIT: &str = "MEMORY_LIMIT";
