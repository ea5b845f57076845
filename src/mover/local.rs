//! Both movers in one process, over TLS on loopback.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::select;
use tokio::sync::mpsc;
use tokio::time::interval;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::error::Context;
use super::send::Tally;
use super::wire::{Protocol, answer, greet};
use super::{Budget, PassReport, PassRequest, Progress, Result, TransferKeys, net, receive, send, volume};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// Runs one pass from `source` to `destination`, whatever the request's route.
///
/// It opens no control port, which any user of the machine could reach.
pub async fn copy_locally(
    source: &Path,
    destination: &Path,
    request: PassRequest,
    mut on_progress: impl FnMut(Progress),
) -> Result<PassReport> {
    volume::raise_limits();
    let keys = TransferKeys::generate()?;
    let listener = net::listen(Some(Ipv4Addr::LOCALHOST.into()), 0)?;
    let address = listener.local_addr().doing("find", "the data port")?;
    let (admitted, mut arrivals) = mpsc::channel(1);
    let _door =
        AbortOnDropHandle::new(tokio::spawn(net::admit(listener, keys.receiver.for_receiver()?, admitted)));

    let destination = destination.to_owned();
    let _receiver = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(mut stream) = arrivals.recv().await {
            if answer(&mut stream, Protocol::Data).await.is_ok() {
                let kept = Arc::new(receive::Kept::new(Budget::default()).into());
                // The sender hears of anything that goes wrong.
                let _ = receive::pass(stream, destination.clone(), kept, &CancellationToken::new()).await;
            }
        }
    }));

    let mut stream = net::dial(&[address.to_string()], &keys.sender.for_sender()?).await?;
    greet(&mut stream, Protocol::Data).await?;
    let (tally, cancel) = (Arc::new(Tally::default()), CancellationToken::new());
    let kept = Arc::new(send::Kept::new(Budget::default()).into());
    let mut pass =
        std::pin::pin!(send::pass(stream, source.to_owned(), request, Arc::clone(&tally), kept, &cancel));
    let mut ticks = interval(PROGRESS_INTERVAL);
    loop {
        select! {
            outcome = &mut pass => return outcome,
            _ = ticks.tick() => on_progress(tally.progress()),
        }
    }
}
