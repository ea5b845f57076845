//! Sources that change during a copy, and copies that are changed after it.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use super::disk::Disk;
use super::{DROVER, Scene, assert_mentions, tree, write, write_unseen};
use crate::lab::{noise, until};

/// Counts up in a mapped page, which on tmpfs moves no time, for as long as `work` takes.
fn while_counting<T>(file: &Path, work: impl FnOnce() -> T) -> T {
    fs::write(file, [0; 8]).unwrap();
    let (file, is_over) =
        (fs::File::options().read(true).write(true).open(file).unwrap(), AtomicBool::new(false));
    // SAFETY: nothing else changes the file while it is mapped.
    let mut mapped = unsafe { memmap2::MmapMut::map_mut(&file) }.unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            // A pass with nothing to read takes a moment, and a writer that had no turn in it has truly kept still.
            rustix::process::setpriority_process(None, -20).unwrap();
            for count in (1_u64..).take_while(|_| !is_over.load(Relaxed)) {
                mapped.copy_from_slice(&count.to_le_bytes());
                thread::sleep(Duration::from_micros(200));
            }
        });
        let outcome = work();
        is_over.store(true, Relaxed);
        outcome
    })
}

#[test]
fn a_source_that_never_keeps_still_is_copied_with_exit_status_3() {
    thread::scope(|scope| {
        for kind in ["ext4", "tmpfs"] {
            scope.spawn(move || {
                let (disk, mut scene) = (Disk::new(kind), Scene::with(&[]));
                scene.source = disk.mount.clone();
                fs::write(disk.files.join("large"), noise(16 << 20)).unwrap();
                let copy = |flags| {
                    scene.run(&["sh", "-c", &format!(r#""$0" copy {flags} "$@"; echo exit $?"#), DROVER])
                };
                let [torn, fine] =
                    while_counting(&disk.files.join("counter"), || ["", "--independent-files"].map(copy));
                assert_mentions(&torn.unwrap(), &["exit 3", "torn", "stop the writer"]);
                assert_mentions(&fine.unwrap(), &["exit 0"]);
                assert_mentions(&scene.mirror(&[]), &["sent 8 B"]);
            });
        }
    });
}

#[test]
fn later_work_in_a_copy_is_undone_only_with_delete() {
    type Change = fn(&Path);
    let changes: [(Change, &str); 7] = [
        (|root| write(&root.join("uploads/photo"), "precious"), "uploads/photo"),
        (|root| write(&root.join("dir/db"), "v2"), "dir/db"),
        (|root| write_unseen(&root.join("dir/db"), 0, b"v3"), "dir/db"),
        (|root| fs::set_permissions(root.join("dir/db"), Permissions::from_mode(0o600)).unwrap(), "dir/db"),
        (|root| fs::remove_file(root.join("dir/db")).unwrap(), "at dir"),
        (|root| write_unseen(&root.join("linked"), 0, b"v3"), "at twin"),
        (|root| fs::set_permissions(root, Permissions::from_mode(0o711)).unwrap(), "at ."),
    ];
    let scene = Scene::with(&[("dir/db", "v1"), ("linked", "v1")]);
    fs::hard_link(scene.source.join("linked"), scene.source.join("twin")).unwrap();
    for (change, path) in changes {
        scene.mirror(&["--delete"]);
        change(&scene.destination);
        let before = tree::describe(&scene.destination);
        assert_mentions(&scene.copy(&[]).unwrap_err(), &["has been changed", path, "--delete"]);
        tree::assert_same(&before, &tree::describe(&scene.destination));
    }
}

#[test]
fn a_killed_copy_resumes_unless_it_has_been_worked_in() {
    let scene = Scene::with(&[("early", "data")]);
    (0..3000).for_each(|index| write(&scene.source.join(format!("many/{index:04}")), "data"));
    let kill = || {
        let _ = fs::remove_dir_all(&scene.destination);
        let mut copy = scene.command(&[DROVER, "copy"]).spawn().unwrap();
        while !scene.destination.join("many/0010").exists() && copy.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_millis(1));
        }
        copy.kill().and_then(|()| copy.wait()).unwrap();
        scene.destination.join(".drover-pass").exists()
    };
    until("a kill in mid-pass", kill);
    scene.mirror(&[]);

    until("a kill in mid-pass", kill);
    // File times advance by the kernel's tick.
    thread::sleep(Duration::from_millis(20));
    write(&scene.destination.join("early"), "precious");
    assert_mentions(&scene.copy(&[]).unwrap_err(), &["has been changed", "early"]);
}
