//! The first stage: walks the source and offers each entry, opening no file.

use std::time::Duration;

use super::context::Pass;
use super::hints;
use super::rereads::Rereads;
use crate::mover::Result;
use crate::mover::memory::{Finding, Memory, Scope, Visit};
use crate::mover::pass::Skipped;
use crate::mover::volume::{
    Baseline, HardLinks, Record, Shape, Stat, Step, Suspicion, Timestamp, VolumePath,
};
use crate::mover::wire::{Entry, Offer, Outbox};

/// What a pass may take as known.
pub struct Start<'a> {
    pub source: Baseline,
    pub destination: Baseline,
    /// The source at the last pass, whether or not its times prove anything.
    pub last: &'a Record,
    /// All that has changed since, if both movers remember that pass.
    pub scope: Option<&'a Scope>,
}

#[derive(Default)]
pub struct Scan {
    pub record: Record,
    /// An entry that changed after the pass began, or so shortly before that a write could follow unseen.
    pub recently_changed: Option<VolumePath>,
    /// Directories that seemed to lose an entry, though their own times deny it. One above them was moved.
    pub misread: Vec<VolumePath>,
    pub skipped: Skipped,
    pub rereads: Rereads,
}

struct Scanner<'a, 'l> {
    pass: Pass<'l>,
    offers: &'a mut Outbox<'l, Offer>,
    suspicion: Suspicion,
    hard_links: HardLinks,
    files: u64,
    scan: Scan,
}

pub fn scan<'l>(
    pass: Pass<'l>,
    start: Start<'_>,
    memory: &mut Memory,
    offers: &mut Outbox<'l, Offer>,
) -> Result<Scan> {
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
    hints::send(pass, start.last, start.scope, offers)?;

    // Whatever is in a scope is suspect.
    let suspicion = Suspicion::new(if start.scope.is_some() { Baseline::default() } else { start.source });
    let (hard_links, files, scan) = Default::default();
    let mut scanner = Scanner { pass, offers, suspicion, hard_links, files, scan };
    let record = memory.walk(pass.volume, start.scope, pass.evidence, |visit| scanner.offer(visit))?;
    scanner.offers.send_now(&Offer::End)?;
    if let Some((bytes, files)) = memory.totals().filter(|_| start.scope.is_some()) {
        let found = pass.tally.progress().bytes_total;
        pass.tally.add_passed_over(bytes.saturating_sub(found), files.saturating_sub(scanner.files));
    }
    Ok(Scan { record, skipped: reserved_with_contents(pass), ..scanner.scan })
}

impl Scanner<'_, '_> {
    fn offer(&mut self, visit: Visit<'_>) -> Result<()> {
        if let Visit::Step(Step::Leaf(path, stat) | Step::Leave(path, stat)) = &visit
            && self.scan.recently_changed.is_none()
            && is_recent(self.pass, stat)
        {
            self.scan.recently_changed = Some(path.clone());
        }
        match visit {
            Visit::Revisit(path, stat, scope) => {
                self.suspicion.enter(path, stat);
                self.offers.send(&Offer::Revisit(path.clone()))?;
                let all_but = |left_out: fn(&Finding) -> bool| {
                    scope.entries().filter(move |(_, finding)| !left_out(finding)).map(|(name, _)| name)
                };
                self.offers.send_names(all_but(|finding| matches!(finding, Finding::New)))?;
                self.offers.send_names(all_but(|finding| matches!(finding, Finding::Gone)))
            }
            Visit::Step(Step::Enter(path, stat, listing)) => {
                self.suspicion.enter(&path, &stat);
                self.offers.send(&Offer::Enter(path))?;
                self.offers.send_names(listing.iter())
            }
            Visit::Step(Step::Leaf(path, stat)) => self.offer_leaf(path, stat),
            Visit::Step(Step::Leave(path, stat)) => {
                self.suspicion.leave();
                self.offers.send(&Offer::Leave(Entry { path, stat, suspect: true }))
            }
            Visit::Step(Step::Vanished(path)) => {
                self.pass.saw_change(&path)?;
                let parent = self.pass.volume.cursor().stat(&path.parent());
                let is_explained = parent.is_ok_and(|parent| parent.ctime >= self.pass.surely_before);
                self.scan.misread.extend((!is_explained).then(|| path.parent()));
                self.offers.send(&Offer::Gone(path))
            }
        }
    }

    fn offer_leaf(&mut self, path: VolumePath, stat: Stat) -> Result<()> {
        let (pass, is_summed) = (self.pass, self.pass.sums.lock().promise(&path, &stat));
        self.files += 1;
        if let Some(first) = self.hard_links.first_name(&path, &stat) {
            return self.offers.send(&Offer::Link { path, first });
        }
        pass.tally.add_found(stat.size);
        self.scan.rereads.observe(stat.size, stat.ctime, pass.surely_before);
        let suspect = !pass.has_evidence_of(&stat) || self.suspicion.suspects(&stat);
        let entry = Entry { path, stat, suspect };
        self.offers.send(&if is_summed { Offer::Summed(entry) } else { Offer::Leaf(entry) })
    }
}

/// A ctime in the future is another clock's, and any write would replace it.
fn is_recent(pass: Pass<'_>, stat: &Stat) -> bool {
    pass.has_evidence_of(stat)
        && stat.ctime.end_of_tick() >= pass.began
        && stat.ctime <= Timestamp::ago(Duration::ZERO)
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
