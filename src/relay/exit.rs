//! The end that makes each call again, to the ports and targets that it was given and no others.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{interval, timeout};
use tokio_util::sync::CancellationToken;

use super::keys::Keys;
use super::link::{self, Answer, Dialler, Stream, Wish};
use super::pump;
use super::settings::{Link, Role, Settings};
use super::tally::Tally;
use super::target::Target;

/// An entrance uses each link sooner, unless it has too many or has gone.
const LONGEST_IDLE: Duration = Duration::from_secs(120);
/// Between two signs of life, and between two offers of a link.
const TICK: Duration = Duration::from_secs(1);
const DIALS_AT_ONCE: usize = 256;

pub struct Exit {
    settings: Settings,
    targets: Vec<Target>,
    keys: Keys,
    tally: Arc<Tally>,
    closed: CancellationToken,
}

impl Exit {
    pub fn new(settings: Settings, keys: Keys, tally: Arc<Tally>) -> Self {
        let targets = settings.targets.iter().map(|host| Target::new(host)).collect();
        Self { settings, targets, keys, tally, closed: CancellationToken::new() }
    }

    /// Dropping it closes the links that are idle.
    pub async fn serve(self: Arc<Self>, listener: Option<TcpListener>) {
        let _closing = self.closed.clone().drop_guard();
        if let Link::Dial(addresses) = &self.settings.link {
            return self.offer_links(Dialler::new(addresses.clone()).into()).await;
        }
        let take = |socket| {
            let exit = self.clone();
            tokio::spawn(async move {
                exit.serve_link(link::open(socket, &exit.keys, Role::Exit).await?, || ()).await
            });
        };
        if let Some(listener) = listener {
            link::accept_each(listener, take).await;
        }
    }

    /// A dial may land on any of the entrance's pods. So for each link that is used, twice as many are offered as
    /// there are pods, and those that have enough hang up.
    async fn offer_links(self: &Arc<Self>, dialler: Arc<Dialler>) {
        let ((used, mut uses), mut ticks) = (mpsc::channel(DIALS_AT_ONCE), interval(TICK));
        let dials = Arc::new(Semaphore::new(DIALS_AT_ONCE));
        loop {
            let rounds = tokio::select! { _ = ticks.tick() => 1, _ = uses.recv() => 2 };
            let turns =
                (0..rounds * self.settings.entrances).map_while(|_| dials.clone().try_acquire_owned().ok());
            for turn in turns {
                let (exit, dialler, used) = (self.clone(), dialler.clone(), used.clone());
                tokio::spawn(async move {
                    let link = Box::pin(dialler.dial(&exit.keys, Role::Exit)).await?;
                    drop(turn);
                    exit.serve_link(link, move || used.try_send(()).unwrap_or_default()).await
                });
            }
        }
    }

    async fn serve_link(&self, mut link: Stream, on_use: impl Fn()) -> io::Result<()> {
        loop {
            let wish = self.closed.run_until_cancelled(timeout(LONGEST_IDLE, Wish::receive(&mut link))).await;
            let Some(Wish { port, target }) = wish.transpose()?.transpose()? else { return Ok(()) };
            on_use();
            if port == Wish::NOTHING.port {
                return Answer::Done.send(&mut link).await;
            }
            let port = self.settings.ports.iter().find(|known| known.listen == port);
            let Some((port, target)) = port.zip(self.targets.get(usize::from(target))) else {
                return Answer::NotBridged.send(&mut link).await;
            };
            let _open = self.tally.open();
            let near = Box::pin(self.reach(target, port.dial, &mut link)).await?;
            let Some(free) = pump::carry(near, link, &self.tally).await else { return Ok(()) };
            link = free;
        }
    }

    /// For as long as the entrance waits.
    async fn reach(&self, target: &Target, port: u16, link: &mut Stream) -> io::Result<TcpStream> {
        let (_held, mut connecting) = (self.tally.hold(), std::pin::pin!(target.connect(port)));
        loop {
            tokio::select! {
                near = &mut connecting => return Answer::Done.send(link).await.map(|()| near),
                heard = timeout(TICK, link.read_u8()) => match heard {
                    Ok(_) => return Err(io::ErrorKind::ConnectionAborted.into()),
                    Err(_) => Answer::Waiting.send(link).await?,
                },
            }
        }
    }
}
