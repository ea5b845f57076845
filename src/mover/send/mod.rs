//! The sender's half of a pass. It only ever reads its volume.

mod context;
mod hints;
mod kept;
mod pieces;
mod reader;
mod recheck;
mod rereads;
mod scanner;
mod sent_sums;
mod tally;
mod verify;

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use self::context::Pass;
pub use self::kept::Kept;
use self::kept::LastPass;
use self::reader::Reader;
pub use self::recheck::confirm;
use self::rereads::DIRECT_WRITE_LAG;
use self::scanner::Start;
pub use self::tally::Tally;
use super::checkpoint::Checkpoint;
use super::memory::{Doubt, Look, Memory, Scope, Trust};
use super::volume::{Baseline, Evidence, Record, Timestamp, Volume, VolumePath};
use super::wire::{Inbox, Link, Offer, Outbox, Remembrance, Request, Side};
use super::{Journalling, MoverError, PassReport, PassRequest, Result, SourceState};

/// How far a ctime may lag its write: filesystems round times down, some to whole seconds, and
/// set them before the data has landed.
const CTIME_LAG: Duration = Duration::from_secs(2);

/// Runs one pass over a greeted stream.
pub async fn pass(
    stream: impl AsyncRead + AsyncWrite,
    path: PathBuf,
    request: PassRequest,
    tally: Arc<Tally>,
    kept: Arc<Mutex<Kept>>,
    cancel: &CancellationToken,
) -> Result<PassReport> {
    let side = Side::Sender { bytes_per_second: request.bandwidth_limit.and_then(NonZeroU64::new) };
    Link::run(stream, side, cancel, move |link| {
        let Kept { memory, sums, last } = &mut *kept.lock();
        let age = match request.source {
            SourceState::FrozenSnapshot { age, .. } => age,
            _ => Duration::ZERO,
        };
        let (volume, began) = (Volume::for_reading(&path)?, Timestamp::ago(Duration::ZERO));
        let surely_before = Timestamp::ago(age.saturating_add(CTIME_LAG));
        let evidence = gather_evidence(&volume, request.source);
        let (volume, request, tally) = (&volume, &request, &*tally);
        Pass { volume, request, tally, link, sums, evidence, began, surely_before }.run(memory, last)
    })
    .await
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

impl<'l> Pass<'l> {
    fn run(self, memory: &mut Memory, last: &mut Option<LastPass>) -> Result<PassReport> {
        let previous = self.request.checkpoint.as_deref().and_then(Checkpoint::decode);
        let previous = previous.filter(|last| self.request.stage || last.layers == 0).unwrap_or_default();
        let may_skip = !self.request.verify
            && previous.source.still_holds(self.volume, self.evidence, || self.link.check())?;
        let (mut offers, mut requests) = (Outbox::new(self.link), Inbox::new(self.link));
        let id = RandomState::new().hash_one(());
        let recalled = last.take().filter(|last| may_skip && last.source == previous.source);
        let had_skipped = recalled.as_ref().is_some_and(|last| last.has_skipped);
        let scope = self.open(id, recalled, &previous, memory, &mut offers, &mut requests)?;
        let is_by_journal = scope.is_some() && memory.doubt.is_none();

        let baseline = |record: &Record| if may_skip { record.baseline.clone() } else { Baseline::default() };
        let start = Start {
            source: baseline(&previous.source),
            destination: baseline(&previous.destination),
            last: &previous.source,
            scope: scope.as_ref(),
        };
        let (mut scan, read) = self.link.both(
            || scanner::scan(self, start, memory, &mut offers),
            || Reader::new(self, &mut requests).run(),
        )?;
        let (mut source, misread) = read.complete(scan.record);
        misread.iter().chain(&scan.misread).for_each(|path| memory.smudge(path));
        let has_kept_still = !is_by_journal && scope.as_ref().is_some_and(Scope::is_empty);
        let mut changed = self.find_change(&source, scan.recently_changed, has_kept_still, memory)?;
        let Request::Receipt(receipt) = requests.receive()? else { return Err(MoverError::out_of_turn()) };

        let (mut changed_during_pass, mut verified) = (self.tally.changed(), None);
        if self.request.verify {
            let (summary, differing) =
                verify::read_back(self, source.baseline.clone(), &mut offers, &mut requests)?;
            changed_during_pass = changed_during_pass.max(differing);
            verified = Some(summary).filter(|_| differing == 0);
        }
        if changed_during_pass > 0 {
            changed.get_or_insert(VolumePath::ROOT);
        }

        // No later pass takes a journal's word.
        let surely_before = if is_by_journal { previous.source.baseline.settled } else { self.surely_before };
        source.baseline.settled = source.baseline.settled.min(surely_before);
        // An earlier pass's doubt stands, since its reading has filled the cache.
        source.direct_write = source.direct_write.max(previous.source.direct_write);
        let mut rereads_end_in = Duration::ZERO;
        if self.may_still_land(source.direct_write) {
            rereads_end_in = scan.rereads.end_in(Timestamp::ago(Duration::ZERO));
            source.baseline.settled = source.baseline.settled.min(self.began.less(DIRECT_WRITE_LAG));
        }
        match self.request.journalling {
            Journalling::Keep => memory.note_recent(source.baseline.settled),
            Journalling::Off | Journalling::Spend => memory.end_journal(),
        }
        scan.skipped.merge(receipt.skipped);
        let has_skipped = had_skipped || scan.skipped.count > 0;
        let files = memory.totals().map(|(_, files)| files).filter(|_| !has_skipped && misread.is_empty());
        let waived_ownership = self.request.waive_ownership;
        *last = Some(LastPass {
            id,
            source: source.clone(),
            waived_ownership,
            was_by_journal: is_by_journal,
            has_skipped,
            files,
        });

        let checkpoint = match receipt.record {
            Some(destination) => Checkpoint { source, destination, layers: 0 },
            None => Checkpoint { source, layers: previous.layers.saturating_add(1), ..previous },
        };
        let spared_here =
            if memory.has_journal() && !memory.was_inconclusive { memory.swept_for } else { Duration::ZERO };
        Ok(PassReport {
            progress: self.tally.progress(),
            checkpoint: checkpoint.encode()?,
            changed: changed.map(|path| path.to_string()),
            skipped: scan.skipped,
            verified,
            rereads_end_in,
            walked_because: memory.doubt.as_ref().map(Doubt::to_string),
            journal_spares: spared_here.saturating_add(receipt.journal_spares),
        })
    }

    /// Tells the receiver what kind of pass this is. Gives its scope, if both remember the last.
    fn open(
        self,
        id: u64,
        recalled: Option<LastPass>,
        previous: &Checkpoint,
        memory: &mut Memory,
        offers: &mut Outbox<'l, Offer>,
        requests: &mut Inbox<'l, Request>,
    ) -> Result<Option<Scope>> {
        let PassRequest { journalling, waive_ownership, verify, stage, .. } = *self.request;
        let can_remember = memory.has_budget() && matches!(self.evidence, Evidence::Mounted(_));
        let after = recalled.filter(|last| can_remember && last.waived_ownership == waive_ownership);
        let (after, files) = (after.as_ref().map(|last| last.id), after.and_then(|last| last.files));
        if stage {
            offers.send(&Offer::Stage { layer: previous.layers })?;
        }
        if can_remember {
            offers.send(&Offer::Remember(Remembrance { pass: id, after, files, journalling }))?;
        }
        offers.flush()?;

        memory.begin_pass(if can_remember { journalling } else { Journalling::Off });
        if after.is_none() {
            memory.forget(match (can_remember, verify) {
                (false, _) => Doubt::Filesystem,
                (true, true) => Doubt::Verifying,
                (true, false) => Doubt::Unremembered,
            });
        }
        let look =
            Look { trust: self.trust(), settled: previous.source.baseline.settled, takes_unsettled: true };
        let mut scope =
            after.map(|_| memory.look(self.volume, look, &|| self.link.check())).transpose()?.flatten();
        if after.is_some() {
            let Request::Recalled(is_recalled) = requests.receive()? else {
                return Err(MoverError::out_of_turn());
            };
            if scope.take_if(|_| !is_recalled).is_some() {
                memory.forget(Doubt::Destination);
            }
        }
        if scope.is_none() {
            self.sums.lock().clear();
        }
        Ok(scope)
    }

    fn trust(self) -> Trust {
        match (self.request.source, self.request.journalling) {
            (SourceState::Stopped, Journalling::Spend) => Trust::Proof,
            _ => Trust::Not,
        }
    }

    /// Whether a direct write that set this ctime could be under way.
    fn may_still_land(self, ctime: Timestamp) -> bool {
        self.is_live() && ctime > self.began.less(DIRECT_WRITE_LAG)
    }
}
