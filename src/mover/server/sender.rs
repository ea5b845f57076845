//! A sender between passes: it connects by the route it is given, then runs the pass.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::select;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::blocking::until_cancelled;
use super::turn::Turns;
use crate::mover::keys::{Tls, TlsStream};
use crate::mover::memory::Check;
use crate::mover::send::{self, Kept, Tally};
use crate::mover::volume::Volume;
use crate::mover::wire::{Protocol, SILENCE_LIMIT, greet};
use crate::mover::{
    Budget, Contents, MoverError, Notice, Page, PassReport, PassRequest, Result, Route, catalogue, net,
    receive,
};

/// Connections to the data port that have proved to be from the receiver, oldest first.
type Arrivals = mpsc::Receiver<TlsStream>;

pub struct Sender {
    path: PathBuf,
    tls: Tls,
    turns: Turns<Arrivals>,
    kept: Arc<Mutex<Kept>>,
    /// Of the catalogue that is being read. Replacing it ends that.
    pages: tokio::sync::Mutex<mpsc::Receiver<Result<Page>>>,
}

impl Sender {
    pub fn new(path: PathBuf, tls: Tls, arrivals: Arrivals, budget: Budget) -> Self {
        Self {
            path,
            tls,
            turns: Turns::new(arrivals),
            kept: Arc::new(Kept::new(budget).into()),
            pages: mpsc::channel(1).1.into(),
        }
    }

    pub async fn pass(
        &self,
        request: PassRequest,
        tally: Arc<Tally>,
        cancel: &CancellationToken,
    ) -> Result<PassReport> {
        let mut arrivals = self.turns.take(cancel).await?;
        let connect = self.connect(&request.route, &mut arrivals);
        let stream = cancel.run_until_cancelled(connect).await.ok_or(MoverError::Replaced)??;
        send::pass(stream, self.path.clone(), request, tally, Arc::clone(&self.kept), cancel).await
    }

    pub async fn measure(&self, enough: u64, cancel: CancellationToken) -> Result<u64> {
        let path = self.path.clone();
        until_cancelled(cancel, move |check| Volume::for_reading(&path)?.usage(enough, check)).await
    }

    pub async fn confirm(&self, checkpoint: String, cancel: CancellationToken) -> Result<Option<String>> {
        let (path, kept) = (self.path.clone(), Arc::clone(&self.kept));
        until_cancelled(cancel, move |check| send::confirm(&path, &checkpoint, &mut kept.lock(), check)).await
    }

    /// Stricter than a receiver, since nothing has any business with a source that has been left.
    pub async fn inspect(&self, checkpoint: Option<String>, cancel: CancellationToken) -> Result<Contents> {
        let path = self.path.clone();
        let inspect = move |check: Check<'_>| {
            // No pass copies what fsck has rescued.
            let rescued = std::fs::read_dir(path.join("lost+found")).into_iter().flatten().flatten().next();
            match rescued {
                Some(entry) => {
                    Ok(Contents::Written { path: format!("lost+found/{}", entry.file_name().display()) })
                }
                None => receive::inspect(&path, checkpoint.as_deref(), Notice::AnyChange, check),
            }
        };
        until_cancelled(cancel, inspect).await
    }

    pub async fn begin_catalogue(&self, most_bytes: u64) {
        let (path, (pages, reader)) = (self.path.clone(), mpsc::channel(2));
        *self.pages.lock().await = reader;
        tokio::task::spawn_blocking(move || {
            let check = || if pages.is_closed() { Err(MoverError::Replaced) } else { Ok(()) };
            let hand_over = |page| pages.blocking_send(Ok(page)).map_err(|_| MoverError::Replaced);
            let read = Volume::for_reading(&path)
                .and_then(|volume| catalogue::read(&volume, most_bytes, &check, hand_over));
            let _ = read.map_err(|error| pages.blocking_send(Err(error)));
        });
    }

    pub async fn next_page(&self, cancel: CancellationToken) -> Result<Page> {
        let next = async { self.pages.lock().await.recv().await };
        cancel.run_until_cancelled(next).await.flatten().unwrap_or_else(|| Err(MoverError::out_of_turn()))
    }

    async fn connect(&self, route: &Route, arrivals: &mut Arrivals) -> Result<TlsStream> {
        match route {
            Route::Dial(addresses) => {
                let mut stream = net::dial(addresses, &self.tls).await?;
                greet(&mut stream, Protocol::Data).await?;
                Ok(stream)
            }
            Route::Accept => {
                let stream = timeout(SILENCE_LIMIT, newest_alive(arrivals)).await.ok().flatten();
                stream.unwrap_or_else(|| Err(MoverError::lost("the receiver never reached the data port")))
            }
        }
    }
}

/// Earlier attempts may have left dead connections behind, so a newer one always takes over.
async fn newest_alive(arrivals: &mut Arrivals) -> Option<Result<TlsStream>> {
    let mut stream = arrivals.recv().await?;
    loop {
        stream = select! {
            biased;
            newer = arrivals.recv() => newer?,
            greeted = greet(&mut stream, Protocol::Data) => match greeted {
                Err(error) if error.is_transient() => arrivals.recv().await?,
                greeted => return Some(greeted.map(|()| stream)),
            },
        };
    }
}
