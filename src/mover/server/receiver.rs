//! A receiver between passes: it needs no command, and serves its sender's newest connection.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::blocking::until_cancelled;
use super::turn::Turns;
use crate::mover::keys::{Tls, TlsStream};
use crate::mover::receive::Kept;
use crate::mover::wire::{Protocol, answer};
use crate::mover::{Budget, Contents, MoverError, Notice, Result, net, receive};

pub struct Receiver {
    path: PathBuf,
    tls: Tls,
    /// Where connections to the sender go, whichever end made them.
    admitted: mpsc::Sender<TlsStream>,
    turns: Turns<()>,
    kept: Arc<Mutex<Kept>>,
}

impl Receiver {
    pub fn new(path: PathBuf, tls: Tls, admitted: mpsc::Sender<TlsStream>, budget: Budget) -> Self {
        Self { path, tls, admitted, turns: Turns::default(), kept: Arc::new(Kept::new(budget).into()) }
    }

    pub async fn dial(&self, addresses: &[String]) -> Result<()> {
        self.admitted.send(net::dial(addresses, &self.tls).await?).await.map_err(MoverError::lost)
    }

    pub async fn serve(self: Arc<Self>, mut arrivals: mpsc::Receiver<TlsStream>, activity: Activity) {
        let mut passes = JoinSet::new();
        while let Some(stream) = arrivals.recv().await {
            while passes.try_join_next().is_some() {}
            let (receiver, busy) = (Arc::clone(&self), activity.begin());
            passes.spawn(async move {
                let Err(ending) = receiver.pass(stream).await;
                tracing::debug!(%ending, "a data connection ended");
                drop(busy);
            });
        }
    }

    async fn pass(&self, mut stream: TlsStream) -> Result<Infallible> {
        // A sender may finish several handshakes, but greets only on the connection that it keeps.
        answer(&mut stream, Protocol::Data).await?;
        let cancel = CancellationToken::new();
        let _turn = self.turns.take(&cancel).await?;
        receive::pass(stream, self.path.clone(), Arc::clone(&self.kept), &cancel).await
    }

    /// Carries on whether or not its caller is still there, since only its end leaves the volume whole.
    pub async fn alter<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path, &mut Kept) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (_turn, path) = (self.turns.take(&CancellationToken::new()).await?, self.path.clone());
        let kept = Arc::clone(&self.kept);
        spawn_blocking(move || work(&path, &mut kept.lock())).await.map_err(MoverError::lost)?
    }

    /// Ends any pass first, whose writes it would otherwise take for somebody else's.
    pub async fn inspect(&self, checkpoint: Option<String>, cancel: CancellationToken) -> Result<Contents> {
        let (_turn, path) = (self.turns.take(&cancel).await?, self.path.clone());
        let kept = Arc::clone(&self.kept);
        until_cancelled(cancel, move |check| {
            kept.lock().inspect(&path, checkpoint.as_deref(), Notice::Writes, check)
        })
        .await
    }

    pub async fn accept(&self, cancel: CancellationToken) -> Result<String> {
        let path = self.path.clone();
        until_cancelled(cancel, move |check| receive::accept(&path, check)).await
    }
}
