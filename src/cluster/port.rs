//! Connections to a port on a pod's loopback address, through the API server.
//!
//! kube's own forwarder sends 4 KiB at a time, and each message costs three servers a wake-up.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::{SinkExt, StreamExt};
use http::header::{CONNECTION, UPGRADE};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use kube::client::{Body, Connection};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use super::error::Result;
use super::spdy::LONGEST_MESSAGE;
use super::transport::{collection_url, object_url};
use super::{Cluster, spdy};
use crate::api::ObjectRef;

/// A message's first byte is its channel.
const DATA: u8 = 0;
const ERRORS: u8 = 1;

pub struct PortStream {
    stream: DuplexStream,
    _relay: AbortOnDropHandle<()>,
}

impl Cluster {
    pub async fn connect_to_port(&self, pod: &ObjectRef, port: u16) -> Result<PortStream> {
        let pods = kube::core::Request::new(collection_url(&pod.kind, pod.namespace.as_deref()));
        let connect = async || {
            let request = pods.portforward(&pod.name, &[port]).map_err(kube::Error::BuildRequest)?;
            Ok(self.client.connect(request).await?)
        };
        let connection = self.retrying(&format!("forward a port to {pod}"), connect).await?;
        Ok(PortStream::relayed(|local| relay(connection, local)))
    }

    /// For a great deal of data. Many gateways pass only WebSockets.
    pub async fn connect_to_port_in_bulk(&self, pod: &ObjectRef, port: u16) -> Result<PortStream> {
        let Ok(Some(connection)) = tokio::time::timeout(self.deadline(), self.upgrade_to_spdy(pod)).await
        else {
            return self.connect_to_port(pod, port).await;
        };
        Ok(PortStream::relayed(move |local| async move {
            if let Err(error) = spdy::relay(TokioIo::new(connection), port, local).await {
                debug!(%error, "a forwarded port has failed");
            }
        }))
    }

    async fn upgrade_to_spdy(&self, pod: &ObjectRef) -> Option<Upgraded> {
        let request = http::Request::post(format!("{}/portforward", object_url(pod)))
            .header(CONNECTION, "Upgrade")
            .header(UPGRADE, "SPDY/3.1");
        let request =
            request.header("X-Stream-Protocol-Version", "portforward.k8s.io").body(Body::empty()).ok()?;
        hyper::upgrade::on(self.client.send(request).await.ok()?).await.ok()
    }
}

impl PortStream {
    fn relayed<F: Future<Output = ()> + Send + 'static>(relay: impl FnOnce(DuplexStream) -> F) -> Self {
        let (stream, local) = tokio::io::duplex(2 * LONGEST_MESSAGE);
        Self { stream, _relay: AbortOnDropHandle::new(tokio::spawn(relay(local))) }
    }
}

/// Ends when the pod's side does, however it does: the stream's user sees an early end.
async fn relay(connection: Connection, local: DuplexStream) {
    let (mut to_pod, mut from_pod) = connection.into_stream().split();
    let (mut reader, mut writer) = tokio::io::split(local);
    let outward = async {
        loop {
            let mut message = Vec::with_capacity(LONGEST_MESSAGE);
            message.push(DATA);
            let has_data = matches!(reader.read_buf(&mut message).await, Ok(1..));
            if !has_data || to_pod.send(message.into()).await.is_err() {
                break;
            }
        }
        let _ = to_pod.close().await;
        std::future::pending().await
    };
    let inward = async {
        // Each channel opens with a message that only repeats the port.
        let mut is_open = [false; 2];
        while let Some(Ok(message)) = from_pod.next().await {
            if !message.is_binary() {
                continue;
            }
            match &message.into_data()[..] {
                [] | [_] => {}
                &[channel @ (DATA | ERRORS), ..] if !is_open[usize::from(channel)] => {
                    is_open[usize::from(channel)] = true;
                }
                [DATA, data @ ..] if writer.write_all(data).await.is_ok() => {}
                _ => break,
            }
        }
    };
    tokio::select! {
        () = outward => {}
        () = inward => {}
    }
}

impl AsyncRead for PortStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for PortStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buffer)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
