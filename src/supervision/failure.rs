//! Why a piece of work stopped, and whether it is worth another attempt.

use std::fmt::Display;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    message: String,
    /// The least wait before another attempt; `None` when no attempt can help.
    retry_after: Option<Duration>,
}

impl Failure {
    pub fn permanent(cause: impl Display) -> Self {
        Self { message: cause.to_string(), retry_after: None }
    }

    pub fn transient(cause: impl Display) -> Self {
        Self::after(Duration::ZERO, cause)
    }

    pub fn after(wait: Duration, cause: impl Display) -> Self {
        Self { message: cause.to_string(), retry_after: Some(wait) }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    pub fn is_transient(&self) -> bool {
        self.retry_after.is_some()
    }

    /// Rewords the message, and keeps whether to retry.
    pub fn reword(self, reword: impl FnOnce(String) -> String) -> Self {
        Self { message: reword(self.message), ..self }
    }
}
