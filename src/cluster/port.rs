//! Connections to a port on a pod's loopback address, through the API server.
//!
//! kube's own forwarder sends 4 KiB at a time, and each message costs three servers a wake-up.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::{SinkExt, StreamExt};
use kube::client::Connection;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio_util::task::AbortOnDropHandle;

use super::transport::collection_url;
use super::{Cluster, ClusterError};
use crate::api::ObjectRef;

const LONGEST_MESSAGE: usize = 512 << 10;
/// A message's first byte is its channel.
const DATA: u8 = 0;
const ERRORS: u8 = 1;

pub struct PortStream {
    stream: DuplexStream,
    _relay: AbortOnDropHandle<()>,
}

impl Cluster {
    pub async fn connect_to_port(&self, pod: &ObjectRef, port: u16) -> Result<PortStream, ClusterError> {
        let pods = kube::core::Request::new(collection_url(&pod.kind, pod.namespace.as_deref()));
        let connect = async || {
            let request = pods.portforward(&pod.name, &[port]).map_err(kube::Error::BuildRequest)?;
            Ok(self.client.connect(request).await?)
        };
        let connection = self.retrying(&format!("forward a port to {pod}"), connect).await?;
        let (stream, relayed) = tokio::io::duplex(2 * LONGEST_MESSAGE);
        Ok(PortStream { stream, _relay: AbortOnDropHandle::new(tokio::spawn(relay(connection, relayed))) })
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
