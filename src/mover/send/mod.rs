//! The sender's half of a pass. It only ever reads its volume.

mod context;
mod reader;
mod rereads;
mod scanner;
mod tally;
mod verify;

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use self::context::Pass;
use self::reader::Reader;
use self::rereads::DIRECT_WRITE_LAG;
pub use self::tally::Tally;
use super::checkpoint::Checkpoint;
use super::volume::{Baseline, Evidence, Record, Shape, Timestamp, Volume, VolumePath};
use super::wire::{Inbox, Link, Outbox, Request, Side};
use super::{MoverError, PassReport, PassRequest, Result, SourceState};

/// How far a ctime may lag its write: filesystems round times down, some to whole seconds, and
/// set them before the data has landed.
const CTIME_LAG: Duration = Duration::from_secs(2);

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
        let age = match request.source {
            SourceState::FrozenSnapshot { age, .. } => age,
            _ => Duration::ZERO,
        };
        let (volume, began) = (Volume::for_reading(&path)?, Timestamp::ago(Duration::ZERO));
        let surely_before = Timestamp::ago(age.saturating_add(CTIME_LAG));
        let evidence = gather_evidence(&volume, request.source);
        Pass { volume: &volume, request: &request, tally: &tally, link, evidence, began, surely_before }.run()
    })
    .await
}

/// Names what has changed at the source since the pass that gave `checkpoint` read it, if anything has.
pub fn confirm(path: &Path, checkpoint: &str, check: impl Fn() -> Result<()>) -> Result<Option<String>> {
    let record = Checkpoint::decode(checkpoint).unwrap_or_default().source;
    Ok(record.change_since(&Volume::for_reading(path)?, check)?.map(|path| path.to_string()))
}

fn gather_evidence(volume: &Volume, source: SourceState) -> Evidence {
    match (Evidence::of_clean(volume), source) {
        (Evidence::None, _) | (_, SourceState::Snapshot) => Evidence::None,
        (_, SourceState::FrozenSnapshot { mount, .. }) => Evidence::FrozenSnapshot(mount),
        (mounted, SourceState::Live | SourceState::Stopped) => {
            let flushed = volume.flush().inspect_err(|error| tracing::warn!(%error, "comparing every file"));
            flushed.map_or(Evidence::None, |()| mounted)
        }
    }
}

impl Pass<'_> {
    fn run(self) -> Result<PassReport> {
        let previous = self.request.checkpoint.as_deref().and_then(Checkpoint::decode);
        let previous = previous.filter(|last| self.request.stage || last.layers == 0).unwrap_or_default();
        let start = self.starting_point(&previous)?;
        let (mut offers, mut requests) = (Outbox::new(self.link), Inbox::new(self.link));
        let (mut scan, read) = self
            .link
            .both(|| scanner::scan(self, start, &mut offers), || Reader::new(self, &mut requests).run())?;
        let mut source = read.complete(scan.record);
        let mut changed = self.find_change(&source, scan.recently_changed)?;
        let Request::Receipt(receipt) = requests.receive()? else { return Err(MoverError::out_of_turn()) };

        let mut changed_during_pass = self.tally.changed();
        if self.request.verify {
            let differing = verify::read_back(self, source.baseline.clone(), &mut offers, &mut requests)?;
            changed_during_pass = changed_during_pass.max(differing);
        }
        if changed_during_pass > 0 {
            changed.get_or_insert(VolumePath::ROOT);
        }

        source.baseline.settled = source.baseline.settled.min(self.surely_before);
        // An earlier pass's doubt stands, since its reading has filled the cache.
        source.direct_write = source.direct_write.max(previous.source.direct_write);
        let mut rereads_end_in = Duration::ZERO;
        if self.may_still_land(source.direct_write) {
            rereads_end_in = scan.rereads.end_in(Timestamp::ago(Duration::ZERO));
            source.baseline.settled = source.baseline.settled.min(self.began.less(DIRECT_WRITE_LAG));
        }
        scan.skipped.merge(receipt.skipped);
        let checkpoint = match receipt.record {
            Some(destination) => Checkpoint { source, destination, layers: 0 },
            None => Checkpoint { source, layers: previous.layers.saturating_add(1), ..previous },
        };
        Ok(PassReport {
            progress: self.tally.progress(),
            checkpoint: checkpoint.encode()?,
            changed: changed.map(|path| path.to_string()),
            skipped: scan.skipped,
            rereads_end_in,
        })
    }

    fn starting_point(self, previous: &Checkpoint) -> Result<scanner::Start> {
        let may_skip = !self.request.verify
            && previous.source.still_holds(self.volume, self.evidence, || self.link.check())?;
        let baseline = |record: &Record| if may_skip { record.baseline.clone() } else { Baseline::default() };
        Ok(scanner::Start {
            source: baseline(&previous.source),
            destination: baseline(&previous.destination),
            layer: self.request.stage.then_some(previous.layers),
        })
    }

    /// Looks at the source again, for a writer that touched an entry after the pass had dealt with it.
    fn find_change(self, read: &Record, recently_changed: Option<VolumePath>) -> Result<Option<VolumePath>> {
        let check = || self.link.check();
        match self.request.source {
            SourceState::Live if recently_changed.is_some() || !self.request.confirm => Ok(recently_changed),
            SourceState::Live => read.change_since(self.volume, check),
            // An application is waiting, and its contents have been read since it stopped.
            SourceState::Stopped if self.volume.shape() == Shape::Tree => {
                let change = Record { contents: None, ..read.clone() }.change_since(self.volume, check)?;
                change.map_or(Ok(()), |path| self.saw_change(path)).map(|()| None)
            }
            _ => Ok(None),
        }
    }

    /// Whether a direct write that set this ctime could be under way.
    fn may_still_land(self, ctime: Timestamp) -> bool {
        self.is_live() && ctime > self.began.less(DIRECT_WRITE_LAG)
    }
}
