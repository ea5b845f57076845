//! One call to an API server: its URL, deadline, permit and retries.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, WARNING};
use http::request::Builder;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tracing::debug;

use super::error::{Problem, Result};
use super::{Attempts, Cluster, ClusterError};
use crate::api::{Kind, ObjectRef};
use crate::supervision::Tenure;
use crate::telemetry::TOTALS;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) struct Call {
    method: Method,
    url: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Call {
    pub fn new(method: Method, url: String) -> Self {
        let headers = [ACCEPT, CONTENT_TYPE].map(|name| (name, HeaderValue::from_static("application/json")));
        Self { method, url, headers: HeaderMap::from_iter(headers), body: Bytes::new() }
    }

    /// Adds a query parameter, unless it is empty.
    pub fn with(mut self, key: &str, value: &str) -> Self {
        if !value.is_empty() {
            let separator = if self.url.contains('?') { '&' } else { '?' };
            self.url = format!("{}{separator}{key}={}", self.url, encode(value));
        }
        self
    }

    pub fn sending(self, body: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(body).expect("JSON values always serialize").into(), ..self }
    }

    pub fn of_type(self, content_type: &'static str) -> Self {
        self.with_header(CONTENT_TYPE, HeaderValue::from_static(content_type))
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.insert(name, value);
        self
    }
}

pub(super) fn version_url(group: &str, version: &str) -> String {
    match group {
        "" => format!("/api/{}", encode(version)),
        _ => format!("/apis/{}/{}", encode(group), encode(version)),
    }
}

pub(super) fn collection_url(kind: &Kind, namespace: Option<&str>) -> String {
    let scope = namespace.map(|name| format!("/namespaces/{}", encode(name))).unwrap_or_default();
    format!("{}{scope}/{}", version_url(&kind.group, &kind.version), encode(&kind.plural))
}

pub(super) fn object_url(object: &ObjectRef) -> String {
    format!("{}/{}", collection_url(&object.kind, object.namespace.as_deref()), encode(&object.name))
}

fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, RESERVED)
}

impl Cluster {
    /// `action` completes "cannot ...", such as `read Secret shop/db`.
    pub(super) async fn call<T: DeserializeOwned>(&self, action: &str, call: Call) -> Result<T> {
        self.retrying(action, async || {
            serde_json::from_slice(self.exchange(&call).await?.body()).map_err(|_| Problem::Garbled)
        })
        .await
    }

    pub(super) async fn retrying<T>(
        &self,
        action: &str,
        attempt: impl AsyncFn() -> Result<T, Problem>,
    ) -> Result<T> {
        let mut backoff = self.policy.backoff();
        loop {
            let permit = match &self.attempts {
                Attempts::Many(Some(share)) => Some(self.admit(share).await),
                _ => None,
            };
            let cause = match self.make_attempt(&attempt).await {
                Ok(answer) => return Ok(answer),
                Err(cause) => cause,
            };
            drop(permit);
            if cause.suggests_outage() {
                self.suspicion.notify_waiters();
            }
            let mut error =
                ClusterError { action: format!("{action} on {}", self.name), cause, given_up: None };
            let (Some(at_least), Attempts::Few | Attempts::Many(_)) =
                (error.cause.retry_after(), &self.attempts)
            else {
                return Err(error);
            };
            let Some(delay) = backoff.next(at_least) else {
                error.given_up = matches!(self.attempts, Attempts::Many(_)).then(|| backoff.account());
                return Err(error);
            };
            debug!(action, code = error.code(), ?delay, "retrying a call");
            TOTALS.request_retries.get_or_create(&[("cluster", self.side)]).inc();
            tokio::time::sleep(delay).await;
        }
    }

    async fn make_attempt<T>(&self, attempt: &impl AsyncFn() -> Result<T, Problem>) -> Result<T, Problem> {
        if self.is_in_bulk {
            self.pace.space_out().await;
        }
        if Tenure::has_lapsed() {
            return Err(Problem::Deposed);
        }
        let deadline = self.deadline();
        let outcome =
            tokio::time::timeout(deadline, attempt()).await.unwrap_or(Err(Problem::TimedOut(deadline)));
        if let Some(cause) = outcome.as_ref().err().and_then(Problem::label) {
            TOTALS.request_failures.get_or_create(&[("cluster", self.side), ("cause", cause)]).inc();
        }
        if let Err(Problem::TimedOut(_)) = outcome {
            self.pace.answered(deadline);
        }
        outcome
    }

    pub(super) async fn exchange(&self, call: &Call) -> Result<Response<Bytes>, Problem> {
        let impersonate = |request: Builder, user: &Arc<str>| request.header("impersonate-user", &**user);
        let mut request =
            self.user.iter().fold(Builder::new(), impersonate).method(&call.method).uri(&call.url);
        request.headers_mut().into_iter().for_each(|headers| headers.extend(call.headers.clone()));
        let request = request.body(Body::from(call.body.clone())).map_err(kube::Error::HttpError)?;
        let sent = Instant::now();
        let (head, body) = self.client.send(request).await?.into_parts();
        let (latency, verb) = (sent.elapsed(), if call.method == Method::GET { "read" } else { "write" });
        TOTALS
            .request_seconds
            .get_or_create(&[("cluster", self.side), ("verb", verb)])
            .observe(latency.as_secs_f64());
        let body = match Limited::new(body, self.largest_answer).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return Err(Problem::Garbled),
            Err(error) => return Err(kube::Error::Service(error).into()),
        };
        if head.status == StatusCode::TOO_MANY_REQUESTS {
            self.pace.throttled()
        } else {
            self.pace.answered(latency)
        }
        if head.status.is_success() {
            if let Some(warnings) = &self.warnings {
                // Each is `299 - "TEXT"`, escaped as JSON would.
                let quoted = head
                    .headers
                    .get_all(WARNING)
                    .iter()
                    .filter_map(|value| value.to_str().ok()?.strip_prefix("299 - "));
                warnings.lock().extend(quoted.filter_map(|text| serde_json::from_str::<String>(text).ok()));
            }
            Ok(Response::from_parts(head, body))
        } else {
            Err(Problem::refused(head.status, &head.headers, &body))
        }
    }

    /// Succeeds if the server answers and accepts the credentials. It is brief, so that the caller
    /// can wait without a permit.
    pub async fn ping(&self) -> Result<()> {
        let call = Call::new(Method::GET, "/api".into());
        self.briefly().call::<serde::de::IgnoredAny>("reach the API", call).await.map(drop)
    }

    /// Resolves once calls are failing because the whole server is down.
    pub async fn outage(&self) -> ClusterError {
        loop {
            self.suspicion.notified().await;
            if let Err(error) = self.ping().await {
                return error;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_text_in_urls() {
        let url = object_url(&Kind::ROLE.at("shop", "a?b#c/d"));
        assert_eq!(url, "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/roles/a%3Fb%23c%2Fd");
        assert_eq!(
            Call::new(Method::GET, "/x".into()).with("a", "b&c=d").with("e", "").url,
            "/x?a=b%26c%3Dd"
        );
    }
}
