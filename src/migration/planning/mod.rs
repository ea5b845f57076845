//! Reading both clusters, to make a run's [plan](crate::plan::RunPlan). Nothing here writes.

mod destination;
mod needs;
mod source;

pub use self::destination::{judge_orphan, plan};
pub use self::needs::{add_needs, read_with_needs};
pub use self::source::{read, read_everything};
