//! All the claims of a run: the order of their passes, and what may be started on them afterwards.

mod arrival;
mod binding;
mod claims;
mod commit;
mod instant;
mod live;
mod originals;
mod reattach;
mod unfit;
mod volumes;

pub use self::arrival::{account_for_claims, report_class, report_classes};
pub use self::claims::read_claims;
pub use self::live::copy_while_running;
pub use self::reattach::shared_volume;
pub use self::volumes::Volumes;
