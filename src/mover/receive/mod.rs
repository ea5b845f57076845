//! The receiver's half of a pass.
//!
//! Unless the pass is [staged](journal), files are written in place, so a volume never needs room for two copies of one. A half-written
//! file cannot pass for a whole one: its ctime is later than any checkpoint, so the next pass
//! compares its blocks.

mod clearing;
mod commit;
mod inspect;
mod journal;
mod planner;
mod verify;
mod writer;

use std::{convert::Infallible, path::PathBuf, time::Duration};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use self::writer::{Writer, Written};
pub use self::{
    commit::{commit, discard},
    inspect::inspect,
};
use super::{
    Result,
    volume::{Timestamp, Volume},
    wire::{Inbox, Link, Offer, Outbox, Receipt, Request, Side},
};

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

/// What the receiver's stages share.
#[derive(Clone, Copy)]
struct Pass<'a> {
    volume: &'a Volume,
    link: &'a Link,
}

impl<'a> Pass<'a> {
    fn run(self) -> Result<Infallible> {
        let (mut offers, mut requests) = (Inbox::new(self.link), Outbox::new(self.link));
        let opening = offers.receive()?;
        journal::discard(self.volume)?;
        let receipt = match opening {
            Offer::Stage => self.stage(&mut offers, &mut requests).inspect_err(|_| {
                // The next pass, or activation, would remove it too.
                let _ = journal::discard(self.volume);
            }),
            opening => self.write_in_place(opening, &mut offers, &mut requests),
        };
        requests.send_now(&Request::Receipt(receipt?))?;
        loop {
            let differing = verify::answer_checks(self, &mut offers)?;
            requests.send_now(&Request::Checked { differing })?;
        }
    }

    fn write_in_place(
        self,
        opening: Offer,
        offers: &mut Inbox<'a, Offer>,
        requests: &mut Outbox<'a, Request>,
    ) -> Result<Receipt> {
        let check = || self.link.check();
        let ((), written) = self.link.both(
            || planner::plan(self, opening, offers, requests, None),
            || Writer::new(self.volume, Inbox::new(self.link), &check).run(),
        )?;
        Ok(self.link.both(|| self.volume.flush(), || receipt(self.volume, written, check))?.1)
    }

    /// The receipt says nothing: only the commit can.
    fn stage(self, offers: &mut Inbox<'a, Offer>, requests: &mut Outbox<'a, Request>) -> Result<Receipt> {
        let (mut clearings, changes) = journal::open(self.volume)?;
        let ((), room) = self.link.both(
            || planner::plan(self, offers.receive()?, offers, requests, Some(&mut clearings)),
            || journal::record(&mut Inbox::new(self.link), changes),
        )?;
        clearings.finish()?;
        journal::seal(self.volume, room).map(|()| Receipt::default())
    }
}

fn receipt(volume: &Volume, written: Written, check: impl Fn() -> Result<()>) -> Result<Receipt> {
    let (mut baseline, contents) = inspect::record(volume, check)?;
    // One ctime from a clock that has since been set back must not hide later writes.
    baseline.settled = baseline.settled.min(Timestamp::ago(Duration::ZERO));
    baseline.settled.outwait();
    // What could not be stored stays suspect, so that every pass tries it and reports it.
    if let Some(incomplete) = written.oldest_incomplete {
        baseline.settled.seconds = incomplete.seconds.saturating_sub(1);
    }
    Ok(Receipt { baseline, contents, skipped: written.skipped })
}
