//! A run's status, and the messages by which its steps and its volume actors change it.

mod cutover;
mod events;
mod forecast;
mod published;
mod rehearsal;
mod report;
mod reporter;
mod run_status;
mod size;
mod volume;

pub use self::events::{
    AuditEvent, CutoverEvent, Outcome, PreflightEvent, RehearsalEvent, RunEvent, VolumeEvent,
};
pub use self::report::{Entry, read_report};
pub use self::reporter::{Get, Load, Reporter, Save};
pub use self::run_status::{Notice, RunStatus};
pub use self::size::brief;
