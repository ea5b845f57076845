//! Tells whether a destination has taken writes since a pass last worked on it.

use std::collections::HashMap;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::kept::Kept;
use super::marker::LastWork;
use crate::mover::checkpoint::Checkpoint;
use crate::mover::error::Context;
use crate::mover::memory::Check;
use crate::mover::volume::{FileId, Kind, Record, Shape, Stat, Step, Timestamp, Volume, VolumePath, Walk};
use crate::mover::{Contents, Result};

/// Filesystems and partition tables all leave a mark this near the start of a device.
const DEVICE_HEAD: u64 = 1024 * 1024;

/// What counts as somebody's work.
#[derive(Clone, Copy, PartialEq)]
pub enum Notice {
    /// For a claim, whose owners and labels the kubelet may change as it mounts it.
    Writes,
    /// Also a new owner, mode or attribute, and a write behind an old mtime.
    AnyChange,
}

impl Notice {
    /// For an entry whose ctime is later than `since`. `names` counts those of each file in one walk.
    fn minds(
        self,
        path: &VolumePath,
        stat: &Stat,
        since: Timestamp,
        names: &mut HashMap<FileId, u32>,
    ) -> bool {
        let may_be_linked_from_outside = stat.kind != Kind::Directory
            && stat.links > 1
            && *names.entry(stat.id).and_modify(|count| *count += 1).or_insert(1) < stat.links;
        // Drover's own entries move the root's ctime, and a link from outside moves a file's.
        let has_other_causes = path.is_root() || may_be_linked_from_outside;
        stat.mtime > since || stat.born > Some(since) || (self == Self::AnyChange && !has_other_causes)
    }
}

pub fn inspect(path: &Path, checkpoint: Option<&str>, notice: Notice, check: Check<'_>) -> Result<Contents> {
    Kept::default().inspect(path, checkpoint, notice, check)
}

impl Kept {
    /// The same record again.
    fn retake(&mut self, then: &Record, volume: &Volume, check: Check<'_>) -> Result<Record> {
        match (then.whole, then.contents) {
            (None, None) => Ok(Record { contents: None, ..self.check_on(volume, check)? }),
            _ => Ok(then.retake(volume, check)?.0),
        }
    }

    pub fn inspect(
        &mut self,
        path: &Path,
        checkpoint: Option<&str>,
        notice: Notice,
        check: Check<'_>,
    ) -> Result<Contents> {
        let volume = Volume::for_reading(path)?;
        let written = |path: VolumePath| Contents::Written { path: path.to_string() };
        let recorded = checkpoint.and_then(Checkpoint::decode).map(|checkpoint| checkpoint.destination);
        let (mut suspect, mut names) = (None, HashMap::new());
        if let Some(then) = &recorded {
            let (now, since) = (self.retake(then, &volume, check)?, then.newest_ctime);
            if !now.has_the_writes_of(then) {
                let is_written = |_: &VolumePath, stat: &Stat| stat.ctime > since && stat.mtime > since;
                let newest = || then.retake(&volume, check).map(|(_, newest)| newest);
                suspect = Some(find(&volume, is_written, check)?.map_or_else(newest, Ok)?);
            } else if notice == Notice::AnyChange && then.root.is_some() && now.root != then.root {
                suspect = Some(VolumePath::ROOT);
            } else if notice == Notice::AnyChange && now.newest_ctime > since {
                let is_changed =
                    |path: &_, stat: &Stat| stat.ctime > since && notice.minds(path, stat, since, &mut names);
                suspect = find(&volume, is_changed, check)?;
            }
            if suspect.is_none() {
                return Ok(Contents::Untouched);
            }
        }
        if checkpoint.is_none() && anything(&volume)?.is_none() {
            return Ok(Contents::Empty);
        }
        if let Some(last) = LastWork::read(&volume)? {
            names.clear();
            let is_foreign = |path: &VolumePath, stat: &Stat| {
                !last.explains(path, stat) && notice.minds(path, stat, last.time, &mut names)
            };
            return Ok(find(&volume, is_foreign, check)?.map_or(Contents::Unfinished, written));
        }
        Ok(written(suspect.or(anything(&volume)?).unwrap_or(VolumePath::ROOT)))
    }
}

/// A checkpoint by which the volume, as it now stands, is untouched, and a copy of nothing.
pub fn accept(path: &Path, check: Check<'_>) -> Result<String> {
    let destination = Kept::default().record(&Volume::for_reading(path)?, check, |_| Ok(()))?;
    Checkpoint { destination, ..Checkpoint::default() }.encode()
}

fn anything(volume: &Volume) -> Result<Option<VolumePath>> {
    let root = VolumePath::ROOT;
    if let Shape::Device { size } = volume.shape() {
        let mut head = vec![0; size.min(DEVICE_HEAD) as usize];
        volume.root().read_exact_at(&mut head, 0).doing("read", "the device")?;
        return Ok(head.iter().any(|&byte| byte != 0).then_some(root));
    }
    Ok(volume.cursor().list(&root).doing("list", &root)?.get(0).map(|name| root.join(name)))
}

/// The first such entry, children before parents.
fn find(
    volume: &Volume,
    mut is_it: impl FnMut(&VolumePath, &Stat) -> bool,
    check: impl Fn() -> Result<()>,
) -> Result<Option<VolumePath>> {
    if volume.shape() != Shape::Tree {
        return Ok(None);
    }
    for step in Walk::new(volume, VolumePath::ROOT) {
        check()?;
        if let Step::Leaf(path, stat) | Step::Leave(path, stat) = step?
            && is_it(&path, &stat)
        {
            return Ok(Some(path));
        }
    }
    Ok(None)
}
