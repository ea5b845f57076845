//! A cutover's bridges: building them, switching their calls, and removing those of a run that did not switch.

mod building;
mod calls;
mod clearing;

pub use self::building::Bridges;
pub use self::calls::forward_calls;
pub use self::clearing::{abandon, leave_callees, remove_exits};
