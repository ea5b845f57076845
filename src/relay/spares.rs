//! The links that an entrance keeps ready, so that no call waits for a handshake.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::sleep;

use super::keys::Keys;
use super::link::{self, Dialler, Stream};
use super::settings::Role;
use super::tally::Tally;

const SPARES: usize = 4;
/// Beyond those, of links whose calls have ended.
const MOST_SURPLUS: usize = 16;
const DIALS_AT_ONCE: usize = 64;
const PAUSE: Duration = Duration::from_millis(250);

pub struct Spares {
    keys: Keys,
    tally: Arc<Tally>,
    /// A permit for each link that is wanted, and that nobody is making yet.
    demand: Arc<Semaphore>,
    /// How many may be taken before another is wanted.
    surplus: AtomicUsize,
    arrivals: mpsc::UnboundedSender<Stream>,
    ready: Mutex<mpsc::UnboundedReceiver<Stream>>,
}

/// Withdraws the demand of a caller that has gone.
struct Demand<'a>(&'a Spares);

impl Spares {
    pub fn new(keys: Keys, tally: Arc<Tally>) -> Self {
        let (arrivals, ready) = mpsc::unbounded_channel();
        Self {
            keys,
            tally,
            demand: Semaphore::new(SPARES).into(),
            surplus: 0.into(),
            arrivals,
            ready: ready.into(),
        }
    }

    pub async fn take(&self) -> Stream {
        self.want_one_more();
        let demand = Demand(self);
        let link = self.ready.lock().await.recv().await.expect("the sender is beside it");
        std::mem::forget(demand);
        link
    }

    /// A handshake costs more than all the rest of a short call.
    pub fn give_back(&self, link: Stream) {
        if self.surplus.load(Relaxed) < MOST_SURPLUS {
            self.want_one_less();
            let _ = self.arrivals.send(link);
        }
    }

    /// After one has gone silent, each of the others would cost a caller as long a wait.
    pub fn distrust(&self) {
        let Ok(mut ready) = self.ready.try_lock() else { return };
        while ready.try_recv().is_ok() {
            self.want_one_more();
        }
    }

    pub async fn dial(self: &Arc<Self>, dialler: Dialler) {
        let (dialler, dials) = (Arc::new(dialler), Arc::new(Semaphore::new(DIALS_AT_ONCE)));
        while let (Ok(turn), Ok(wanted)) = (dials.clone().acquire_owned().await, self.wanted().await) {
            let (spares, dialler) = (self.clone(), dialler.clone());
            tokio::spawn(async move {
                match dialler.dial(&spares.keys, Role::Entrance).await {
                    Ok(link) => spares.keep(wanted, link),
                    Err(error) => {
                        spares.tally.note_link(Err(&error));
                        sleep(PAUSE).await;
                    }
                }
                drop(turn);
            });
        }
    }

    /// The exit cannot choose among an entrance's pods, so it dials more than is wanted. Anybody else may dial too,
    /// so nothing is reserved for a connection until it has proved itself.
    pub async fn accept(self: &Arc<Self>, listener: TcpListener) {
        let take = |socket| {
            let spares = self.clone();
            tokio::spawn(async move {
                if spares.demand.available_permits() > 0
                    && let Ok(link) = link::open(socket, &spares.keys, Role::Entrance).await
                    && let Ok(wanted) = spares.demand.clone().try_acquire_owned()
                {
                    spares.keep(wanted, link);
                }
            });
        };
        link::accept_each(listener, take).await;
    }

    /// A carrier joins a connection to the exit once the handshake begins, and then brings the next.
    pub async fn accept_carried(self: &Arc<Self>, listener: TcpListener) {
        while let Ok(wanted) = self.wanted().await {
            let (spares, socket) = (self.clone(), link::accept(&listener).await);
            tokio::spawn(async move {
                if let Ok(link) = link::open(socket, &spares.keys, Role::Entrance).await {
                    spares.keep(wanted, link);
                }
            });
        }
    }

    fn want_one_more(&self) {
        if self.surplus.fetch_update(Relaxed, Relaxed, |surplus| surplus.checked_sub(1)).is_err() {
            self.demand.add_permits(1);
        }
    }

    fn want_one_less(&self) {
        if self.demand.forget_permits(1) == 0 {
            self.surplus.fetch_add(1, Relaxed);
        }
    }

    async fn wanted(&self) -> Result<OwnedSemaphorePermit, tokio::sync::AcquireError> {
        self.demand.clone().acquire_owned().await
    }

    fn keep(&self, wanted: OwnedSemaphorePermit, link: Stream) {
        wanted.forget();
        self.tally.note_link(Ok(()));
        let _ = self.arrivals.send(link);
    }
}

impl Drop for Demand<'_> {
    fn drop(&mut self) {
        self.0.want_one_less();
    }
}
