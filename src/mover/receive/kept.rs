//! What a receiver keeps from one pass to the next.

use std::time::Duration;

use crate::mover::memory::{Budget, Check, Look, Memory, Trust, Visit};
use crate::mover::volume::{Baseline, Depth, Evidence, Filesystem, Record, Shape, Step, Timestamp, Volume};
use crate::mover::{Journalling, Result};

pub struct Kept {
    memory: Memory,
    last: Option<LastPass>,
}

struct LastPass {
    id: u64,
    /// How many layers of the stage it left.
    layers: u32,
    /// The digest of the volume below them.
    changes: u64,
}

/// It remembers nothing.
impl Default for Kept {
    fn default() -> Self {
        Self::new(Budget::default())
    }
}

impl Kept {
    pub fn new(budget: Budget) -> Self {
        Self { memory: Memory::new(budget), last: None }
    }

    pub(super) fn begin_pass(&mut self, journalling: Journalling) {
        self.memory.begin_pass(journalling);
    }

    /// The last pass, if it left so many layers. It is then forgotten, so that nothing is built on work
    /// that was cut short.
    pub(super) fn take_pass(&mut self, layers: u32) -> Option<u64> {
        self.last.take().filter(|last| last.layers == layers).map(|last| last.id)
    }

    pub(super) fn files(&self) -> Option<u64> {
        self.memory.totals().map(|(_, files)| files)
    }

    /// Between passes. It forgets the last one if anything has touched the volume since.
    pub(super) fn check_on(&mut self, volume: &Volume, check: Check<'_>) -> Result<Record> {
        let now = self.survey(volume, check, |_| Ok(()))?;
        self.last.take_if(|last| last.changes != now.entries.changes);
        Ok(now)
    }

    pub(super) fn remember(&mut self, pass: Option<u64>, layers: u32, volume: &Record) {
        let pass = pass.filter(|_| self.memory.totals().is_some());
        self.last = pass.map(|id| LastPass { id, layers, changes: volume.entries.changes });
    }

    /// Readies the journal for the next pass, and says how much of this one's time it would then spare.
    pub(super) fn end_pass(
        &mut self,
        volume: &Volume,
        journalling: Journalling,
        check: Check<'_>,
    ) -> Result<Duration> {
        if journalling == Journalling::Keep && self.memory.has_lapsed() {
            self.check_on(volume, check)?;
        }
        Ok(if self.memory.has_journal() { self.memory.swept_for } else { Duration::ZERO })
    }

    /// Sums up a destination, to which nothing is writing, for a checkpoint.
    pub(super) fn record(
        &mut self,
        volume: &Volume,
        check: Check<'_>,
        vet: impl FnMut(&Step) -> Result<()>,
    ) -> Result<Record> {
        let mut record = self.survey(volume, check, vet)?;
        // One ctime from a clock that has since been set back must not hide later writes.
        record.baseline.settled = record.baseline.settled.min(Timestamp::ago(Duration::ZERO));
        record.baseline.settled.outwait();
        if record.contents.is_some() {
            record.baseline = Baseline::default();
        }
        Ok(record)
    }

    /// Its times need only show that somebody has used it, which those of any filesystem do but tmpfs:
    /// there a mapped file can change without a trace. `vet` sees at least what has changed since the last.
    fn survey(
        &mut self,
        volume: &Volume,
        check: Check<'_>,
        mut vet: impl FnMut(&Step) -> Result<()>,
    ) -> Result<Record> {
        let evidence = Evidence::of_clean(volume);
        if volume.shape() != Shape::Tree || volume.filesystem() == Filesystem::Tmpfs {
            return Ok(Record::take_vetted(volume, evidence, Depth::Contents, check, vet)?.0);
        }
        let look = Look { trust: Trust::Names, settled: Timestamp::default(), takes_unsettled: false };
        let scope = self.memory.look(volume, look, check)?;
        self.memory.walk(volume, scope.as_ref(), evidence, |visit| match visit {
            Visit::Step(step) => check().and_then(|()| vet(&step)),
            Visit::Revisit(..) => Ok(()),
        })
    }
}
