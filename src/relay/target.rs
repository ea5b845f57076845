//! Where a relay makes a call again.

use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::link;

const REMEMBERED: Duration = Duration::from_secs(5);
const ABSENCE_REMEMBERED: Duration = Duration::from_millis(250);
/// Within one cluster. A node that refuses many connections stops saying so. It ends before the kernel's second try,
/// which would not wait its turn.
const PATIENCE: Duration = Duration::from_millis(900);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Held calls that all dialled at once would overflow a server's backlog, and go on doing so in step at each retry.
/// Some would be left half open for a minute.
const HANDSHAKES: usize = 4;
/// A handshake that takes longer has been dropped, and holds nobody up.
const TURN: Duration = Duration::from_millis(20);

pub struct Target {
    host: String,
    turns: Semaphore,
    /// Until when they hold.
    addresses: Mutex<(Vec<IpAddr>, Instant)>,
}

impl Target {
    /// A name is made absolute. Otherwise, while its Service was missing, a later search domain could answer for it.
    pub fn new(host: &str) -> Self {
        let resolver = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        let domain = resolver.lines().find_map(|line| line.strip_prefix("search")?.split_whitespace().next());
        let host = match host.parse::<IpAddr>() {
            Ok(_) => host.to_owned(),
            Err(_) => format!("{host}.{}.", domain.unwrap_or("invalid").trim_end_matches('.')),
        };
        Self { host, turns: Semaphore::new(HANDSHAKES), addresses: Mutex::new((Vec::new(), Instant::now())) }
    }

    /// Tries for as long as it is awaited.
    pub async fn connect(&self, port: u16) -> TcpStream {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Ok(socket) = self.try_to_connect(port).await {
                return socket;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn try_to_connect(&self, port: u16) -> io::Result<TcpStream> {
        let address = self.next_address().await.ok_or(io::ErrorKind::NotFound)?;
        let turn = self.turns.acquire().await;
        let mut connecting = pin!(TcpStream::connect((address, port)));
        let prompt = timeout(TURN, &mut connecting).await;
        drop(turn);
        let socket = match prompt {
            Ok(connected) => connected?,
            Err(_) => timeout(PATIENCE, connecting).await??,
        };
        link::tune(&socket).map(|()| socket)
    }

    /// Each in turn.
    async fn next_address(&self) -> Option<IpAddr> {
        let (known, expiry) = &mut *self.addresses.lock().await;
        if *expiry <= Instant::now() {
            *known = lookup_host((&*self.host, 0)).await.into_iter().flatten().map(|one| one.ip()).collect();
            *expiry = Instant::now() + if known.is_empty() { ABSENCE_REMEMBERED } else { REMEMBERED };
        }
        let first = *known.first()?;
        known.rotate_left(1);
        Some(first)
    }
}
