//! Lets Drover's own entries come and go at a volume's root without a trace.

use crate::mover::Result;
use crate::mover::error::Context;
use crate::mover::volume::{Inode, Stat, Volume, VolumePath};

pub fn keeping_the_root<T>(volume: &Volume, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let root = Inode::Open(volume.root());
    let before = Stat::of(volume.root()).doing("examine", "the volume")?;
    // Only the root's owner may do any of this to it.
    let _ = volume.cursor().unlock(&VolumePath::ROOT, &before);
    let outcome = work();
    if root.stat().is_ok_and(|after| after.mode != before.mode) {
        let _ = root.set_mode(before.mode);
    }
    let _ = root.set_mtime(before.mtime);
    outcome
}
