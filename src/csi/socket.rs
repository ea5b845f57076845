//! One gRPC call, with a deadline.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use prost::Message;
use tokio::time::{Instant, timeout_at};
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

use super::CallError;

#[derive(Clone)]
pub struct Socket {
    path: String,
    timeout: Duration,
}

/// Whether the driver itself sent an error code. tonic makes codes up for broken connections,
/// final ones among them.
#[derive(Clone, Default)]
struct Verdict(Arc<AtomicBool>);

impl Socket {
    /// `address` is a path, with or without `unix://`.
    pub fn new(address: &str, timeout: Duration) -> Self {
        let path = address.strip_prefix("unix://").or(address.strip_prefix("unix:")).unwrap_or(address);
        Self { path: path.to_owned(), timeout }
    }

    pub(super) async fn call<Q, A>(&self, method: &'static str, request: Q) -> Result<A, CallError>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let (verdict, deadline) = (Verdict::default(), Instant::now() + self.timeout);
        match timeout_at(deadline, self.exchange(method, request, verdict.clone())).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(status)) if verdict.was_given() => Err(CallError::new(status.code(), status.message())),
            Ok(Err(status)) if Instant::now() < deadline => {
                let root = std::iter::successors(status.source(), |cause| (*cause).source()).last();
                let cause = root.map_or_else(|| status.message().to_owned(), ToString::to_string);
                Err(CallError::new(Code::Unavailable, format!("no answer from {}: {cause}", self.path)))
            }
            _ => {
                let timeout = humantime::format_duration(self.timeout);
                Err(CallError::new(Code::DeadlineExceeded, format!("no answer within {timeout}")))
            }
        }
    }

    /// Each call has its own connection, which is cheap here. None can then be left on a driver
    /// that has hung or been replaced.
    async fn exchange<Q, A>(&self, method: &'static str, request: Q, verdict: Verdict) -> Result<A, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let broken = |error| Status::from_error(Box::new(error));
        let endpoint = Endpoint::from_shared(format!("unix://{}", self.path)).map_err(broken)?;
        let channel = endpoint.connect().await.map_err(broken)?;
        let mut client = Grpc::new(channel.map_response(move |response| verdict.await_in(response)));
        client.ready().await.map_err(broken)?;
        let mut request = Request::new(request);
        request.set_timeout(self.timeout);
        let reply = client.unary(request, PathAndQuery::from_static(method), ProstCodec::default()).await?;
        Ok(reply.into_inner())
    }
}

impl Verdict {
    /// It comes in the trailers, or in the headers of a reply that has nothing else.
    fn await_in(self, response: Response<Body>) -> Response<Body> {
        self.look_in(response.headers());
        response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                frame.trailers_ref().into_iter().for_each(|trailers| self.look_in(trailers));
                frame
            }))
        })
    }

    fn look_in(&self, headers: &HeaderMap) {
        self.0.fetch_or(headers.get("grpc-status").is_some_and(|code| code != "0"), Ordering::Relaxed);
    }

    fn was_given(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
