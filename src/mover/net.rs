//! Finds the peer: by dialling several addresses, or by listening among strangers.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rustix::net::sockopt::{set_ipv6_v6only, set_socket_send_buffer_size};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::error::Context;
use super::keys::{Tls, TlsStream};
use super::wire::SILENCE_LIMIT;
use super::{MoverError, Result};

/// A new NodePort takes a moment to start forwarding.
const DIAL_PATIENCE: Duration = Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A dropped SYN is resent only after a second or more, so fresh attempts overlap a slow one.
const OVERLAP_AFTER: Duration = Duration::from_millis(500);

/// Past this many unfinished handshakes the oldest is dropped, so idlers cannot keep the peer out.
const MAX_HANDSHAKES: usize = 256;

/// The kernel doubles it, which makes it the window of a pass.
const SEND_BUFFER: u32 = 8 << 20;

/// Listens on `address`, or else on every address of both families, or of IPv4 if that is all.
pub fn listen(address: Option<IpAddr>, port: u16) -> Result<TcpListener> {
    match address {
        Some(address) => bind((address, port).into()),
        None => {
            bind((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| bind((Ipv4Addr::UNSPECIFIED, port).into()))
        }
    }
    .doing("listen on", format_args!("port {port}"))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv6() { TcpSocket::new_v6()? } else { TcpSocket::new_v4()? };
    if address.is_ipv6() {
        set_ipv6_v6only(&socket, false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

/// Outlasts errors, which concern one connection or a passing shortage of handles.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    }
}

/// A send buffer that is all in flight caps a long link. It also keeps BBR in its start-up phase,
/// which overruns the bottleneck and resends a sixteenth of the data.
fn widen(stream: TcpStream) -> TcpStream {
    // Asking turns the kernel's own tuning off, and older kernels grant far less than that reaches.
    static IS_WORTH_ASKING: LazyLock<bool> = LazyLock::new(|| {
        let limits = std::fs::read_to_string("/proc/sys/net/ipv4/tcp_wmem").unwrap_or_default();
        let tuned = limits.split_whitespace().last().and_then(|largest| largest.parse().ok());
        let granted = TcpSocket::new_v4().and_then(|probe| {
            probe.set_send_buffer_size(SEND_BUFFER).and_then(|()| probe.send_buffer_size())
        });
        granted.ok().zip(tuned).is_some_and(|(granted, tuned)| granted > tuned)
    });
    if *IS_WORTH_ASKING {
        // The copy is only slower without it.
        let _ = set_socket_send_buffer_size(&stream, SEND_BUFFER as usize);
    }
    stream
}

/// Passes on the connections that prove to be from the peer.
pub async fn admit(listener: TcpListener, tls: Tls, peers: mpsc::Sender<TlsStream>) -> Infallible {
    let mut handshakes = VecDeque::<AbortOnDropHandle<()>>::new();
    loop {
        let stream = accept(&listener).await;
        handshakes.retain(|handshake| !handshake.is_finished());
        if handshakes.len() == MAX_HANDSHAKES {
            handshakes.pop_front();
        }
        let (tls, peers) = (tls.clone(), peers.clone());
        handshakes.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
            if let Ok(Ok(stream)) = timeout(SILENCE_LIMIT, tls.handshake(widen(stream))).await {
                // The channel closes only when the mover is ending.
                let _ = peers.send(stream).await;
            }
        })));
    }
}

/// Returns the first connection to finish its handshake.
pub async fn dial(addresses: &[String], tls: &Tls) -> Result<TlsStream> {
    let deadline = Instant::now() + DIAL_PATIENCE;
    let mut dials: FuturesUnordered<_> =
        addresses.iter().map(|address| persist(address, tls, deadline)).collect();
    let mut failures = Vec::new();
    while let Some(outcome) = dials.next().await {
        match outcome {
            Ok(stream) => return Ok(stream),
            Err(failure) => failures.push(failure),
        }
    }
    let attempts = if failures.is_empty() { "none was given".to_owned() } else { failures.join("; ") };
    Err(MoverError::Unreachable { attempts })
}

async fn persist(address: &str, tls: &Tls, deadline: Instant) -> Result<TlsStream, String> {
    let mut attempts = FuturesUnordered::new();
    let mut cause = io::Error::from(io::ErrorKind::TimedOut);
    while Instant::now() < deadline {
        attempts.push(async { tls.handshake(widen(TcpStream::connect(address).await?)).await });
        match timeout_at(deadline.min(Instant::now() + OVERLAP_AFTER), attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => {
                cause = error;
                sleep(RETRY_PAUSE).await;
            }
            Ok(None) | Err(_) => {}
        }
    }
    Err(format!("{address}: {cause}"))
}
