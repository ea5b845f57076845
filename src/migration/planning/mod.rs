//! Reading both clusters, to make a run's [plan](crate::plan::RunPlan). Nothing here writes.

mod crossings;
mod destination;
mod needs;
mod recollection;
mod source;

pub use self::crossings::{Crossings, read_crossings};
pub use self::destination::{judge_orphan, note_copies, plan, plan_recalling};
pub use self::needs::{add_needs, read_again, read_with_needs};
pub use self::recollection::Recollection;
pub use self::source::{read, read_everything};
