//! The receiver's half of a pass.
//!
//! Files are written in place, so a volume never needs room for two copies of one. A half-written
//! file cannot pass for a whole one: its ctime is later than any checkpoint, so the next pass
//! compares its blocks.

mod inspect;
mod planner;
mod verify;
mod writer;

use std::{convert::Infallible, path::PathBuf, time::Duration};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

pub use self::inspect::inspect;
use self::writer::Writer;
use super::{
    MoverError, Result,
    error::Context,
    volume::{Step, Timestamp, Volume, VolumePath, Walk},
    wire::{Inbox, Link, Outbox, Receipt, Request, Side},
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

impl Pass<'_> {
    fn run(self) -> Result<Infallible> {
        let (mut offers, mut requests) = (Inbox::new(self.link), Outbox::new(self.link));
        let ((), written) =
            self.link.both(|| planner::plan(self, &mut offers, &mut requests), || Writer::new(self).run())?;
        let ((), (mut baseline, contents)) =
            self.link.both(|| self.volume.flush(), || inspect::record(self.volume, || self.link.check()))?;
        // One ctime from a clock that has since been set back must not hide later writes.
        baseline.settled = baseline.settled.min(Timestamp::ago(Duration::ZERO));
        baseline.settled.outwait();
        // What could not be stored stays suspect, so that every pass tries it and reports it.
        if let Some(incomplete) = written.oldest_incomplete {
            baseline.settled.seconds = incomplete.seconds.saturating_sub(1);
        }
        requests.send_now(&Request::Receipt(Receipt { baseline, contents, skipped: written.skipped }))?;
        loop {
            let differing = verify::answer_checks(self, &mut offers)?;
            requests.send_now(&Request::Checked { differing })?;
        }
    }

    /// Deletes an entry, if it is there, and everything below it.
    fn remove(self, path: &VolumePath) -> Result<()> {
        if path.is_root() {
            return Err(MoverError::protocol("the volume's root cannot be removed"));
        }
        let mut cursor = self.volume.cursor();
        for step in Walk::new(self.volume, path.clone()) {
            self.link.check()?;
            match step? {
                Step::Enter(path, stat, _) => cursor.unlock(&path, &stat).doing("delete", &path)?,
                Step::Leaf(path, _) => cursor.unlink(&path).doing("delete", &path)?,
                Step::Leave(path, _) => cursor.remove_directory(&path).doing("delete", &path)?,
                Step::Vanished(_) => {}
            }
        }
        Ok(())
    }
}
