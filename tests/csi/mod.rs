//! A gRPC server on a Unix socket, for the tests and benchmarks that play a CSI driver.

mod fields;

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

pub use fields::*;
use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::server::{Grpc, UnaryService};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

/// `None` drops the connection.
pub type Reply = Option<Result<Fields, Status>>;
type Handler = Arc<dyn Fn(String, Fields) -> BoxFuture<'static, Reply> + Send + Sync>;

/// Gives `handle` each method's path and request, until the result is dropped.
pub fn serve<F: Future<Output = Reply> + Send + 'static>(
    socket: &Path,
    handle: impl Fn(String, Fields) -> F + Send + Sync + 'static,
) -> AbortOnDropHandle<()> {
    std::fs::create_dir_all(socket.parent().unwrap()).unwrap();
    let _ = std::fs::remove_file(socket);
    let listener = UnixListener::bind(socket).unwrap();
    let handler: Handler = Arc::new(move |method, request| Box::pin(handle(method, request)));
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            connections.spawn(converse(stream, handler.clone()));
        }
    }))
}

struct Call {
    method: String,
    handler: Handler,
    hang_up: CancellationToken,
}

impl UnaryService<Fields> for Call {
    type Response = Fields;
    type Future = BoxFuture<'static, Result<Response<Fields>, Status>>;

    fn call(&mut self, request: Request<Fields>) -> Self::Future {
        let (reply, hang_up) =
            ((self.handler)(self.method.clone(), request.into_inner()), self.hang_up.clone());
        Box::pin(async move {
            let Some(reply) = reply.await else {
                hang_up.cancel();
                return std::future::pending().await;
            };
            reply.map(Response::new)
        })
    }
}

async fn converse(stream: UnixStream, handler: Handler) {
    let hung_up = CancellationToken::new();
    let hang_up = hung_up.clone();
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        let method = request.uri().path().to_owned();
        let call = Call { method, handler: handler.clone(), hang_up: hang_up.clone() };
        async { Ok::<_, Infallible>(Grpc::new(ProstCodec::default()).unary(call, request).await) }.boxed()
    });
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    tokio::select! {
        _ = server.serve_connection(TokioIo::new(stream), service) => {}
        () = hung_up.cancelled_owned() => {}
    }
}

/// The answer to a question about the driver itself, with these controller and node capabilities.
pub fn introduce(method: &str, name: &str, controller: &[u64], node: &[u64]) -> Option<Fields> {
    let offer = |all: &[u64]| {
        all.iter().fold(Fields::default(), |list, number| list.and(1, Fields::of(1, Fields::of(1, *number))))
    };
    Some(match method {
        "/csi.v1.Identity/Probe" => Fields::default(),
        "/csi.v1.Identity/GetPluginInfo" => Fields::of(1, name).and(2, "1.0"),
        "/csi.v1.Identity/GetPluginCapabilities" => offer(if controller.is_empty() { &[] } else { &[1] }),
        "/csi.v1.Controller/ControllerGetCapabilities" if !controller.is_empty() => offer(controller),
        "/csi.v1.Node/NodeGetCapabilities" => offer(node),
        _ => return None,
    })
}
