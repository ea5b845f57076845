//! The receiver's half of a pass.
//!
//! Unless the pass is [staged](stage), files are written in place, so a volume never needs room
//! for two copies of one. A half-written file cannot pass for a whole one: its ctime is later than
//! any checkpoint, so the next pass compares its blocks.

mod clearing;
mod commit;
mod context;
mod inspect;
mod kept;
mod marker;
mod overlay;
mod planner;
mod renames;
mod root;
mod stage;
mod verify;
mod view;
mod writer;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use self::context::Pass;
use self::marker::{Hand, Marker};
use self::overlay::Overlay;
use self::stage::{CHECKS, Layer, StageFile};
use self::view::{Output, View};
use self::writer::Writer;
pub use self::{
    commit::{check_staged, check_unwritten, commit, discard},
    inspect::{Notice, accept, inspect},
    kept::Kept,
    marker::tidy,
};
use super::volume::{Step, Volume, VolumePath};
use super::wire::{Check, Inbox, Link, Offer, Outbox, Receipt, Remembrance, Request, Side};
use super::{MoverError, Result};

/// Serves one pass over a greeted stream, until the sender hangs up or something fails.
/// Nothing is written once this returns.
pub async fn pass(
    stream: impl AsyncRead + AsyncWrite,
    path: PathBuf,
    kept: Arc<Mutex<Kept>>,
    cancel: &CancellationToken,
) -> Result<Infallible> {
    let work = move |link: &Link| Pass { volume: &Volume::for_writing(&path)?, link }.run(&kept);
    Link::run(stream, Side::Receiver, cancel, work).await
}

impl<'a> Pass<'a> {
    fn run(self, kept: &Mutex<Kept>) -> Result<Infallible> {
        let (mut offers, mut requests) = (Inbox::new(self.link), Outbox::new(self.link));
        let (receipt, layer) = self.receive(&mut kept.lock(), &mut offers, &mut requests)?;
        requests.send_now(&Request::Receipt(Box::new(receipt)))?;
        loop {
            let differing = match layer {
                Some(layer) => self.keep_checks(layer, &mut offers).map(|()| 0)?,
                None => verify::compare(self.volume, || next_check(&mut offers), || self.link.check())?,
            };
            requests.send_now(&Request::Checked { differing })?;
        }
    }

    /// Also gives the layer that it has staged, if any.
    fn receive(
        self,
        kept: &mut Kept,
        offers: &mut Inbox<'a, Offer>,
        requests: &mut Outbox<'a, Request>,
    ) -> Result<(Receipt, Option<Layer>)> {
        let check = &|| self.link.check();
        let (layer, offer) = match offers.receive()? {
            Offer::Stage { layer } => (Some(Layer(layer)), offers.receive()?),
            offer => (None, offer),
        };
        let (Remembrance { pass, after, files, journalling }, opening) = match offer {
            Offer::Remember(remembrance) => (remembrance, None),
            offer => (Remembrance::default(), Some(offer)),
        };
        let pass = opening.is_none().then_some(pass);
        kept.begin_pass(journalling);
        let is_needed = after.is_some() || (pass.is_some() && layer.is_some());
        // First, since it forgets the last pass if the volume has been touched.
        let before = is_needed.then(|| kept.check_on(self.volume, check)).transpose()?;
        let recalled = kept.take_pass(layer.map_or(0, |layer| layer.0));
        if after.is_some() {
            let is_stacked = layer.is_some_and(|layer| layer.0 > 0);
            let has_all = is_stacked || files.is_none_or(|files| kept.files() == Some(files));
            requests.send_now(&Request::Recalled(recalled == after && has_all))?;
        }
        // The sender may have been waiting for that answer.
        let opening = opening.map_or_else(|| offers.receive(), Ok)?;
        let mut receipt = match layer {
            Some(layer) => {
                let receipt = self.stage(layer, opening, offers, requests).inspect_err(|_| {
                    // The next pass, or activation, would remove it too.
                    let _ = stage::discard_from(self.volume, layer);
                })?;
                kept.remember(pass, layer.0.saturating_add(1), &before.unwrap_or_default());
                receipt
            }
            None => self.write_in_place(kept, opening, offers, requests)?,
        };
        receipt.record.iter().for_each(|record| kept.remember(pass, 0, record));
        receipt.journal_spares = kept.end_pass(self.volume, journalling, check)?;
        Ok((receipt, layer))
    }

    fn write_in_place(
        self,
        kept: &mut Kept,
        opening: Offer,
        offers: &mut Inbox<'a, Offer>,
        requests: &mut Outbox<'a, Request>,
    ) -> Result<Receipt> {
        stage::discard_from(self.volume, Layer(0))?;
        let (marker, check) = (Marker::new(self.volume), || self.link.check());
        let announce = |hand, path: &VolumePath| check().and_then(|()| marker.announce(hand, path));
        let ((), written) = self.link.both(
            || {
                let output = Output::InPlace(&|path| announce(Hand::Planner, path));
                planner::plan(
                    self,
                    opening,
                    offers,
                    requests,
                    View::new(self.volume, Overlay::default(), output),
                )
            },
            || Writer::new(self.volume, Inbox::new(self.link), &|path| announce(Hand::Writer, path)).run(),
        )?;
        // Anything that was lifted and found no place.
        stage::discard_from(self.volume, Layer(0))?;
        let began = marker.began();
        drop(marker);
        let vet = |step: &Step| match (step, began) {
            (Step::Leaf(path, stat) | Step::Leave(path, stat), Some(began))
                if !path.is_root() && written.is_somebody_elses(stat, began) =>
            {
                marker::rewind(self.volume, began)?;
                Err(MoverError::WrittenDuringPass { path: path.to_string() })
            }
            _ => Ok(()),
        };
        let ((), record) =
            self.link.both(|| self.volume.flush(), || kept.record(self.volume, &check, vet))?;
        Ok(Receipt { record: Some(record), skipped: written.skipped, ..Receipt::default() })
    }

    /// The receipt says nothing: only the commit can.
    fn stage(
        self,
        layer: Layer,
        opening: Offer,
        offers: &mut Inbox<'a, Offer>,
        requests: &mut Outbox<'a, Request>,
    ) -> Result<Receipt> {
        stage::discard_from(self.volume, layer)?;
        let overlay = Overlay::below(self.volume, layer, || self.link.check())?;
        let (mut clearings, changes) = stage::open(self.volume, layer)?;
        let (room_below, output) = (overlay.room, Output::Staged { layer, clearings: &mut clearings });
        let (room, ()) = self.link.both(
            || stage::record(&mut Inbox::new(self.link), changes),
            || planner::plan(self, opening, offers, requests, View::new(self.volume, overlay, output)),
        )?;
        clearings.finish()?;
        stage::seal(self.volume, layer, room_below + room).map(|()| Receipt::default())
    }

    /// There is nothing to read back until the commit.
    fn keep_checks(self, layer: Layer, offers: &mut Inbox<'a, Offer>) -> Result<()> {
        let Some(first) = next_check(offers)? else { return Ok(()) };
        let mut file = StageFile::create(self.volume, &layer.path(CHECKS))?;
        file.write(&first)?;
        while let Some(check) = next_check(offers)? {
            file.write(&check)?;
        }
        file.finish()
    }
}

fn next_check(offers: &mut Inbox<'_, Offer>) -> Result<Option<Check>> {
    match offers.receive()? {
        Offer::Check(check) => Ok(Some(check)),
        Offer::End => Ok(None),
        _ => Err(MoverError::out_of_turn()),
    }
}
