//! Sums up a volume, to tell later whether anything has happened to it.

use serde::{Deserialize, Serialize};

use super::baseline::BaselineBuilder;
use super::contents::{ContentReader, FileDigests};
use super::survey::Survey;
use super::{
    Baseline, Chunks, Digest, Digests, Evidence, HardLinks, Kind, Print, Shape, Stat, Step, Timestamp,
    Volume, VolumePath, Walk, content_digest,
};
use crate::mover::Result;

/// A volume as one pass saw it. Checkpoints store this. The default matches no volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub evidence: Evidence,
    pub baseline: Baseline,
    /// Below the root, whose own moves whenever Drover's entries come or go.
    pub newest_ctime: Timestamp,
    /// Of the entries below the root.
    pub entries: Digests,
    /// Of a device's contents. For a tree, only version 1 has it, in place of `entries`: see [`Survey`].
    pub whole: Option<Digest>,
    /// Of the files that the evidence does not cover, if they were read.
    pub contents: Option<FileDigests>,
    /// The root's mode, user and group, of which its ctime says nothing.
    pub root: Option<(u16, u32, u32)>,
    pub root_ctime: Timestamp,
    /// The ctime of the last file that may have had a direct write under way while it was read.
    pub direct_write: Timestamp,
}

/// How to treat the files that the evidence does not cover.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Times,
    Contents,
}

impl Record {
    pub fn of_device(contents: Digest) -> Self {
        Self { whole: Some(contents), ..Self::default() }
    }

    /// Completes the record of what lies below `root`.
    pub fn with_root(self, root: &Stat) -> Self {
        Self { root: Some((root.mode, root.uid, root.gid)), root_ctime: root.ctime, ..self }
    }

    /// Also gives the entry that changed last. `check` is called as the work goes, and stops it by failing.
    pub fn take(
        volume: &Volume,
        evidence: Evidence,
        depth: Depth,
        check: impl Fn() -> Result<()> + Sync,
    ) -> Result<(Self, VolumePath)> {
        Self::take_vetted(volume, evidence, depth, check, |_| Ok(()))
    }

    /// The same, unless `vet` refuses some step of the walk.
    pub fn take_vetted(
        volume: &Volume,
        evidence: Evidence,
        depth: Depth,
        check: impl Fn() -> Result<()> + Sync,
        mut vet: impl FnMut(&Step) -> Result<()>,
    ) -> Result<(Self, VolumePath)> {
        if let Shape::Device { size } = volume.shape() {
            let mut buffer = Vec::new();
            let digest = content_digest(Chunks::new(volume.root(), size, &mut buffer), "the device", check)?;
            return Ok((Self::of_device(digest), VolumePath::ROOT));
        }
        let (mut recorder, mut contents) = (Recorder::default(), ContentReader::new(volume, &check));
        let mut hard_links = HardLinks::default();
        for step in Walk::new(volume, VolumePath::ROOT) {
            check()?;
            let step = step?;
            vet(&step)?;
            recorder.observe(&step);
            if let (Depth::Contents, Step::Leaf(path, stat)) = (depth, &step)
                && stat.kind == Kind::File
                && !evidence.covers(volume, stat)
                && hard_links.first_name(path, stat).is_none()
            {
                contents.add(path, stat.size)?;
            }
        }
        let contents = contents.finish()?;
        let (record, newest) = recorder.finish(evidence);
        Ok((Self { contents: (depth == Depth::Contents).then_some(contents), ..record }, newest))
    }

    /// The same again, for comparing with this one.
    pub fn retake(
        &self,
        volume: &Volume,
        check: impl Fn() -> Result<()> + Sync,
    ) -> Result<(Self, VolumePath)> {
        let depth = if self.contents.is_some() { Depth::Contents } else { Depth::Times };
        let mut survey = self.whole.map(|_| Survey::default());
        let observe = |step: &Step| {
            survey.iter_mut().for_each(|survey| survey.observe(step));
            Ok(())
        };
        let (now, newest) = Self::take_vetted(volume, self.evidence, depth, check, observe)?;
        Ok((Self { whole: now.whole.or(survey.map(Survey::finish)), ..now }, newest))
    }

    /// A new owner, mode or label is no write.
    pub fn has_the_writes_of(&self, other: &Self) -> bool {
        (self.whole, self.contents) == (other.whole, other.contents)
            && (self.whole.is_some() || self.entries.writes == other.entries.writes)
    }

    /// The entry that changed last, if the volume is in any way not as recorded.
    pub fn change_since(
        &self,
        volume: &Volume,
        check: impl Fn() -> Result<()> + Sync,
    ) -> Result<Option<VolumePath>> {
        let (now, newest) = self.retake(volume, check)?;
        Ok(if (now.entries.changes, now.root_ctime) != (self.entries.changes, self.root_ctime) {
            Some(newest)
        } else {
            (!now.has_the_writes_of(self)).then_some(VolumePath::ROOT)
        })
    }

    /// Whether ctimes tell what has changed since this was recorded. See [`Evidence`].
    pub fn still_holds(
        &self,
        volume: &Volume,
        now: Evidence,
        check: impl Fn() -> Result<()> + Sync,
    ) -> Result<bool> {
        Ok(match (self.evidence, now) {
            (Evidence::Mounted(then), Evidence::Mounted(now)) => now.continues(then),
            (Evidence::FrozenSnapshot(then), Evidence::FrozenSnapshot(mount)) if then == mount => {
                Self::take(volume, now, Depth::Times, check)?.0.newest_ctime >= self.newest_ctime
            }
            _ => false,
        })
    }
}

/// Makes a record of a walk that is under way for another purpose.
#[derive(Default)]
pub struct Recorder {
    baseline: BaselineBuilder,
    record: Record,
    newest: Option<(Timestamp, VolumePath)>,
}

impl Recorder {
    pub fn observe(&mut self, step: &Step) {
        self.baseline.observe(step);
        let (Step::Leaf(path, stat) | Step::Leave(path, stat)) = step else { return };
        if self.newest.as_ref().is_none_or(|(newest, _)| stat.ctime > *newest) {
            self.newest = Some((stat.ctime, path.clone()));
        }
        // A stage moves the root's times, and only the root's owner can set its mtime back.
        if path.is_root() {
            self.record = std::mem::take(&mut self.record).with_root(stat);
        } else {
            self.record.entries += Print::of(path, stat).digests;
            self.record.newest_ctime = self.record.newest_ctime.max(stat.ctime);
        }
    }

    /// Also gives the entry that changed last.
    pub fn finish(self, evidence: Evidence) -> (Record, VolumePath) {
        let record = Record { evidence, baseline: self.baseline.finish(), ..self.record };
        (record, self.newest.map_or(VolumePath::ROOT, |(_, path)| path))
    }
}
