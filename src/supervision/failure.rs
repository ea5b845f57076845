//! Why a piece of work stopped, and whether it is worth another attempt.

use std::fmt::Display;
use std::time::Duration;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    message: String,
    /// The least wait before another attempt; `None` when no attempt can help.
    retry_after: Option<Duration>,
    cause: Option<Cause>,
}

/// The causes that some caller acts on. Nobody acts on a message's wording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Panic,
    GaveUp,
    Unreachable,
    Unauthorised,
    /// Somebody started a cutover's source again after its switch.
    SourceRestarted,
    /// A node cannot pull Drover's own image.
    ImageNotPulled,

    // An API server's refusals.
    QuotaExceeded,
    /// A quota demands requests or limits that the pod lacks.
    QuotaUnmet,
    LimitRange,
    PodSecurity,
    SecurityContextConstraint,
    NodePortTaken,
    NodePortInvalid,
    AddressTaken,
    NoRights,
    AccountMissing,
    NamespaceTerminating,
    /// A controller has not caught up yet.
    ControllerLagging,
    WebhookDown,
    Denied,
    Immutable,
    UnknownField,
    Forbidden,
    Invalid,
}

impl Failure {
    pub fn permanent(cause: impl Display) -> Self {
        Self { message: cause.to_string(), retry_after: None, cause: None }
    }

    pub fn transient(cause: impl Display) -> Self {
        Self::after(Duration::ZERO, cause)
    }

    pub fn after(wait: Duration, cause: impl Display) -> Self {
        Self { message: cause.to_string(), retry_after: Some(wait), cause: None }
    }

    pub fn caused_by(self, cause: impl Into<Option<Cause>>) -> Self {
        Self { cause: cause.into(), ..self }
    }

    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    pub fn is_transient(&self) -> bool {
        self.retry_after.is_some()
    }

    pub fn about(self, subject: impl Display) -> Self {
        self.reword(|cause| format!("{subject}: {cause}"))
    }

    /// Rewords the message, and keeps the rest.
    pub fn reword(self, reword: impl FnOnce(String) -> String) -> Self {
        Self { message: reword(self.message), ..self }
    }
}
