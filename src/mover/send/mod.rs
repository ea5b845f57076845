//! The sender's half of a pass. It only ever reads its volume.

mod reader;
mod scanner;
mod tally;
mod verify;

use std::{num::NonZeroU64, path::PathBuf, sync::Arc, time::Duration};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use self::reader::Reader;
pub use self::tally::Tally;
use super::{
    MoverError, PassReport, PassRequest, Result, SourceState,
    checkpoint::Checkpoint,
    volume::{Shape, Timestamp, Volume},
    wire::{Inbox, Link, Outbox, Request, Side},
};

/// How far a ctime may lag this machine's clock: filesystems round times down, some to whole
/// seconds, and a file server keeps a clock of its own.
const CTIME_LAG: Duration = Duration::from_secs(2);

/// How long before a snapshot a write may have moved a ctime, and yet have missed the disk.
const WRITEBACK_LAG: Duration = Duration::from_secs(60);

/// How far a ctime may lag by the kernel's tick alone.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// Runs one pass over a greeted stream.
pub async fn pass(
    stream: impl AsyncRead + AsyncWrite,
    path: PathBuf,
    request: PassRequest,
    tally: Arc<Tally>,
    cancel: &CancellationToken,
) -> Result<PassReport> {
    let side = Side::Sender { bytes_per_second: request.bandwidth_limit.and_then(NonZeroU64::new) };
    Link::run(stream, side, cancel, move |link| {
        let lag = match request.source {
            SourceState::Snapshot { age } => age.saturating_add(WRITEBACK_LAG),
            SourceState::Live | SourceState::Stopped => CTIME_LAG,
        };
        let (volume, surely_before) = (Volume::for_reading(&path)?, Timestamp::ago(lag));
        Pass { volume: &volume, request: &request, tally: &tally, link, surely_before }.run()
    })
    .await
}

/// What the sender's stages share.
#[derive(Clone, Copy)]
struct Pass<'a> {
    volume: &'a Volume,
    request: &'a PassRequest,
    tally: &'a Tally,
    link: &'a Link,
    /// Whatever changes during the pass gets a later ctime than this.
    surely_before: Timestamp,
}

impl Pass<'_> {
    fn run(self) -> Result<PassReport> {
        let just_before = Timestamp::ago(CLOCK_TICK);
        let is_tree = self.volume.shape() == Shape::Tree;
        if is_tree && self.is_live() {
            // Writing to a mapped page moves the ctime only if the page was clean, so clean them
            // all. A source that cannot flush is all the more worth copying.
            if let Err(error) = self.volume.flush() {
                tracing::warn!(%error, "writes through mmap may go unnoticed");
            }
        }

        let previous = self.request.checkpoint.as_deref().filter(|_| !self.request.verify);
        let previous = previous.and_then(Checkpoint::decode);
        let (mut offers, mut requests) = (Outbox::new(self.link), Inbox::new(self.link));
        let (mut scan, ()) = self
            .link
            .both(|| scanner::scan(self, previous, &mut offers), || Reader::new(self, &mut requests).run())?;
        if is_tree && self.request.source == SourceState::Stopped {
            scanner::confirm_unchanged(self, scan.survey)?;
        }
        let Request::Receipt(receipt) = requests.receive()? else { return Err(MoverError::out_of_turn()) };

        let mut changed_during_pass = self.tally.changed();
        if self.request.verify {
            let mut at_start = scan.baseline.clone();
            at_start.settled = at_start.settled.min(just_before);
            let differing = verify::read_back(self, at_start, &mut offers, &mut requests)?;
            changed_during_pass = changed_during_pass.max(differing);
        }

        scan.baseline.settled = scan.baseline.settled.min(self.surely_before);
        scan.skipped.merge(receipt.skipped);
        let checkpoint =
            Checkpoint { source: scan.baseline, destination: receipt.baseline, contents: receipt.contents };
        Ok(PassReport {
            progress: self.tally.progress(),
            checkpoint: checkpoint.encode()?,
            changed_during_pass,
            skipped: scan.skipped.named,
            skipped_count: scan.skipped.count,
        })
    }

    fn is_live(self) -> bool {
        self.request.source == SourceState::Live
    }

    /// Notes that an entry changed under the pass, which only a live source may do.
    fn saw_change(self, path: impl ToString) -> Result<()> {
        if !self.is_live() {
            return Err(MoverError::SourceChanged { path: path.to_string() });
        }
        self.tally.add_changed();
        Ok(())
    }
}
