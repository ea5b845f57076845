//! Checkpoints and stages of format version 1.

use std::time::UNIX_EPOCH;

use super::*;

const CHECKPOINT: &str = include_str!("../../../tests/fixtures/v1/checkpoint");
const STAGED: &str = include_str!("../../../tests/fixtures/v1/staged-checkpoint");
const STAGE: [(&str, &[u8]); 2] = [
    ("clearings", include_bytes!("../../../tests/fixtures/v1/stage/clearings")),
    ("changes", include_bytes!("../../../tests/fixtures/v1/stage/changes")),
];

/// The source is the tree that the samples were made of.
fn sample() -> Volumes {
    let volumes = Volumes::with(&[("kept", b"kept"), ("dir/patched", b"old"), ("lost", b"lost")]);
    for name in ["kept", "dir/patched", "lost", "dir"] {
        let file = fs::File::open(volumes.source(name)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(1_700_000_000)).unwrap();
    }
    volumes
}

#[test]
fn a_checkpoint_still_tells_whether_either_side_has_taken_writes() {
    let volumes = sample();
    let contents = |checkpoint: &str| {
        inspect(&volumes.source(""), Some(checkpoint), Notice::Writes, &|| Ok(())).unwrap()
    };
    let both = || [contents(CHECKPOINT), contents(&reversed(CHECKPOINT).unwrap())];
    assert_eq!(both(), [Contents::Untouched, Contents::Untouched]);
    fs::write(volumes.source("kept"), "written").unwrap();
    assert!(both().iter().all(|found| matches!(found, Contents::Written { .. })));
}

#[test]
fn a_stage_is_still_committed() {
    let volumes = sample();
    fs::create_dir(volumes.source(".drover-stage")).unwrap();
    STAGE
        .iter()
        .for_each(|(name, bytes)| fs::write(volumes.source(".drover-stage").join(name), bytes).unwrap());
    check_unwritten(&volumes.source(""), STAGED).unwrap();
    commit(&volumes.source(""), STAGED, &|| Ok(())).unwrap();
    let read = |name| fs::read_to_string(volumes.source(name)).unwrap_or_default();
    assert_eq!(["dir/patched", "new", "twin", "link", "lost"].map(read), ["newer", "new", "new", "kept", ""]);
}
