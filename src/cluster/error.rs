//! What went wrong with a call, and whether trying again can help.

use std::error::Error as _;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use kube::client::UpgradeConnectionError;
use kube::core::Status;

use super::wording;
use crate::supervision::{Cause, Failure};

pub type Result<T, E = ClusterError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}{}", .given_up.as_ref().map(|account| format!(" ({account})")).unwrap_or_default())]
pub struct ClusterError {
    pub(super) action: String,
    pub(super) cause: Problem,
    pub(super) given_up: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("{}", describe(.status))]
    Refused { status: Box<Status>, retry_after: Duration },
    #[error("the server is unreachable: {0}; check its address and the route to it")]
    Unreachable(String),
    #[error("the server is unreachable: no answer within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error(
        "the server's certificate was refused: {0}; check the kubeconfig's address and certificate authority"
    )]
    Untrusted(String),
    #[error("the answer was not what a Kubernetes API server sends; check the address")]
    Garbled,
    #[error("there are more than {0}")]
    TooLong(usize),
    #[error("the command could not be started: {0}")]
    NotRun(String),
    #[error("the command did not end within {}", humantime::format_duration(*.0))]
    Overran(Duration),
    #[error("this process no longer holds its Lease")]
    Deposed,
}

impl Problem {
    /// Only a Kubernetes `Status` is quoted. Any other body may be an internal service's page,
    /// which the author of a pair has no right to read.
    pub(super) fn refused(code: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let is_status = |value: &serde_json::Value| value["kind"] == "Status";
        let parsed = serde_json::from_slice(body).ok().filter(is_status);
        let status: Status = parsed.and_then(|value| serde_json::from_value(value).ok()).unwrap_or_default();
        let in_header = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        let in_body = status.details.as_ref().map(|details| details.retry_after_seconds.into());
        let retry_after = Duration::from_secs(in_header.or(in_body).unwrap_or(0));
        Self::Refused { status: status.with_code(code.as_u16()).boxed(), retry_after }
    }

    /// The API server accepts a command's connection before it has reached the node.
    pub(super) fn not_run(message: String) -> Self {
        let is_on_the_way = wording::never_reached_the_node(&message);
        // It quotes a URL whose query is the command, which may hold a secret.
        let message = match message.split_once("?command=") {
            Some((before, after)) => format!("{before}{}", after.find('"').map_or("", |end| &after[end..])),
            None => message,
        };
        if is_on_the_way { Self::Unreachable(message) } else { Self::NotRun(message) }
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        match self {
            // A 401 is retried because a token may be in the middle of its rotation.
            Self::Refused { status, retry_after } => {
                matches!(status.code, 401 | 408 | 429 | 500 | 502..=599).then_some(*retry_after)
            }
            Self::Unreachable(_) | Self::TimedOut(_) | Self::NotRun(_) | Self::Deposed => {
                Some(Duration::ZERO)
            }
            Self::Untrusted(_) | Self::Garbled | Self::TooLong(_) | Self::Overran(_) => None,
        }
    }

    /// What metrics call it, unless it is an ordinary answer such as "not found".
    pub(super) fn label(&self) -> Option<&'static str> {
        match self {
            Self::Refused { status, .. } if status.code == 401 => Some("unauthorised"),
            Self::Refused { status, .. } if status.code == 429 => Some("throttled"),
            Self::Refused { status, .. } if status.code >= 500 => Some("server_error"),
            Self::Unreachable(_) | Self::TimedOut(_) | Self::Untrusted(_) => Some("unreachable"),
            _ => None,
        }
    }

    /// Whether this may be true of the whole server, and not just of one request.
    pub(super) fn suggests_outage(&self) -> bool {
        match self {
            Self::Refused { status, .. } => matches!(status.code, 401 | 500..=599),
            _ => self.retry_after().is_some(),
        }
    }
}

impl From<kube::Error> for Problem {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(mut status) => {
                // kube wraps a foreign body in a Status of its own making.
                if status.reason == "Failed to parse error data" {
                    status.message.clear();
                }
                Self::Refused { status, retry_after: Duration::ZERO }
            }
            kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(code)) => {
                Self::refused(code, &HeaderMap::new(), &[])
            }
            // A renewing client wraps the errors of the one within it.
            kube::Error::Service(inner) if inner.is::<kube::Error>() => {
                inner.downcast::<kube::Error>().map_or(Self::Garbled, |inner| Self::from(*inner))
            }
            // The plugin's output, which kube quotes, may hold a token.
            kube::Error::Auth(_) => Self::Unreachable("the login command failed".to_owned()),
            other => {
                let root = std::iter::successors(other.source(), |cause| (*cause).source()).last();
                let root = root.map_or_else(|| other.to_string(), ToString::to_string);
                if wording::is_an_untrusted_certificate(&root) {
                    Self::Untrusted(root)
                } else {
                    Self::Unreachable(root)
                }
            }
        }
    }
}

fn describe(status: &Status) -> String {
    match (status.code, status.message.as_str()) {
        (401, _) => "unauthorised: the credentials were refused, and may have expired; renew them".to_owned(),
        (code, "") => format!("the server answered with HTTP status {code}"),
        (_, message) if wording::is_about_a_managed_namespace(message) => format!(
            "{message}; GKE Autopilot lets nobody write there, so choose another admin_namespace, and pass it to \
             `drover pair --admin-namespace`"
        ),
        (_, message) => message.to_owned(),
    }
}

impl ClusterError {
    pub fn status(&self) -> Option<&Status> {
        match &self.cause {
            Problem::Refused { status, .. } => Some(status),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// The request may never have got to whatever was to carry it out.
    pub fn is_undelivered(&self) -> bool {
        self.cause.retry_after().is_some() && !matches!(self.cause, Problem::NotRun(_))
    }

    /// The server has judged the request, and was not just too busy or unwell to. A dead webhook counts.
    pub fn is_verdict(&self) -> bool {
        self.status().is_some_and(|status| {
            self.cause.retry_after().is_none() || wording::is_from_a_webhook(&status.message)
        })
    }

    /// Why the server refused.
    pub fn refusal(&self) -> Option<Cause> {
        self.status().and_then(|status| wording::refusal(status.code, &status.message))
    }

    /// The JSON pointer of a Service's node port that is not free.
    pub fn taken_node_port(&self) -> Option<String> {
        let status = self.status().filter(|_| self.refusal() == Some(Cause::NodePortTaken))?;
        wording::node_port_in(&status.message)
    }

    /// The refusal lasts only until one of the cluster's controllers has caught up.
    pub fn is_passing(&self) -> bool {
        matches!(
            self.refusal(),
            Some(Cause::ControllerLagging | Cause::AccountMissing | Cause::NamespaceTerminating)
        )
    }

    /// For a write that is worth retrying if its refusal [is passing](Self::is_passing).
    pub fn into_write_failure(self) -> Failure {
        if self.is_passing() { Failure::transient(&self).caused_by(self.refusal()) } else { self.into() }
    }

    pub fn is_too_long(&self) -> bool {
        matches!(self.cause, Problem::TooLong(_))
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The object already exists, or has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        let refusal = error.refusal();
        let failure = match error.cause.retry_after() {
            Some(wait) if error.given_up.is_none() => Self::after(wait, error),
            // Whoever tries again reads again, and decides afresh.
            _ if error.is_conflict() => Self::transient(error),
            _ => Self::permanent(error),
        };
        failure.caused_by(refusal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(code: u16, retry_after: Option<&str>, body: &str) -> Problem {
        let headers = retry_after.map(|value| (RETRY_AFTER, value.parse().unwrap())).into_iter().collect();
        Problem::refused(StatusCode::from_u16(code).unwrap(), &headers, body.as_bytes())
    }

    #[test]
    fn only_faults_that_can_pass_are_retried() {
        for code in [401, 408, 429, 500, 502, 503, 504] {
            assert_eq!(refused(code, None, "").retry_after(), Some(Duration::ZERO), "{code}");
        }
        for code in [302, 400, 403, 404, 409, 410, 422, 501] {
            assert_eq!(refused(code, None, "").retry_after(), None, "{code}");
        }
        assert_eq!(refused(429, Some("7"), "").retry_after(), Some(Duration::from_secs(7)));
    }

    #[test]
    fn autopilots_refusal_of_the_admin_namespace_has_a_remedy() {
        let body =
            r#"{"kind": "Status", "message": "GKE Warden authz [denied by managed-namespaces-limitation]"}"#;
        assert!(refused(403, None, body).to_string().contains("choose another admin_namespace"));
    }

    #[test]
    fn only_a_status_is_quoted() {
        assert_eq!(refused(403, None, r#"{"kind": "Status", "message": "no"}"#).to_string(), "no");
        for body in ["<h1>payroll</h1>", r#"{"message": "payroll"}"#] {
            assert_eq!(refused(403, None, body).to_string(), "the server answered with HTTP status 403");
        }
    }
}
