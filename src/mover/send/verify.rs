//! Reads the source back after a pass, for the receiver to compare with what reached its disk.
//!
//! It hashes whole files, so it does not depend on the block comparison that it is checking.

use std::fs::File;

use super::context::Pass;
use crate::mover::error::Context;
use crate::mover::volume::{
    Baseline, Chunks, IfPresent, Kind, Shape, Stat, Step, Suspicion, VolumePath, Walk, content_digest,
};
use crate::mover::wire::{Check, Inbox, Offer, Outbox, Request};
use crate::mover::{MoverError, Result, Summariser, Summary};

/// Returns what it read, and how many files differ because a live source has changed them since `at_start`.
pub fn read_back(
    pass: Pass<'_>,
    at_start: Baseline,
    offers: &mut Outbox<'_, Offer>,
    requests: &mut Inbox<'_, Request>,
) -> Result<(Summary, u64)> {
    let (mut buffer, mut summariser) = (Vec::new(), Summariser::default());
    let mut digest = |file: &File, size, path: &VolumePath| {
        content_digest(Chunks::new(file, size, &mut buffer), path, || pass.link.check())
            .inspect(|digest| summariser.add_file(path, size, *digest))
    };
    if let Shape::Device { size } = pass.volume.shape() {
        let digest = digest(pass.volume.root(), size, &VolumePath::ROOT)?;
        offers.send(&Offer::Check(Check {
            path: VolumePath::ROOT,
            size,
            digest,
            may_differ: pass.is_live(),
        }))?;
    } else {
        let (mut cursor, mut suspicion) = (pass.volume.cursor(), Suspicion::new(at_start));
        for step in Walk::new(pass.volume, VolumePath::ROOT) {
            match step? {
                Step::Enter(path, stat, _) => suspicion.enter(&path, &stat),
                Step::Leave(..) => suspicion.leave(),
                Step::Leaf(path, Stat { kind: Kind::File, size, .. }) => {
                    let Some(file) = cursor.open_to_read(&path).if_present().doing("read", &path)? else {
                        pass.saw_change(&path)?;
                        continue;
                    };
                    let digest = digest(&file, size, &path)?;
                    let afterwards = Stat::of(&file).doing("examine", &path)?;
                    let may_differ = pass.is_live()
                        && (!pass.has_evidence_of(&afterwards)
                            || suspicion.suspects(&afterwards)
                            || afterwards.ctime.end_of_tick() >= pass.began);
                    offers.send(&Offer::Check(Check { path, size, digest, may_differ }))?;
                }
                Step::Leaf(..) | Step::Vanished(_) => {}
            }
        }
    }
    offers.send_now(&Offer::End)?;
    match requests.receive()? {
        Request::Checked { differing } => Ok((summariser.finish(), differing)),
        _ => Err(MoverError::out_of_turn()),
    }
}
