//! The first stage: walks the source and offers each entry, opening no file.

use std::time::Duration;

use serde_bytes::ByteBuf;

use super::context::Pass;
use super::rereads::Rereads;
use crate::mover::Result;
use crate::mover::pass::Skipped;
use crate::mover::volume::{
    Baseline, HardLinks, Listing, Record, Recorder, Shape, Stat, Step, Suspicion, Timestamp, VolumePath, Walk,
};
use crate::mover::wire::{Entry, Offer, Outbox};

const NAMES_PER_OFFER: usize = 512;

/// What a pass may take as known.
pub struct Start {
    pub source: Baseline,
    pub destination: Baseline,
    /// The layer of the stage that it is to make, if any.
    pub layer: Option<u32>,
}

#[derive(Default)]
pub struct Scan {
    pub record: Record,
    /// An entry that changed after the pass began, or so shortly before that a write could follow unseen.
    pub recently_changed: Option<VolumePath>,
    pub skipped: Skipped,
    pub rereads: Rereads,
}

pub fn scan(pass: Pass<'_>, start: Start, offers: &mut Outbox<'_, Offer>) -> Result<Scan> {
    if let Some(layer) = start.layer {
        offers.send(&Offer::Stage { layer })?;
    }
    if let Shape::Device { size } = pass.volume.shape() {
        pass.tally.add_found(size);
        offers.send_now(&Offer::Device { size })?;
        return Ok(Scan::default());
    }
    offers.send(&Offer::Tree {
        baseline: start.destination,
        may_erase: pass.request.allow_empty_source,
        waives_ownership: pass.request.waive_ownership,
    })?;

    let (mut suspicion, mut hard_links) = (Suspicion::new(start.source), HardLinks::default());
    let (mut recorder, mut rereads, mut recently_changed) = (Recorder::default(), Rereads::default(), None);
    for step in Walk::new(pass.volume, VolumePath::ROOT) {
        let step = step?;
        recorder.observe(&step);
        if let Step::Leaf(path, stat) | Step::Leave(path, stat) = &step
            && recently_changed.is_none()
            && is_recent(pass, stat)
        {
            recently_changed = Some(path.clone());
        }
        match step {
            Step::Enter(path, stat, listing) => {
                suspicion.enter(&path, &stat);
                offer_directory(path, &listing, offers)?;
            }
            Step::Leaf(path, stat) => match hard_links.first_name(&path, &stat) {
                Some(first) => offers.send(&Offer::Link { path, first })?,
                None => {
                    pass.tally.add_found(stat.size);
                    rereads.observe(stat.size, stat.ctime, pass.surely_before);
                    let suspect = !pass.has_evidence_of(&stat) || suspicion.suspects(&stat);
                    offers.send(&Offer::Leaf(Entry { path, stat, suspect }))?;
                }
            },
            Step::Leave(path, stat) => {
                suspicion.leave();
                offers.send(&Offer::Leave(Entry { path, stat, suspect: true }))?;
            }
            Step::Vanished(path) => {
                pass.saw_change(&path)?;
                offers.send(&Offer::Gone(path))?;
            }
        }
    }
    offers.send_now(&Offer::End)?;
    let (record, _) = recorder.finish(pass.evidence);
    Ok(Scan { record, recently_changed, skipped: reserved_with_contents(pass), rereads })
}

/// A ctime in the future is another clock's, and any write would replace it.
fn is_recent(pass: Pass<'_>, stat: &Stat) -> bool {
    pass.has_evidence_of(stat)
        && stat.ctime.end_of_tick() >= pass.began
        && stat.ctime <= Timestamp::ago(Duration::ZERO)
}

fn offer_directory(path: VolumePath, listing: &Listing, offers: &mut Outbox<'_, Offer>) -> Result<()> {
    offers.send(&Offer::Enter(path))?;
    let mut names = listing.iter().map(ByteBuf::from).peekable();
    while names.peek().is_some() {
        offers.send(&Offer::Names(names.by_ref().take(NAMES_PER_OFFER).collect()))?;
    }
    offers.send(&Offer::EndOfNames)
}

/// The storage's own directories are never copied, but anything in them is worth a mention.
fn reserved_with_contents(pass: Pass<'_>) -> Skipped {
    let (mut cursor, mut skipped) = (pass.volume.cursor(), Skipped::default());
    for path in cursor.reserved() {
        if cursor.list(&path).is_ok_and(|listing| !listing.is_empty()) {
            skipped.add(&path, "it belongs to the storage, so what it holds is not copied");
        }
    }
    skipped
}
