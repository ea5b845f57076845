//! No write is missed on any filesystem, and nothing is read again without cause.

use std::{fs, io::Write, os::unix::fs::OpenOptionsExt, thread};

use rustix::fs::{OFlags, XattrFlags, getxattr, setxattr};

use super::disk::{Disk, FILESYSTEMS, Writers};
use super::{DROVER, Scene, assert_mentions, let_changes_age, tree, write, write_unseen};
use crate::lab::{noise, until};

fn between(source: Option<&Disk>, destination: Option<&Disk>) -> Scene {
    let mut scene = Scene::with(&[]);
    source.into_iter().for_each(|disk| scene.source = disk.mount.clone());
    destination.into_iter().for_each(|disk| scene.destination = disk.mount.join("copy"));
    scene
}

fn on_each(kinds: &[&'static str], test: fn(&str)) {
    thread::scope(|scope| {
        for kind in kinds {
            thread::Builder::new().name((*kind).to_owned()).spawn_scoped(scope, move || test(kind)).unwrap();
        }
    });
}

/// What a copy says, and how many bytes it read from anywhere.
fn measured(scene: &Scene, flags: &str) -> (String, u64) {
    let script = format!(r#""$0" copy {flags} "$@" && grep rchar /proc/$$/io"#);
    let output = scene.run(&["sh", "-c", &script, DROVER]).unwrap();
    let read = output.split_once("rchar: ").unwrap().1.lines().next().unwrap().parse().unwrap();
    (output, read)
}

#[test]
fn every_way_of_writing_arrives_from_every_filesystem() {
    on_each(&FILESYSTEMS, |kind| {
        let disk = Disk::new(kind);
        let (scene, mut writers) = (between(Some(&disk), None), Writers::new(&disk.files));
        for byte in 3..6 {
            let_changes_age();
            scene.copy(&[]).unwrap();
            tree::assert_same(&tree::describe(&disk.files), &tree::describe(&scene.destination));
            writers.write(byte);
        }
    });
}

#[test]
fn a_rollback_is_noticed_though_writes_have_followed_it() {
    on_each(&FILESYSTEMS[..3], |kind| {
        let disk = Disk::new(kind);
        let scene = between(Some(&disk), None);
        write(&disk.files.join("ledger"), "before");
        disk.run("umount $MOUNT && cp --sparse=always $IMAGE $IMAGE.old && mount -o loop $IMAGE $MOUNT");
        write_unseen(&disk.files.join("ledger"), 0, b"later!");
        let_changes_age();
        scene.mirror(&[]);

        disk.run("umount $MOUNT && mv $IMAGE.old $IMAGE && mount -o loop $IMAGE $MOUNT");
        write(&disk.files.join("log"), "started again");
        scene.mirror(&[]);
    });
}

#[test]
fn a_write_whose_times_were_lost_in_a_crash_is_copied() {
    on_each(&FILESYSTEMS[..2], |kind| {
        let disk = Disk::new(kind);
        let scene = between(Some(&disk), None);
        write(&disk.files.join("ledger"), "before");
        disk.run("umount $MOUNT && mount -o loop,lazytime $IMAGE $MOUNT");
        let_changes_age();
        scene.mirror(&[]);
        disk.run("printf later! | dd of=$MOUNT/ledger conv=notrunc,fdatasync && cp --sparse=always $IMAGE $IMAGE.crash");
        disk.run("umount $MOUNT && mount -o loop $IMAGE.crash $MOUNT");
        scene.copy(&[]).unwrap();
        assert_eq!(fs::read(scene.destination.join("ledger")).unwrap(), b"later!");
    });
}

#[test]
fn a_direct_write_that_lands_long_after_its_times_is_copied() {
    let (disk, slow) = (Disk::new("ext4"), Disk::new("fuse --read-rate=1M"));
    let (scene, contents) = (between(Some(&disk), None), noise(7 << 20));
    fs::write(disk.files.join("db"), vec![1; contents.len()]).unwrap();
    fs::write(slow.files.join("buffer"), &contents).unwrap();
    // SAFETY: nothing changes the file while it is mapped.
    let buffer = unsafe { memmap2::Mmap::map(&fs::File::open(slow.mount.join("buffer")).unwrap()) }.unwrap();
    let mut direct = fs::File::options();
    let mut db =
        direct.write(true).custom_flags(OFlags::DIRECT.bits() as i32).open(disk.files.join("db")).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| db.write_all(&buffer).unwrap());
        let_changes_age();
        (0..2).for_each(|_| drop(scene.copy(&[])));
    });
    scene.copy(&[]).unwrap();
    assert!(fs::read(scene.destination.join("db")).unwrap() == contents);
}

#[test]
fn a_page_that_a_client_keeps_mapped_hides_no_write_on_its_server() {
    let disk = Disk::new("fuse");
    let scene = between(Some(&disk), None);
    write(&disk.files.join("db"), "before");
    // SAFETY: only its first byte is read, which does not change.
    let mapped = unsafe { memmap2::Mmap::map(&fs::File::open(disk.mount.join("db")).unwrap()) }.unwrap();
    assert_eq!(mapped[0], b'b');
    write_unseen(&disk.files.join("db"), 0, b"behind");
    scene.copy(&[]).unwrap();
    assert_eq!(fs::read(scene.destination.join("db")).unwrap(), b"behind");
}

#[test]
fn a_write_to_the_copy_during_a_pass_fails_it_and_is_kept() {
    let slow = Disk::new("fuse --write-rate=1M");
    let scene = between(None, Some(&slow));
    write(&scene.source.join("early"), "old");
    fs::write(scene.source.join("large"), noise(3 << 20)).unwrap();
    thread::scope(|scope| {
        let copy = scope.spawn(|| scene.copy(&[]));
        until("the pass", || {
            fs::metadata(scene.destination.join("large")).is_ok_and(|large| large.len() > 0)
        });
        write(&scene.destination.join("early"), "precious");
        assert_mentions(&copy.join().unwrap().unwrap_err(), &["something else wrote to early"]);
    });
    assert_mentions(&scene.copy(&[]).unwrap_err(), &["has been changed", "early"]);
}

#[test]
fn a_full_destination_is_given_room_by_the_pass_that_deletes() {
    let disk = Disk::new("tmpfs");
    let scene = between(None, Some(&disk));
    write(&scene.source.join("kept"), "kept");
    fs::write(scene.source.join("old"), noise(1 << 20)).unwrap();
    scene.mirror(&[]);
    disk.run("mount -o remount,size=1028k $MOUNT");
    fs::remove_file(scene.source.join("old")).unwrap();
    scene.mirror(&[]);
}

#[test]
fn only_what_changed_is_read_again_where_times_are_evidence() {
    on_each(&FILESYSTEMS[..3], |kind| {
        let disk = Disk::new(kind);
        let scene = between(Some(&disk), None);
        fs::write(disk.files.join("large"), noise(8 << 20)).unwrap();
        let_changes_age();
        scene.mirror(&[]);
        write(&disk.files.join("small"), "changed");
        assert!(measured(&scene, "").1 < 1 << 20);
    });
}

#[test]
fn what_a_destination_cannot_hold_is_named_once_and_costs_no_second_reading() {
    let (source, coarse) = (Disk::new("xfs"), Disk::new("ext4 -I 128"));
    let (scene, large) = (between(Some(&source), Some(&coarse)), source.files.join("large"));
    fs::write(&large, noise(8 << 20)).unwrap();
    setxattr(&large, "user.big", b"small at first", XattrFlags::empty()).unwrap();
    scene.copy(&[]).unwrap();
    setxattr(&large, "user.big", &[7; 20_000], XattrFlags::empty()).unwrap();
    let_changes_age();
    assert_mentions(
        &scene.copy(&[]).unwrap(),
        &["skipped large: cannot store attribute user.big", "too large"],
    );
    assert!(getxattr(scene.destination.join("large"), "user.big", &mut [0; 64]).is_err());

    let (output, read) = measured(&scene, "");
    assert!(read < 1 << 20 && !output.contains("skipped"), "{output}");
    assert!(fs::read(scene.destination.join("large")).unwrap() == noise(8 << 20));
}

#[test]
fn a_store_through_a_mapping_of_a_copy_on_tmpfs_is_later_work_too() {
    let disk = Disk::new("tmpfs");
    let scene = between(None, Some(&disk));
    write(&scene.source.join("counter"), "1");
    let_changes_age();
    scene.mirror(&[]);
    let file = fs::File::options().read(true).write(true).open(scene.destination.join("counter")).unwrap();
    // SAFETY: nothing else changes the file while it is mapped.
    let mut mapped = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
    mapped[0] = std::hint::black_box(mapped[0]) + 1;
    drop(mapped);
    assert_mentions(&scene.copy(&[]).unwrap_err(), &["has been changed", "--delete"]);
    scene.mirror(&["--delete"]);
}
