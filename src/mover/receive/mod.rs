//! The receiver's half of a pass.
//!
//! Unless the pass is [staged](journal), files are written in place, so a volume never needs room
//! for two copies of one. A half-written file cannot pass for a whole one: its ctime is later than
//! any checkpoint, so the next pass compares its blocks.

mod clearing;
mod commit;
mod context;
mod inspect;
mod journal;
mod marker;
mod overlay;
mod planner;
mod root;
mod verify;
mod writer;

use std::convert::Infallible;
use std::path::PathBuf;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use self::context::Pass;
use self::journal::{CHECKS, Journal, Layer};
use self::marker::{Hand, Marker};
use self::overlay::Overlay;
use self::planner::Output;
use self::writer::Writer;
pub use self::{
    commit::{check_staged, check_unwritten, commit, discard},
    inspect::{Notice, accept, inspect},
    marker::tidy,
};
use super::volume::{Step, Volume, VolumePath};
use super::wire::{Check, Inbox, Link, Offer, Outbox, Receipt, Request, Side};
use super::{MoverError, Result};

/// Serves one pass over a greeted stream, until the sender hangs up or something fails.
/// Nothing is written once this returns.
pub async fn pass(
    stream: impl AsyncRead + AsyncWrite,
    path: PathBuf,
    cancel: &CancellationToken,
) -> Result<Infallible> {
    let work = move |link: &Link| Pass { volume: &Volume::for_writing(&path)?, link }.run();
    Link::run(stream, Side::Receiver, cancel, work).await
}

impl<'a> Pass<'a> {
    fn run(self) -> Result<Infallible> {
        let (mut offers, mut requests) = (Inbox::new(self.link), Outbox::new(self.link));
        let (receipt, layer) = match offers.receive()? {
            Offer::Stage { layer } => {
                let layer = Layer(layer);
                let staged = self.stage(layer, &mut offers, &mut requests).inspect_err(|_| {
                    // The next pass, or activation, would remove it too.
                    let _ = journal::discard_from(self.volume, layer);
                });
                (staged?, Some(layer))
            }
            opening => (self.write_in_place(opening, &mut offers, &mut requests)?, None),
        };
        requests.send_now(&Request::Receipt(Box::new(receipt)))?;
        loop {
            let differing = match layer {
                Some(layer) => self.keep_checks(layer, &mut offers).map(|()| 0)?,
                None => verify::compare(self.volume, || next_check(&mut offers), || self.link.check())?,
            };
            requests.send_now(&Request::Checked { differing })?;
        }
    }

    fn write_in_place(
        self,
        opening: Offer,
        offers: &mut Inbox<'a, Offer>,
        requests: &mut Outbox<'a, Request>,
    ) -> Result<Receipt> {
        journal::discard_from(self.volume, Layer(0))?;
        let (marker, check) = (Marker::new(self.volume), || self.link.check());
        let announce = |hand, path: &VolumePath| check().and_then(|()| marker.announce(hand, path));
        let ((), written) = self.link.both(
            || {
                let output = Output::InPlace(&|path| announce(Hand::Planner, path));
                planner::plan(self, opening, offers, requests, output)
            },
            || Writer::new(self.volume, Inbox::new(self.link), &|path| announce(Hand::Writer, path)).run(),
        )?;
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
            self.link.both(|| self.volume.flush(), || inspect::record(self.volume, check, vet))?;
        Ok(Receipt { record: Some(record), skipped: written.skipped })
    }

    /// The receipt says nothing: only the commit can.
    fn stage(
        self,
        layer: Layer,
        offers: &mut Inbox<'a, Offer>,
        requests: &mut Outbox<'a, Request>,
    ) -> Result<Receipt> {
        journal::discard_from(self.volume, layer)?;
        let overlay = Overlay::below(self.volume, layer, || self.link.check())?;
        let (mut clearings, changes) = journal::open(self.volume, layer)?;
        let output = Output::Staged { journal: &mut clearings, below: (layer.0 > 0).then_some(&overlay) };
        let (room, ()) = self.link.both(
            || journal::record(&mut Inbox::new(self.link), changes),
            || planner::plan(self, offers.receive()?, offers, requests, output),
        )?;
        clearings.finish()?;
        journal::seal(self.volume, layer, overlay.room + room).map(|()| Receipt::default())
    }

    /// There is nothing to read back until the commit.
    fn keep_checks(self, layer: Layer, offers: &mut Inbox<'a, Offer>) -> Result<()> {
        let Some(first) = next_check(offers)? else { return Ok(()) };
        let mut journal = Journal::create(self.volume, &layer.path(CHECKS))?;
        journal.write(&first)?;
        while let Some(check) = next_check(offers)? {
            journal.write(&check)?;
        }
        journal.finish()
    }
}

fn next_check(offers: &mut Inbox<'_, Offer>) -> Result<Option<Check>> {
    match offers.receive()? {
        Offer::Check(check) => Ok(Some(check)),
        Offer::End => Ok(None),
        _ => Err(MoverError::out_of_turn()),
    }
}
