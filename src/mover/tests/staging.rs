//! Passes that change nothing until they are committed.

use std::os::unix::fs::FileExt;

use super::*;

#[tokio::test]
async fn a_directory_that_was_swapped_during_a_pass_is_read_again_once_it_is_back() {
    let volumes = Volumes::with(&[("a", &noise(32 * MIB)), ("d/f", b"right")]);
    let movers = volumes.movers();
    tokio::time::sleep(Duration::from_millis(2100)).await;
    let valve = Valve::before(movers.receiver.data, MIB).await;
    let (first, ()) =
        tokio::join!(movers.pass(PassRequest { stage: true, ..dialling(&[valve.address]) }), async {
            while fs::read_dir(volumes.destination(".drover-stage")).is_err() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
            fs::rename(volumes.source("d"), volumes.source("old")).unwrap();
            fs::create_dir(volumes.source("d")).unwrap();
            fs::write(volumes.source("d/f"), "wrong").unwrap();
            valve.open();
        });
    fs::remove_dir_all(volumes.source("d")).unwrap();
    fs::rename(volumes.source("old"), volumes.source("d")).unwrap();
    let second = movers.pass(PassRequest { stage: true, ..movers.since(&first.unwrap()) }).await.unwrap();
    commit(&volumes.destination(""), &second.checkpoint, &|| Ok(())).unwrap();
    volumes.assert_copied("d/f");
}

/// As if the pass had come long after the last write, so that the next one skips all that it may.
fn settled(checkpoint: &str) -> String {
    let mut checkpoint = checkpoint::Checkpoint::decode(checkpoint).unwrap();
    let now = volume::Timestamp::ago(Duration::ZERO);
    checkpoint.source.baseline.settled = now;
    now.outwait();
    checkpoint.encode().unwrap()
}

#[tokio::test]
async fn a_further_layer_holds_only_what_is_new() {
    let volumes = Volumes::with(&[("patched", &noise(2 * MIB))]);
    let movers = volumes.movers();
    let mut last = movers.pass(movers.direct()).await.unwrap();
    let write = |name: &str, offset: usize, len: usize| {
        let file = fs::File::options().write(true).create(true).truncate(false).open(volumes.source(name));
        file.unwrap().write_all_at(&noise(len), offset as u64).unwrap();
    };
    for (offset, len, sent) in
        [(0, MIB + 8192, 2 * (MIB + 8192)), (16_384, 8192, 2 * 8192), (16_384, 8192, 0)]
    {
        ["patched", "new"].into_iter().for_each(|name| write(name, offset, len));
        last = movers.pass(PassRequest { stage: true, ..movers.since(&last) }).await.unwrap();
        assert_eq!(last.progress.bytes_sent, sent as u64);
    }
    movers.receiver.control().await.commit(&last.checkpoint).await.unwrap();
    ["patched", "new"].into_iter().for_each(|name| volumes.assert_copied(name));
}

#[tokio::test]
async fn what_is_changed_beneath_a_stage_is_put_right_by_the_next_layer() {
    for are_new in [false, true] {
        let volumes = Volumes::with(&[("idle", b"data"), ("patched", &noise(MIB))]);
        let mut movers = volumes.movers();
        let write = |path: PathBuf, offset| {
            let file = fs::File::options().write(true).open(path).unwrap();
            let mtime = file.metadata().unwrap().modified().unwrap();
            file.write_all_at(b"new", offset).and_then(|()| file.set_modified(mtime)).unwrap();
        };
        let mut last = movers.pass(movers.direct()).await.unwrap();
        last.checkpoint = settled(&last.checkpoint);
        write(volumes.source("patched"), 100_000);
        sleep(Duration::from_millis(2100)).await;
        last = movers.pass(PassRequest { stage: true, ..movers.since(&last) }).await.unwrap();

        ["idle", "patched"].into_iter().for_each(|name| write(volumes.destination(name), 0));
        if are_new {
            movers = volumes.movers();
        }
        let request = PassRequest { stage: true, source: SourceState::Stopped, ..movers.since(&last) };
        let checkpoint = movers.pass(request).await.unwrap().checkpoint;
        movers.receiver.control().await.commit(&checkpoint).await.unwrap();
        assert!(describe(&volumes.destination("")) == describe(&volumes.source("")), "new movers: {are_new}");
    }
}

#[tokio::test]
async fn a_staged_pass_is_verified_by_its_commit() {
    let volumes = Volumes::with(&[("file", b"data")]);
    let movers = volumes.movers();
    let last = movers.pass(movers.direct()).await.unwrap();
    let request =
        PassRequest { stage: true, verify: true, source: SourceState::Stopped, ..movers.since(&last) };
    let staged = movers.pass(request).await.unwrap();
    fs::write(volumes.destination("file"), "DATA").unwrap();
    let outcome = movers.receiver.control().await.commit(&staged.checkpoint).await;
    assert_eq!(outcome, Err(MoverError::VerifyFailed { path: "file".to_owned() }));
}

#[tokio::test]
async fn a_commit_cut_short_anywhere_can_be_finished_without_the_sender() {
    let mut random = fastrand::Rng::with_seed(8);
    let volumes = Volumes::with(&[("anchor", b"never empty")]);
    let (source, destination, movers) = (volumes.source(""), volumes.destination(""), volumes.movers());
    let mut last = movers.pass(movers.direct()).await.unwrap();
    for round in 0..40 {
        let before = describe(&destination);
        let mut staged = last.clone();
        for _layer in 0..random.usize(1..5) {
            mutate(&source, &mut random, 25);
            let is_exact = random.bool();
            let source = if is_exact { SourceState::Stopped } else { SourceState::Snapshot };
            let request =
                PassRequest { stage: true, verify: random.u8(..5) == 0, source, ..movers.since(&staged) };
            staged = movers.pass(request).await.unwrap();
            staged.checkpoint = if is_exact { settled(&staged.checkpoint) } else { staged.checkpoint };
        }
        assert!(describe(&destination) == before, "round {round}: staging changed the volume");
        assert_eq!(movers.inspect(Some(&last.checkpoint)).await, Contents::Untouched);

        for _ in 0..random.usize(..4) {
            let outcome = commit(&destination, &staged.checkpoint, &stop_after(random.usize(..120)));
            assert!(matches!(outcome, Ok(_) | Err(MoverError::Replaced)), "round {round}: {outcome:?}");
        }
        last = movers.receiver.control().await.commit(&staged.checkpoint).await.unwrap();
        assert!(describe(&destination) == describe(&source), "round {round}: the volumes differ");
        assert!(!volumes.destination(".drover-stage").exists());
    }
}

#[tokio::test]
async fn a_staged_pass_that_loses_its_sender_leaves_nothing_behind() {
    let volumes = Volumes::with(&[("file", b"old")]);
    let movers = volumes.movers();
    let last = movers.pass(movers.direct()).await.unwrap();
    fs::write(volumes.source("file"), noise(4 * MIB)).unwrap();
    let valve = Valve::before(movers.receiver.data, MIB).await;
    let request =
        PassRequest { stage: true, checkpoint: Some(last.checkpoint), ..dialling(&[valve.address]) };
    let cut = async {
        volumes.arriving(".drover-stage/changes.part").await;
        assert!(commit(&volumes.destination(""), "", &|| Ok(())).is_err());
        drop(valve);
    };
    assert!(tokio::join!(movers.pass(request), cut).0.unwrap_err().is_transient());
    while volumes.destination(".drover-stage").exists() {
        sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(fs::read(volumes.destination("file")).unwrap(), b"old");
}

#[tokio::test]
async fn a_reversed_checkpoint_tells_whether_the_original_has_taken_writes() {
    let volumes = Volumes::with(&[("dir/file", b"data")]);
    let movers = volumes.movers();
    let back = reversed(&movers.pass(movers.direct()).await.unwrap().checkpoint).unwrap();
    fs::write(volumes.destination("new"), "written on the copy").unwrap();
    let original = || inspect(&volumes.source(""), Some(&back), Notice::Writes, &|| Ok(())).unwrap();
    assert_eq!(original(), Contents::Untouched);
    fs::write(volumes.source("dir/file"), "later").unwrap();
    assert_eq!(original(), Contents::Written { path: "dir/file".into() });
}
