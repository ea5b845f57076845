//! Tells whether a destination has taken writes since the pass that filled it.

use std::{os::unix::fs::FileExt, path::Path};

use crate::mover::{
    Contents, Result,
    checkpoint::Checkpoint,
    error::Context,
    volume::{
        Baseline, BaselineBuilder, Chunks, Digest, Shape, Step, Survey, Timestamp, Volume, VolumePath, Walk,
        content_digest,
    },
};

/// Filesystems and partition tables all leave a mark this near the start of a device.
const DEVICE_HEAD: u64 = 1024 * 1024;

/// `check` is called as the work goes, and stops it by failing.
pub fn inspect(path: &Path, checkpoint: Option<&str>, check: impl Fn() -> Result<()>) -> Result<Contents> {
    let volume = Volume::for_reading(path)?;
    let written = match checkpoint.map(Checkpoint::decode) {
        Some(Some(checkpoint)) if record(&volume, &check)?.1 == checkpoint.contents => {
            return Ok(Contents::Untouched);
        }
        Some(Some(checkpoint)) => likeliest_write(&volume, checkpoint.destination.settled, &check)?,
        Some(None) => anything(&volume)?.unwrap_or(VolumePath::ROOT),
        None => match anything(&volume)? {
            Some(path) => path,
            None => return Ok(Contents::Empty),
        },
    };
    Ok(Contents::Written { path: written.to_string() })
}

/// Sums up the destination for a checkpoint. A device has no times, so it must be read through.
pub fn record(volume: &Volume, check: impl Fn() -> Result<()>) -> Result<(Baseline, Digest)> {
    if let Shape::Device { size } = volume.shape() {
        let digest = content_digest(Chunks::new(volume.root(), size, &mut Vec::new()), "the device", check)?;
        return Ok((Baseline::default(), digest));
    }
    let (mut baseline, mut survey) = (BaselineBuilder::default(), Survey::of_writes());
    for step in Walk::new(volume, VolumePath::ROOT) {
        check()?;
        let step = step?;
        baseline.observe(&step);
        survey.observe(&step);
    }
    Ok((baseline.finish(), survey.finish()))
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

/// The first entry with a new mtime, else the first with a new ctime, children before parents.
fn likeliest_write(volume: &Volume, since: Timestamp, check: impl Fn() -> Result<()>) -> Result<VolumePath> {
    if volume.shape() != Shape::Tree {
        return Ok(VolumePath::ROOT);
    }
    let mut changed = None;
    for step in Walk::new(volume, VolumePath::ROOT) {
        check()?;
        if let Step::Leaf(path, stat) | Step::Leave(path, stat) = step?
            && stat.ctime > since
        {
            if stat.mtime > since {
                return Ok(path);
            }
            changed.get_or_insert(path);
        }
    }
    Ok(changed.unwrap_or(VolumePath::ROOT))
}
