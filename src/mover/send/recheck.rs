//! Looks at the source again, for a writer that touched an entry after a pass had dealt with it.

use std::path::Path;

use super::context::Pass;
use super::kept::Kept;
use crate::mover::checkpoint::Checkpoint;
use crate::mover::memory::{Check, Look, Memory, Trust};
use crate::mover::volume::{Record, Shape, Timestamp, Volume, VolumePath};
use crate::mover::{MoverError, Result, SourceState};

/// Names what has changed at the source since the pass that gave `checkpoint` read it, if anything has.
/// It never goes by the journal.
pub fn confirm(path: &Path, checkpoint: &str, kept: &mut Kept, check: Check<'_>) -> Result<Option<String>> {
    let (volume, record) =
        (Volume::for_reading(path)?, Checkpoint::decode(checkpoint).unwrap_or_default().source);
    let last = kept.last.as_ref().filter(|last| last.source == record);
    let (was_by_journal, memory) =
        (last.is_some_and(|last| last.was_by_journal), last.map(|_| &mut kept.memory));
    let changed = change_since(&record, &volume, memory, Trust::Not, check)?;
    // A journal hears of all that moves only a ctime, but for what no copy keeps, such as an access time.
    if changed.is_some() && was_by_journal && record.retake(&volume, check)?.0.has_the_writes_of(&record) {
        return Ok(None);
    }
    Ok(changed.map(|path| path.to_string()))
}

impl Pass<'_> {
    /// `has_kept_still` if a sweep found all as at the last pass: then the source was so as this one began.
    pub(super) fn find_change(
        self,
        read: &Record,
        recently_changed: Option<VolumePath>,
        has_kept_still: bool,
        memory: &mut Memory,
    ) -> Result<Option<VolumePath>> {
        let (check, trust) = (&|| self.link.check(), self.trust());
        match self.request.source {
            SourceState::Live if recently_changed.is_some() || !self.request.confirm => Ok(recently_changed),
            SourceState::Live | SourceState::Stopped if has_kept_still => Ok(None),
            SourceState::Live => change_since(read, self.volume, Some(memory), trust, check),
            // An application is waiting, and its contents have been read since it stopped.
            SourceState::Stopped if self.volume.shape() == Shape::Tree => {
                let (read, doubt) = (Record { contents: None, ..read.clone() }, memory.doubt.clone());
                let Some(path) = change_since(&read, self.volume, Some(memory), trust, check)? else {
                    return Ok(None);
                };
                let is_from_before =
                    self.volume.cursor().stat(&path).is_ok_and(|stat| stat.ctime.end_of_tick() < self.began);
                if doubt.is_none() && is_from_before {
                    return Err(MoverError::ToldLate { path: path.to_string() });
                }
                self.saw_change(path).map(|()| None)
            }
            _ => Ok(None),
        }
    }
}

fn change_since(
    record: &Record,
    volume: &Volume,
    memory: Option<&mut Memory>,
    trust: Trust,
    check: Check<'_>,
) -> Result<Option<VolumePath>> {
    let look = Look { trust, settled: Timestamp::default(), takes_unsettled: false };
    match memory.map(|memory| memory.look_again(volume, look, check)).transpose()?.flatten() {
        Some(scope) => Ok(scope.example(VolumePath::ROOT)),
        None => record.change_since(volume, check),
    }
}
