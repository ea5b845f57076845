//! What a mover remembers of its volume, so that a later pass costs what has changed and no more.
//!
//! The [index](index) has every entry as the last walk saw it. A *look* [sifts](sieve) entries against
//! it, and gives the [`Scope`] of the next walk. It sifts those that the [journal](journal) names,
//! where that can be trusted. Otherwise it *sweeps* them all, on every core.
//!
//! None of it is stored. A mover that has forgotten walks everything, and is as right.

mod doubt;
mod index;
mod indexer;
mod journal;
mod ledger;
mod look;
mod scope;
mod sieve;

use std::collections::HashSet;
use std::time::{Duration, Instant};

pub use self::doubt::Doubt;
use self::index::Index;
use self::indexer::Indexer;
use self::journal::Journal;
pub use self::look::{Check, Look, Trust};
pub use self::scope::{Finding, Scope, Visit};
use self::sieve::{Focus, Sieve};
use super::volume::{Evidence, Record, Recorder, Timestamp, Volume, VolumePath};
use super::{Journalling, Result};

/// So many of the entries that changed last are sifted whatever the journal says. They are the ones that may
/// be open: a late close, or a write through a name that has since been reused, is in no journal.
pub const RECENT: usize = if cfg!(test) { 100 } else { 10_000 };

/// What a mover may spend on remembering. The default is nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    /// Bytes, as is the next.
    pub index: usize,
    pub sums: usize,
    pub watches: usize,
}

impl Budget {
    /// For a mover that may use so many bytes in all.
    pub fn within(memory: usize) -> Self {
        Self { index: memory / 5 * 2, sums: memory / 5, watches: journal::share_of_watches() }
    }
}

pub struct Memory {
    budget: Budget,
    index: Result<Index, Doubt>,
    journal: Result<Journal, Doubt>,
    recent: Result<Vec<VolumePath>, Doubt>,
    /// Why a look has had to sweep, or a walk to take in everything, since the pass began.
    pub doubt: Option<Doubt>,
    /// The time that sweeps have taken since then.
    pub swept_for: Duration,
    /// The journal's last page would not have proved anything, and so the next may not either.
    pub was_inconclusive: bool,
}

impl Memory {
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            index: Err(Doubt::Unremembered),
            journal: Err(Doubt::Unasked),
            recent: Ok(Vec::new()),
            doubt: None,
            swept_for: Duration::ZERO,
            was_inconclusive: false,
        }
    }

    pub fn has_budget(&self) -> bool {
        self.budget.index > 0
    }

    /// A journal that is asked for begins with the next sweep or whole walk.
    pub fn begin_pass(&mut self, journalling: Journalling) {
        (self.doubt, self.swept_for) = (None, Duration::ZERO);
        match (journalling, &self.journal) {
            (Journalling::Off, _) => self.end_journal(),
            (Journalling::Keep, Err(Doubt::Unasked)) => self.journal = Err(Doubt::Unremembered),
            _ => {}
        }
    }

    pub fn end_journal(&mut self) {
        self.journal = Err(Doubt::Unasked);
    }

    pub fn forget(&mut self, doubt: Doubt) {
        if self.index.as_ref().err().is_none_or(Doubt::may_pass) {
            self.index = Err(doubt);
        }
    }

    /// Whether the next look may be able to go by the journal.
    pub fn has_journal(&self) -> bool {
        self.journal.is_ok() && self.index.is_ok() && self.recent.is_ok()
    }

    /// Whether a journal is wanted, and a sweep would bring one.
    pub fn has_lapsed(&self) -> bool {
        self.index.is_ok() && self.journal.as_ref().is_err_and(Doubt::may_pass)
    }

    /// The bytes and the files of the volume, as last walked.
    pub fn totals(&self) -> Option<(u64, u64)> {
        self.index.as_ref().ok().map(|index| (index.root.totals.bytes, index.root.totals.files))
    }

    /// Has the next look take this entry for another, since it was not read as it was walked.
    pub fn smudge(&mut self, path: &VolumePath) {
        self.index.iter_mut().for_each(|index| index.smudge(path));
    }

    pub fn note_recent(&mut self, settled: Timestamp) {
        if let (Ok(index), Ok(_)) = (&self.index, &self.journal) {
            let newest = index.newest(RECENT, settled);
            self.recent = newest.and_then(|newest| Ok([newest, index.partly_named(RECENT)?].concat()));
        }
    }

    /// A look that no walk will follow. Unless it goes by the journal, it leaves that for the next.
    pub fn look_again(&mut self, volume: &Volume, look: Look, check: Check<'_>) -> Result<Option<Scope>> {
        if look.trust != Trust::Not {
            return self.look(volume, look, check);
        }
        let began = Instant::now();
        let sifted = self.sift(volume, look, &Focus::All, &HashSet::new(), check)?;
        self.swept_for += began.elapsed();
        Ok(sifted.ok().map(|sifted| sifted.scope))
    }

    /// What differs from the index, if there is one. A [walk](Self::walk) must follow.
    pub fn look(&mut self, volume: &Volume, look: Look, check: Check<'_>) -> Result<Option<Scope>> {
        // One that is cut short has taken the journal's news with it.
        self.try_look(volume, look, check).inspect_err(|_| self.forget(Doubt::Unremembered))
    }

    fn try_look(&mut self, volume: &Volume, look: Look, check: Check<'_>) -> Result<Option<Scope>> {
        let scope = match self.by_journal(volume, look, check)? {
            Ok(scope) => Ok(scope),
            Err(doubt) => {
                let began = Instant::now();
                self.doubt.get_or_insert(doubt);
                let scope = self.sweep(volume, look, check)?;
                self.swept_for += began.elapsed();
                scope
            }
        };
        Ok(scope.map_err(|doubt| self.forget(doubt)).ok())
    }

    /// Walks what a look has just found, or everything, and sums up the whole volume.
    pub fn walk(
        &mut self,
        volume: &Volume,
        scope: Option<&Scope>,
        evidence: Evidence,
        mut visit: impl FnMut(Visit<'_>) -> Result<()>,
    ) -> Result<Record> {
        let former = std::mem::replace(&mut self.index, Err(Doubt::Unremembered));
        let flaw = former.as_ref().err().cloned();
        self.doubt = flaw.clone().or(self.doubt.take());
        let former = former.ok().filter(|_| scope.is_some());
        let scope = scope.filter(|_| former.is_some());
        // What kept the last walk from being indexed would keep this one too.
        let flaw = flaw.filter(|flaw| !flaw.may_pass()).or((!self.has_budget()).then_some(Doubt::TooLarge));
        if scope.is_none() && flaw.is_none() {
            self.turn_page();
            self.watch(volume);
        }
        let mut recorder = scope.is_none().then(Recorder::default);
        let mut indexer = Indexer::new(former, flaw, volume.device(), self.budget.index);
        scope::walk(volume, scope, &mut |next| {
            indexer.observe(&next);
            if let (Some(recorder), Visit::Step(step)) = (&mut recorder, &next) {
                recorder.observe(step);
            }
            visit(next)
        })?;
        let (index, flaw) = indexer.finish();
        let record = recorder.map_or_else(|| index.record(evidence), |recorder| recorder.finish(evidence).0);
        self.index = flaw.map_or(Ok(index), Err);
        if self.index.is_err() && self.journal.is_ok() {
            self.journal = Err(Doubt::Unremembered);
        }
        Ok(record)
    }

    fn by_journal(&mut self, volume: &Volume, look: Look, check: Check<'_>) -> Result<Result<Scope, Doubt>> {
        let focus = match self.focus(look.trust) {
            Ok(focus) => focus,
            Err(doubt) => return Ok(Err(doubt)),
        };
        let sifted = self.sift(volume, look, &focus, &HashSet::new(), check)?;
        // A journal names only the name that was used.
        Ok(sifted.and_then(|sifted| sifted.linked.map_or(Ok(sifted.scope), |path| Err(Doubt::Linked(path)))))
    }

    /// The entries that may have changed since the last look.
    fn focus(&mut self, trust: Trust) -> Result<Focus, Doubt> {
        let page = self
            .turn_page()
            .ok_or_else(|| self.journal.as_ref().err().cloned().unwrap_or(Doubt::Overflow))?;
        self.was_inconclusive = page.doubt.is_some();
        let index = self.index.as_ref().map_err(Doubt::clone)?;
        match (trust, &page.doubt) {
            (Trust::Not, _) => return Err(Doubt::Running),
            (Trust::Proof, Some(doubt)) => return Err(doubt.clone()),
            (Trust::Proof, None) => {
                if let Some(stranger) = page.old_names().find(|path| !index.has(path)) {
                    return Err(Doubt::Removed(stranger.clone()));
                }
            }
            (Trust::Names, _) => {}
        }
        let recent = self.recent.as_ref().map_err(Doubt::clone)?;
        Ok(Focus::on(recent.iter().map(|path| (path, false)).chain(page.names())))
    }

    /// Ends a journal that no longer watches everything, and so frees its watches.
    fn turn_page(&mut self) -> Option<ledger::Page> {
        let page = self.journal.as_ref().ok()?.turn();
        if let Some(lapse) = page.lapse.clone() {
            self.journal = Err(lapse);
        }
        Some(page).filter(|page| page.lapse != Some(Doubt::Overflow))
    }

    fn watch(&mut self, volume: &Volume) {
        if self.journal.as_ref().is_err_and(Doubt::may_pass) {
            self.journal = Journal::start(volume, self.budget.watches);
        }
    }

    fn sweep(&mut self, volume: &Volume, look: Look, check: Check<'_>) -> Result<Result<Scope, Doubt>> {
        if self.index.is_ok() {
            self.watch(volume);
        }
        let sifted = match self.sift(volume, look, &Focus::All, &HashSet::new(), check)? {
            // A walk can link only the names that it meets.
            Ok(first) if !first.partly_named.is_empty() => {
                self.sift(volume, look, &Focus::All, &first.partly_named, check)?
            }
            first => first,
        };
        Ok(sifted.map(|sifted| sifted.scope))
    }

    fn sift(
        &self,
        volume: &Volume,
        look: Look,
        focus: &Focus,
        inodes: &HashSet<u64>,
        check: Check<'_>,
    ) -> Result<Result<sieve::Sifted, Doubt>> {
        match &self.index {
            Ok(index) => {
                let room = self.budget.index.saturating_sub(index.root.totals.room);
                Sieve::new(volume, look, inodes, room, check).sift(index, focus)
            }
            Err(doubt) => Ok(Err(doubt.clone())),
        }
    }
}
