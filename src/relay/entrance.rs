//! The end that takes a Service's calls, and holds each until it has somewhere to go.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::either::Either;

use super::keys::Keys;
use super::link::{self, Answer, Dialler, PATIENCE, Stream, Wish};
use super::pump;
use super::settings::{Calls, Link, Order, Settings};
use super::spares::Spares;
use super::tally::Tally;
use super::target::Target;

/// Further callers wait in the kernel's backlog.
const MOST_CALLS: usize = 10_000;
/// An exit's pod that is being replaced does not know of a new port.
const MOST_REFUSALS: usize = 32;
/// Each uses a link up, so none is idle for long.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// A busy server may take a second try to accept a call.
const OVERDUE: Duration = Duration::from_millis(2500);
const REREAD: Duration = Duration::from_secs(1);
/// A caller that closes its side sooner has only finished asking.
const HALF_CLOSE: Duration = Duration::from_millis(500);
const GLANCE: Duration = Duration::from_millis(100);
const LULL: Duration = Duration::from_millis(10);

pub struct Entrance {
    settings: Settings,
    /// Which of the exit's targets it stands for.
    target: u16,
    local: Option<Target>,
    order: watch::Sender<Order>,
    spares: Arc<Spares>,
    tally: Arc<Tally>,
}

impl Entrance {
    pub fn new(settings: Settings, target: u16, keys: Keys, tally: Arc<Tally>) -> Self {
        let (local, order) =
            (settings.targets.first().map(|host| Target::new(host)), watch::Sender::new(settings.order));
        Self { settings, target, local, order, spares: Spares::new(keys, tally.clone()).into(), tally }
    }

    pub fn order(&self) -> Order {
        *self.order.borrow()
    }

    pub fn obey(&self, order: Order) {
        self.order.send_if_modified(|known| {
            let is_newer = order.number > known.number;
            if is_newer {
                *known = order;
            }
            is_newer
        });
    }

    /// A hold is for a stop. That would reset each call still in a server's backlog, however gracefully it stopped.
    pub async fn await_lull(&self) {
        while self.order().calls == Calls::Hold && self.tally.awaits_a_first_word() {
            sleep(LULL).await;
        }
    }

    /// The kubelet brings the file up to date, for a relay that has missed an order.
    pub async fn follow(&self, settings: &Path) {
        loop {
            sleep(REREAD).await;
            Settings::read(settings).into_iter().for_each(|settings| self.obey(settings.order));
        }
    }

    pub async fn keep_linked(&self, listener: Option<TcpListener>) {
        let supply = async {
            match (&self.settings.link, listener) {
                (Link::Dial(addresses), _) => self.spares.dial(Dialler::new(addresses.clone())).await,
                (Link::Listen, Some(listener)) => self.spares.accept(listener).await,
                (Link::Carried, Some(listener)) => self.spares.accept_carried(listener).await,
                (_, None) => {}
            }
        };
        let beat = async {
            loop {
                let _ = self.probe_link().await;
                sleep(HEARTBEAT).await;
            }
        };
        tokio::select! { () = supply => {}, () = beat => {} }
    }

    /// `doors` are in the order of its ports.
    pub async fn take_calls(self: Arc<Self>, doors: Vec<TcpListener>) {
        let room = Arc::new(Semaphore::new(MOST_CALLS));
        let serve = async |door: TcpListener, port: u16| {
            while let Ok(place) = room.clone().acquire_owned().await {
                let (entrance, caller) = (self.clone(), link::accept(&door).await);
                tokio::spawn(async move { entrance.take_call(caller, port).map(|()| drop(place)).await });
            }
        };
        join_all(doors.into_iter().zip(&self.settings.ports).map(|(door, port)| serve(door, port.listen)))
            .await;
    }

    pub async fn probe_link(&self) -> io::Result<()> {
        let outcome = timeout(PATIENCE, self.cross(Wish::NOTHING)).await.unwrap_or_else(|_| {
            let known = self.tally.counts().link_problem;
            Err(io::Error::other(known.unwrap_or("the other end has made no link".to_owned())))
        });
        self.tally.note_link(outcome.as_ref().map(drop));
        outcome.map(drop)
    }

    /// Makes an empty call, as a caller would now.
    pub async fn probe_target(&self) -> io::Result<()> {
        let port = self.settings.ports.first().map_or(0, |port| port.listen);
        let reached = timeout(PATIENCE, self.route(port)).await;
        reached.map_err(|_| io::Error::other("its Service does not answer the relay"))?.map(drop)
    }

    pub async fn probe_local(&self, port: u16) -> io::Result<()> {
        let local = self.local.as_ref().ok_or_else(|| io::Error::other("it has no local target"))?;
        let reached = timeout(PATIENCE, local.connect(port)).await;
        reached.map(drop).map_err(|_| io::Error::other("a new port of its twin Service does not answer"))
    }

    async fn take_call(&self, caller: TcpStream, port: u16) {
        let (_open, held) = (self.tally.open(), self.tally.hold());
        let _ = link::tune(&caller);
        // Boxed, so that a call is small once it is through.
        let routed = Box::pin(async {
            tokio::select! {
                routed = timeout(self.settings.hold, self.route(port)) => routed.ok()?.ok(),
                () = gives_up(&caller) => None,
            }
        });
        let routed = routed.await;
        drop(held);
        match routed {
            Some(Either::Left(far)) => pump::join(caller, far, &self.tally).await,
            Some(Either::Right(link)) => {
                if let Some(link) = pump::carry(caller, link, &self.tally).await {
                    self.spares.give_back(link);
                }
            }
            None => {
                self.tally.note_failure();
                pump::reset(caller);
            }
        }
    }

    /// Starts again at each new order, since nothing has been sent yet.
    async fn route(&self, port: u16) -> io::Result<Either<TcpStream, Stream>> {
        let mut orders = self.order.subscribe();
        loop {
            let calls = orders.borrow_and_update().calls;
            let attempt = async {
                match (calls, &self.local) {
                    (Calls::Local, Some(local)) => Ok(Either::Left(local.connect(port).await)),
                    (Calls::Forward, _) => {
                        self.cross(Wish { port, target: self.target }).await.map(Either::Right)
                    }
                    _ => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                _ = orders.changed() => {}
                routed = attempt => return routed,
            }
        }
    }

    /// Fails only if the exit refuses.
    async fn cross(&self, wish: Wish) -> io::Result<Stream> {
        let mut refusals = 0;
        while refusals < MOST_REFUSALS {
            let mut link = self.spares.take().await;
            match self.ask(&mut link, wish).await {
                Ok(Answer::Done) => return Ok(link),
                Ok(_) => refusals += 1,
                Err(error) if error.kind() == io::ErrorKind::TimedOut => self.spares.distrust(),
                Err(_) => {}
            }
        }
        Err(io::Error::other("the other end does not bridge that port"))
    }

    async fn ask(&self, link: &mut Stream, wish: Wish) -> io::Result<Answer> {
        wish.send(link).await?;
        let (asked, mut overdue) = (Instant::now(), None);
        loop {
            match Answer::receive(link).await? {
                Answer::Waiting if asked.elapsed() < OVERDUE => {}
                Answer::Waiting => _ = overdue.get_or_insert_with(|| self.tally.await_answer()),
                answer => return Ok(answer),
            }
        }
    }
}

/// Resolves if a caller that is held hangs up. It may have tried again since, so what it sent must not arrive.
async fn gives_up(caller: &TcpStream) {
    let has_closed = || {
        let readiness = caller.ready(Interest::READABLE).now_or_never();
        readiness.is_some_and(|ready| ready.is_ok_and(|ready| ready.is_read_closed()))
    };
    sleep(HALF_CLOSE).await;
    if has_closed() {
        return std::future::pending().await;
    }
    while !has_closed() {
        sleep(GLANCE).await;
    }
}
