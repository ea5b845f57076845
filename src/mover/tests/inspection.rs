//! Telling a destination that has taken writes from one that has not.

use std::os::unix::fs::{PermissionsExt, chown};

use super::*;

fn written(path: &str) -> Contents {
    Contents::Written { path: path.to_owned() }
}

#[tokio::test]
async fn only_a_volume_with_nothing_of_its_own_is_empty() {
    let volumes = Volumes::with(&[]);
    let movers = volumes.movers();
    fs::create_dir(volumes.destination("lost+found")).unwrap();
    assert_eq!(movers.inspect(None).await, Contents::Empty);
    assert_eq!(movers.inspect(Some("unreadable")).await, written("."));

    fs::write(volumes.destination("foreign"), "data").unwrap();
    assert_eq!(movers.inspect(None).await, written("foreign"));
    assert_eq!(movers.inspect(Some("unreadable")).await, written("foreign"));
}

#[tokio::test]
async fn a_new_owner_or_mode_is_not_a_write() {
    let volumes = Volumes::with(&[("dir/file", b"data")]);
    let movers = volumes.movers();
    let checkpoint = movers.pass(movers.direct()).await.unwrap().checkpoint;
    for name in ["", "dir", "dir/file"] {
        chown(volumes.destination(name), None, Some(2000)).unwrap();
        fs::set_permissions(volumes.destination(name), fs::Permissions::from_mode(0o2770)).unwrap();
    }
    assert_eq!(volumes.movers().inspect(Some(&checkpoint)).await, Contents::Untouched);
}

#[tokio::test]
async fn every_kind_of_write_is_noticed_and_named() {
    type Write = fn(&Path) -> std::io::Result<()>;
    let writes: [(Write, &str); 4] = [
        (|dir| fs::write(dir.join("file"), "DATA"), "dir/file"),
        (|dir| fs::write(dir.join("new"), ""), "dir/new"),
        (|dir| fs::remove_file(dir.join("file")), "dir"),
        (|dir| fs::rename(dir.join("file"), dir.join("renamed")), "dir"),
    ];
    let volumes = Volumes::with(&[("dir/file", b"data")]);
    let movers = volumes.movers();
    for (write, path) in writes {
        let checkpoint = movers.pass(movers.direct()).await.unwrap().checkpoint;
        assert_eq!(movers.inspect(Some(&checkpoint)).await, Contents::Untouched);
        // File times advance by the kernel's tick.
        sleep(Duration::from_millis(20)).await;
        write(&volumes.destination("dir")).unwrap();
        assert_eq!(movers.inspect(Some(&checkpoint)).await, written(path));
    }
}

#[tokio::test]
async fn a_write_in_the_same_clock_tick_as_a_pass_is_noticed() {
    use std::os::unix::fs::FileExt;

    let volumes = Volumes::with(&[("file", b"same")]);
    let movers = volumes.movers();
    for _ in 0..10 {
        let report = movers.pass(movers.direct()).await.unwrap();
        let file = fs::File::options().write(true).open(volumes.destination("file")).unwrap();
        let before = volume::Stat::of(&file).unwrap();
        file.write_all_at(b"gone", 0).unwrap();
        let settled =
            checkpoint::Checkpoint::decode(&report.checkpoint).unwrap().destination.baseline.settled;
        assert!(before.ctime <= settled && settled < volume::Stat::of(&file).unwrap().ctime);
    }
}
