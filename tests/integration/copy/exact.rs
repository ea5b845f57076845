//! What a copy keeps.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, PermissionsExt, chown, lchown, symlink},
    },
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use rustix::fs::{
    CWD, FallocateFlags, FileType, Mode, OFlags, XattrFlags, makedev, mknodat, openat, setxattr,
};

use super::{DROVER, Scene, assert_mentions, let_changes_age, tree, write, write_unseen};

const MIB: u64 = 1024 * 1024;

/// Lets user 1234 read, besides the owner.
const ACL: &[u8] = b"\x02\0\0\0\x01\0\x06\0\xff\xff\xff\xff\x02\0\x04\0\xd2\x04\0\0\
    \x04\0\0\0\xff\xff\xff\xff\x10\0\x04\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff";

/// `cap_net_bind_service=ep`
const CAPABILITY: &[u8] = b"\x01\0\0\x02\0\x04\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn set_xattr(path: &Path, name: &str, value: &[u8]) {
    setxattr(path, name, value, XattrFlags::empty()).unwrap();
}

fn one_of_everything() -> Scene {
    let scene = Scene::with(&[]);
    fill_with_one_of_everything(&scene.source);
    scene
}

pub fn fill_with_one_of_everything(root: &Path) {
    let at = |name: &str| root.join(name);
    for (name, contents) in [("bin/server", "code"), ("shared/private", "secret"), ("empty", "")] {
        write(&at(name), contents);
    }
    chown(at("bin/server"), Some(1000), Some(4_000_000)).unwrap();
    set_mode(&at("bin/server"), 0o6755);
    set_xattr(&at("bin/server"), "security.capability", CAPABILITY);
    set_xattr(&at("shared/private"), "system.posix_acl_access", ACL);
    set_xattr(&at("shared"), "system.posix_acl_default", ACL);
    set_xattr(&at("shared"), "user.note", b"\0binary\xff");
    set_xattr(&at("empty"), "user.long", &[7; 1000]);
    chown(at("shared"), Some(999), Some(999)).unwrap();
    set_mode(&at("shared"), 0o3770);
    set_mode(&at("empty"), 0);
    File::open(at("empty")).unwrap().set_modified(UNIX_EPOCH - Duration::new(86_400, 123_456_789)).unwrap();
    fs::hard_link(at("bin/server"), at("shared/alias")).unwrap();
    for (name, target) in [("absolute", "/no/such/path"), ("outward", ".."), ("loop", "loop")] {
        symlink(target, at(name)).unwrap();
        lchown(at(name), Some(7), Some(8)).unwrap();
    }
    for (name, kind) in
        [("fifo", FileType::Fifo), ("socket", FileType::Socket), ("null", FileType::CharacterDevice)]
    {
        mknodat(CWD, at(name), kind, Mode::from_raw_mode(0o640), makedev(1, 3)).unwrap();
    }
    set_xattr(&at("fifo"), "system.posix_acl_access", ACL);
    fs::hard_link(at("fifo"), at("same-fifo")).unwrap();
    write(&root.join(OsStr::from_bytes(b"not\xffUTF-8\n")), "odd");
    write(&at(&"n".repeat(255)), "long");
}

#[test]
fn every_kind_of_entry_and_attribute_is_kept() {
    let scene = one_of_everything();
    assert_mentions(&scene.mirror(&["--verify"]), &["verified 13 files"]);

    // A write clears set-id bits and capabilities, and a new file inherits the default ACL.
    write_unseen(&scene.source.join("bin/server"), 0, b"CODE");
    set_xattr(&scene.source.join("bin/server"), "security.capability", CAPABILITY);
    fs::rename(scene.source.join("empty"), scene.source.join("shared/empty")).unwrap();
    assert_mentions(&scene.mirror(&[]), &["sent 4 B"]);
}

#[test]
fn the_capabilities_of_a_mover_pod_are_enough() {
    let scene = one_of_everything();
    let capabilities = "--bounding-set=-all,+chown,+dac_override,+fowner,+fsetid,+mknod,+setfcap";
    scene.run(&["setpriv", capabilities, DROVER, "copy"]).unwrap();
    tree::assert_same(&tree::describe(&scene.source), &tree::describe(&scene.destination));
}

#[test]
fn an_ordinary_user_can_update_read_only_files() {
    let scene = Scene::with(&[("locked/kept", "old"), ("doomed/file", "old")]);
    let drover = scene.root.path().join("drover").into_os_string().into_string().unwrap();
    assert!(std::process::Command::new("cp").args([DROVER, &drover]).status().unwrap().success());
    for path in tree::paths(scene.root.path()) {
        chown(&path, Some(1000), Some(1000)).unwrap();
        set_mode(&path, if path == scene.root.path() { 0o755 } else { 0o555 });
    }
    let copy = || scene.run(&["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups", &drover, "copy"]);
    copy().unwrap();
    write(&scene.source.join("locked/kept"), "newer");
    fs::remove_dir_all(scene.source.join("doomed")).unwrap();
    copy().unwrap();
    tree::assert_same(&tree::describe(&scene.source), &tree::describe(&scene.destination));
}

#[test]
fn holes_are_kept_and_new_ones_punched() {
    let scene = Scene::with(&[]);
    let file = File::create(scene.source.join("sparse")).unwrap();
    file.write_all_at(&vec![1; 2 * MIB as usize], 4 * MIB + 4096).unwrap();
    file.set_len(16 * MIB).unwrap();
    let allocated = || fs::metadata(scene.destination.join("sparse")).unwrap().blocks() * 512;
    scene.mirror(&[]);
    assert!(allocated() < 3 * MIB, "{}", allocated());

    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    rustix::fs::fallocate(&file, punch, 4 * MIB, 2 * MIB).unwrap();
    assert_mentions(&scene.mirror(&["--verify"]), &["sent 0 B"]);
    assert!(allocated() < MIB, "{}", allocated());
}

#[test]
fn a_path_longer_than_the_kernel_accepts_is_copied_and_deleted() {
    let scene = Scene::with(&[("other", "")]);
    let name = "d".repeat(200);
    let descend = |root: &Path, prepare: &dyn Fn(&File)| {
        (0..40).fold(File::open(root).unwrap(), |directory, _| {
            prepare(&directory);
            openat(directory, &name, OFlags::DIRECTORY, Mode::empty()).unwrap().into()
        })
    };
    let bottom =
        descend(&scene.source, &|directory| rustix::fs::mkdirat(directory, &name, Mode::RWXU).unwrap());
    rustix::fs::symlinkat("found", bottom, "link").unwrap();
    scene.copy(&[]).unwrap();
    let target = rustix::fs::readlinkat(descend(&scene.destination, &|_| {}), "link", []).unwrap();
    assert_eq!(target.to_bytes(), b"found");

    fs::remove_dir_all(scene.source.join(&name)).unwrap();
    scene.mirror(&[]);
}

#[test]
fn changes_behind_the_same_size_and_mtime_are_found_on_either_side() {
    let names = ["edited", "damaged", "blue/deep/file", "green/deep/file", "left/file", "right/file"];
    let scene = Scene::with(&[]);
    for (index, name) in names.iter().enumerate() {
        write(&scene.source.join(name), &index.to_string());
        File::open(scene.source.join(name)).unwrap().set_modified(UNIX_EPOCH).unwrap();
    }
    let_changes_age();
    scene.mirror(&[]);

    let swap = |root: &Path, one: &str, other: &str| {
        for (from, to) in [(one, "spare"), (other, one), ("spare", other)] {
            fs::rename(root.join(from), root.join(to)).unwrap();
        }
    };
    write_unseen(&scene.source.join("edited"), 0, b"x");
    write_unseen(&scene.destination.join("damaged"), 0, b"x");
    swap(&scene.source, "blue", "green");
    swap(&scene.destination, "left", "right");
    assert_mentions(&scene.mirror(&["--delete"]), &["sent 6 B"]);
}

#[test]
fn an_unchanged_file_is_not_even_opened() {
    let scene = Scene::with(&[("data/unreadable", "old")]);
    set_mode(&scene.source.join("data/unreadable"), 0);
    let_changes_age();
    scene.mirror(&[]);
    write(&scene.source.join("lock"), "");
    write(&scene.source.join("data/neighbour"), "new");
    let output = scene.run(&["setpriv", "--bounding-set=-all", DROVER, "copy"]).unwrap();
    assert_mentions(&output, &["3 files", "sent 3 B"]);
}

#[test]
fn a_file_linked_from_outside_the_destination_is_replaced_rather_than_changed() {
    let scene = Scene::with(&[("file", "old")]);
    scene.mirror(&[]);
    let backup = scene.root.path().join("backup");
    fs::hard_link(scene.destination.join("file"), &backup).unwrap();
    write(&scene.source.join("file"), "new");
    scene.mirror(&[]);
    assert_eq!(fs::read_to_string(backup).unwrap(), "old");
}

#[test]
fn lost_and_found_is_left_alone_at_the_root_only() {
    let scene = Scene::with(&[("lost+found/theirs", ""), ("deeper/lost+found/data", "")]);
    write(&scene.destination.join("lost+found/ours"), "");
    assert_mentions(&scene.copy(&[]).unwrap(), &["skipped lost+found"]);
    let exists = |name| scene.destination.join(name).exists();
    assert!(exists("lost+found/ours") && exists("deeper/lost+found/data") && !exists("lost+found/theirs"));
}
