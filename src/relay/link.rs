//! A TLS connection between the two ends. It is made beforehand, and then carries one call at a time.
//!
//! The exit greets it. The entrance asks for a port and a target, and the exit answers. Only then are the caller's
//! bytes read, so a link that fails sooner can be replaced with nothing sent twice.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::sockopt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsStream;

use super::keys::Keys;
use super::read_ahead::ReadAhead;
use super::settings::Role;

/// For a handshake, or for any answer.
pub const PATIENCE: Duration = Duration::from_secs(5);
const DIAL_PATIENCE: Duration = Duration::from_secs(2);
const BACKLOG: u32 = 4096;
const KEEPALIVE: Duration = Duration::from_secs(20);

pub type Stream = Box<TlsStream<ReadAhead>>;

#[derive(Clone, Copy)]
pub struct Wish {
    /// One that the entrance listens on.
    pub port: u16,
    pub target: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Done,
    /// Another answer follows.
    Waiting,
    NotBridged,
}

/// The other end's addresses. The one that worked last is tried first.
pub struct Dialler {
    addresses: Vec<String>,
    first: AtomicUsize,
}

impl Wish {
    /// Only to see that the link works.
    pub const NOTHING: Self = Self { port: 0, target: 0 };

    pub async fn send(self, link: &mut Stream) -> io::Result<()> {
        link.write_u32(u32::from(self.port) << 16 | u32::from(self.target)).await?;
        link.flush().await
    }

    pub async fn receive(link: &mut Stream) -> io::Result<Self> {
        Ok(Self { port: link.read_u16().await?, target: link.read_u16().await? })
    }
}

impl Answer {
    pub async fn send(self, link: &mut Stream) -> io::Result<()> {
        link.write_u8(self as u8).await?;
        link.flush().await
    }

    pub async fn receive(link: &mut Stream) -> io::Result<Self> {
        let code = timeout(PATIENCE, link.read_u8()).await??;
        let known = [Self::Done, Self::Waiting, Self::NotBridged];
        known.get(usize::from(code)).copied().ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

impl Dialler {
    pub fn new(addresses: Vec<String>) -> Self {
        Self { addresses, first: 0.into() }
    }

    /// An address may have passed to somebody else, so one counts only once the handshake has succeeded.
    pub async fn dial(&self, keys: &Keys, role: Role) -> io::Result<Stream> {
        let (mut failure, count) = (io::Error::other("the other end has no address"), self.addresses.len());
        for index in (self.first.load(Relaxed)..).take(count).map(|index| index % count) {
            let address = &self.addresses[index];
            let attempt =
                async { open(timeout(DIAL_PATIENCE, TcpStream::connect(address)).await??, keys, role).await };
            match attempt.await {
                Ok(link) => {
                    self.first.store(index, Relaxed);
                    return Ok(link);
                }
                // An entrance that has links enough.
                Err(error) if role == Role::Exit && is_a_hang_up(&error) => {
                    self.first.store(index + 1, Relaxed);
                    return Err(error);
                }
                Err(error) => failure = io::Error::new(error.kind(), format!("{address}: {error}")),
            }
        }
        Err(failure)
    }
}

pub async fn open(socket: TcpStream, keys: &Keys, role: Role) -> io::Result<Stream> {
    tune(&socket)?;
    let mut link = Box::new(timeout(PATIENCE, Box::pin(keys.handshake(socket.into()))).await??);
    // In TLS 1.3, a client does not otherwise learn that it has been accepted.
    match role {
        Role::Entrance => drop(Answer::receive(&mut link).await?),
        Role::Exit => Answer::Done.send(&mut link).await?,
    }
    Ok(link)
}

/// Keepalives find a peer that has vanished, and keep an idle connection in the tables of gateways.
pub fn tune(socket: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, KEEPALIVE)?;
    sockopt::set_tcp_keepintvl(socket, KEEPALIVE)?;
    socket.set_nodelay(true)
}

/// With no address, on every one of both families.
pub fn listen(address: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    let bind = |address: IpAddr| {
        let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(SocketAddr::new(address, port))?;
        socket.listen(BACKLOG)
    };
    let bound = match address {
        Some(address) => bind(address),
        None => bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into())),
    };
    bound.map_err(|error| io::Error::other(format!("cannot listen on port {port}: {error}")))
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            // Out of descriptors, say.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Never returns.
pub async fn accept_each(listener: TcpListener, mut take: impl FnMut(TcpStream)) {
    loop {
        take(accept(&listener).await);
    }
}

fn is_a_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)
}
