//! Reaching into pods through the API server: commands and ports.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, AttachParams, Portforwarder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, DuplexStream, ReadBuf};

use super::error::Cause;
use super::{Cluster, ClusterError};
use crate::api::ObjectRef;

const LONGEST_OUTPUT: u64 = 4096;

pub struct Exit {
    pub code: i32,
    /// The start of standard output.
    pub output: String,
}

/// A connection to a port on a pod's loopback address.
pub struct PortStream {
    stream: DuplexStream,
    forwarder: Portforwarder,
}

impl Cluster {
    fn pods(&self, pod: &ObjectRef) -> Api<Pod> {
        Api::namespaced(self.client.clone(), pod.namespace.as_deref().unwrap_or_default())
    }

    /// Runs a command to its end. Only the connection is retried, never a command that began.
    pub async fn exec(
        &self,
        pod: &ObjectRef,
        container: &str,
        command: &[&str],
        patience: Duration,
    ) -> Result<Exit, ClusterError> {
        let action = format!("run a command in {pod}");
        let options = AttachParams::default().container(container).stderr(false);
        let attach = async || Ok(self.pods(pod).exec(&pod.name, command.iter().copied(), &options).await?);
        let mut process = self.retrying(&action, attach).await?;
        let (stdout, status) = (process.stdout(), process.take_status());
        let finish = async {
            let (mut stdout, mut output) = (stdout?, Vec::new());
            (&mut stdout).take(LONGEST_OUTPUT).read_to_end(&mut output).await.ok()?;
            tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await.ok()?;
            Some((status?.await?, String::from_utf8_lossy(&output).into_owned()))
        };
        let cause = match tokio::time::timeout(patience, finish).await {
            Ok(Some((status, output))) => {
                let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
                let failed = causes.into_iter().find(|cause| cause.reason.as_deref() == Some("ExitCode"));
                let succeeded = (status.status.as_deref() == Some("Success")).then_some(0);
                match succeeded.or_else(|| failed?.message?.parse().ok()) {
                    Some(code) => return Ok(Exit { code, output }),
                    None => Cause::NotRun(status.message.unwrap_or_default()),
                }
            }
            Ok(None) => Cause::Unreachable("the connection closed before the command ended".to_owned()),
            Err(_) => Cause::Overran(patience),
        };
        Err(ClusterError { action, cause, given_up: None })
    }

    pub async fn connect_to_port(&self, pod: &ObjectRef, port: u16) -> Result<PortStream, ClusterError> {
        self.retrying(&format!("forward a port to {pod}"), async || {
            let mut forwarder = self.pods(pod).portforward(&pod.name, &[port]).await?;
            Ok(PortStream { stream: forwarder.take_stream(port).ok_or(Cause::Garbled)?, forwarder })
        })
        .await
    }
}

/// kube leaves the forwarding task running when its handle is dropped.
impl Drop for PortStream {
    fn drop(&mut self) {
        self.forwarder.abort();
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
