//! What a volume actor knows and holds. It survives a failed attempt. A restarted run begins afresh,
//! from the destination claim's annotations and whatever movers it finds.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::sync::watch;
use tracing::warn;

use super::commands::Reading;
use super::journal::Journal;
use super::source_pods;
use crate::api::{NetworkPath, WholeCopy, names};
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::movers::{MoverPod, Movers};
use crate::mover::{Contents, Skipped};
use crate::supervision::{Permit, Permits, Result, Share, Supervisor};

/// How long the movers of a run that is about to stop keep other runs' passes waiting. It has an end, since one of
/// those may hold a permit that this run needs.
const GRACE: Duration = Duration::from_secs(30);

/// What the volumes of one run have in common.
#[derive(Clone)]
pub struct Batch {
    /// Names what this attempt stages, which must not be committed with an earlier one's.
    pub round: String,
    /// Under `spec.bandwidthLimit`, volumes take turns at the whole of it.
    pub link: Option<Share>,
    /// Tells the others that a quota or a full node keeps this volume's movers from starting.
    pub room_wanted: watch::Sender<()>,
    /// Movers that went now would have to be started again during the downtime, and without their journals.
    pub is_about_to_stop: Rc<Cell<bool>>,
}

pub struct Volume {
    pub claim: Rc<Claim>,
    pub batch: Batch,
    pub supervisor: Supervisor,
    pub reading: Option<Reading>,
    /// Movers that only wait for a further pass. If they go, that pass starts others.
    pub spare_movers: Vec<MoverPod>,
    /// Of the pass under way, or kept with the spare movers for as long as nobody wants them.
    pub permits: Vec<Permit>,
    /// The spare movers may have been told to go, and so are not to be used again.
    is_dismissing: bool,
    pub journal: Journal,
    pub traffic: Traffic,
    /// A pass of this run has found the destination large enough, and holding nobody else's data.
    pub is_vetted: bool,
    /// Something writes to the source that is not among its pods.
    pub has_outside_writer: bool,
    /// Why the destination's volume is smaller than its claim asks.
    pub shortfall: Option<String>,
    pub skipped: Skipped,
    /// For a claim that is being copied back to: what it holds, and what it is as a copy of the source's.
    pub original: Option<(Contents, WholeCopy)>,
    /// What became of that one's stale writes.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub bytes_sent: u64,
    pub bytes_done: u64,
    pub path: Option<NetworkPath>,
}

impl Batch {
    pub fn new(run: &RunContext) -> Self {
        let uid = &run.migration.uid;
        Self {
            round: names::digest(&[uid, &Timestamp::now().to_string()]),
            link: run.spec().bytes_per_second().map(|_| Permits::new(1).share(uid)),
            room_wanted: watch::Sender::new(()),
            is_about_to_stop: Rc::default(),
        }
    }
}

impl Volume {
    pub fn new(claim: Rc<Claim>, batch: Batch) -> Self {
        let supervisor = claim.run.migration.shared.supervisor("volume", claim.item.source.path());
        let (reading, spare_movers, permits, is_dismissing, traffic, is_vetted) = Default::default();
        let (has_outside_writer, shortfall, skipped, original, note) = Default::default();
        Self {
            journal: Journal::default(),
            claim,
            batch,
            supervisor,
            reading,
            spare_movers,
            permits,
            is_dismissing,
            traffic,
            is_vetted,
            has_outside_writer,
            shortfall,
            skipped,
            original,
            note,
        }
    }

    pub fn is_staged(&self) -> bool {
        self.reading.as_ref().is_some_and(|reading| reading.staged.is_some())
    }

    /// Whether its movers are to outlast the run.
    pub fn keeps_its_movers(&self) -> bool {
        self.claim.keeps_its_movers() && !self.spare_movers.is_empty()
    }

    pub async fn dismiss_movers(&mut self) -> Result<()> {
        self.is_dismissing = true;
        let dismissed = try_join_all(self.spare_movers.iter().map(MoverPod::delete)).await;
        self.is_dismissing = false;
        self.permits.clear();
        self.journal.permits.clear();
        dismissed.map(|_| self.spare_movers.clear())
    }

    /// Also finishes a dismissal that was interrupted.
    pub async fn stand_by_until<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        let output = tokio::select! {
            biased;
            output = &mut wait => output,
            () = self.stand_by() => wait.await,
        };
        if self.is_dismissing || self.spare_movers.is_empty() {
            self.make_way().await;
        }
        output
    }

    /// Between passes, spare movers make way for other work, and for an application that moves.
    pub async fn stand_by(&mut self) {
        if self.spare_movers.is_empty() {
            return self.permits.clear();
        }
        let (sender, mut room_wanted) = (Movers::sender_of(&self.claim), self.batch.room_wanted.subscribe());
        let application_moves = async {
            let pod = sender.get().await.ok().flatten()?;
            Some(source_pods::wanted_elsewhere(&self.claim, pod.text("/spec/nodeName")).await)
        };
        let grace = if self.batch.is_about_to_stop.get() { GRACE } else { Duration::ZERO };
        let mut permits: FuturesUnordered<_> =
            self.permits.iter().map(|permit| permit.wanted(grace)).collect();
        tokio::select! {
            Some(_) = application_moves => {}
            Some(()) = permits.next() => {}
            _ = room_wanted.changed() => {}
        }
        drop(permits);
        self.make_way().await;
    }

    async fn make_way(&mut self) {
        if let Err(failure) = self.dismiss_movers().await {
            warn!(%failure, "a mover may be keeping a volume from its pod");
        }
    }
}
