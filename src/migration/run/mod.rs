//! A Migration from its creation to the removal of its finalizer.

mod execute;
mod finalize;
mod lifecycle;

pub use self::lifecycle::lifecycle;
