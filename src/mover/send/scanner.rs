//! The first stage: walks the source and offers each entry, opening no file.

use std::collections::{HashMap, hash_map};

use serde_bytes::ByteBuf;

use super::Pass;
use crate::mover::{
    Result,
    checkpoint::Checkpoint,
    pass::Skipped,
    volume::{
        Baseline, BaselineBuilder, Digest, FileId, Listing, Shape, Stat, Step, Survey, Suspicion, Timestamp,
        VolumePath, Walk,
    },
    wire::{Entry, Offer, Outbox},
};

const NAMES_PER_OFFER: usize = 512;

#[derive(Default)]
pub struct Scan {
    pub baseline: Baseline,
    pub survey: Digest,
    pub skipped: Skipped,
}

pub fn scan(pass: Pass<'_>, previous: Option<Checkpoint>, offers: &mut Outbox<'_, Offer>) -> Result<Scan> {
    if pass.request.stage {
        offers.send(&Offer::Stage)?;
    }
    if let Shape::Device { size } = pass.volume.shape() {
        pass.tally.add_found(size);
        offers.send_now(&Offer::Device { size })?;
        return Ok(Scan::default());
    }
    let (source, destination) = previous.map(|last| (last.source, last.destination)).unwrap_or_default();
    offers.send(&Offer::Tree { baseline: destination, may_erase: pass.request.allow_empty_source })?;

    let mut suspicion = Suspicion::new(source);
    let mut hard_links = HardLinks::default();
    let (mut baseline, mut survey) = (BaselineBuilder::default(), Survey::of_all_changes());
    for step in Walk::new(pass.volume, VolumePath::ROOT) {
        let step = step?;
        baseline.observe(&step);
        survey.observe(&step);
        match step {
            Step::Enter(path, stat, listing) => {
                suspicion.enter(&path, &stat);
                offer_directory(path, &listing, offers)?;
            }
            Step::Leaf(path, stat) => match hard_links.first_name(&path, &stat) {
                Some(first) => offers.send(&Offer::Link { path, first })?,
                None => {
                    pass.tally.add_found(stat.size);
                    offers.send(&Offer::Leaf(Entry { path, stat, suspect: suspicion.suspects(&stat) }))?;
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
    Ok(Scan { baseline: baseline.finish(), survey: survey.finish(), skipped: reserved_with_contents(pass) })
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

/// Walks the source again, to catch a writer that touched an entry after the pass had dealt with it.
pub fn confirm_unchanged(pass: Pass<'_>, scanned: Digest) -> Result<()> {
    let mut survey = Survey::of_all_changes();
    let mut newest = (Timestamp::default(), VolumePath::ROOT);
    for step in Walk::new(pass.volume, VolumePath::ROOT) {
        pass.link.check()?;
        let step = step?;
        survey.observe(&step);
        if let Step::Leaf(path, stat) | Step::Leave(path, stat) = step
            && stat.ctime > newest.0
        {
            newest = (stat.ctime, path);
        }
    }
    if survey.finish() == scanned { Ok(()) } else { pass.saw_change(newest.1) }
}

/// The first name of each inode whose other names are still to come, and how many those are.
#[derive(Default)]
struct HardLinks(HashMap<FileId, (VolumePath, u32)>);

impl HardLinks {
    /// The name under which this inode was already offered, if it was.
    fn first_name(&mut self, path: &VolumePath, stat: &Stat) -> Option<VolumePath> {
        if stat.links < 2 {
            return None;
        }
        match self.0.entry(stat.id) {
            hash_map::Entry::Vacant(group) => {
                group.insert((path.clone(), stat.links - 1));
                None
            }
            hash_map::Entry::Occupied(group) if group.get().1 == 1 => Some(group.remove().0),
            hash_map::Entry::Occupied(mut group) => {
                let (first, to_come) = group.get_mut();
                *to_come -= 1;
                Some(first.clone())
            }
        }
    }
}
