//! What a copy will not do, and what it says when it cannot.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown, symlink},
};

use rustix::fs::{CWD, FileType, Mode, XattrFlags, makedev, mknodat, setxattr};

use super::{DROVER, Scene, assert_mentions, let_changes_age, tree, write};

/// Runs `script` with a fresh filesystem on the destination, which nothing else can see.
/// In it, `$0` is drover, and `$1` and `$2` are the two directories.
fn on_filesystem(scene: &Scene, mount_arguments: &str, script: &str) -> Result<String, String> {
    let script = format!(r#"mkdir -p "$2" && mount {mount_arguments} none "$2" && {script}"#);
    scene.run(&["unshare", "--mount", "sh", "-c", &script, DROVER])
}

#[test]
fn other_files_are_replaced_only_with_delete() {
    let scene = Scene::with(&[("file", "data")]);
    write(&scene.destination.join("precious"), "data");
    let before = tree::describe(&scene.destination);
    for _ in 0..2 {
        assert_mentions(&scene.copy(&[]).unwrap_err(), &["precious", "--delete"]);
    }
    tree::assert_same(&before, &tree::describe(&scene.destination));
    scene.mirror(&["--delete"]);
}

#[test]
fn an_earlier_copy_is_one_of_the_same_source_in_the_same_directory() {
    let mut scene = Scene::with(&[("a/file", "a"), ("b/file", "b")]);
    scene.mirror(&[]);
    fs::rename(&scene.destination, scene.root.path().join("moved")).unwrap();
    write(&scene.destination.join("precious"), "data");
    assert_mentions(&scene.copy(&[]).unwrap_err(), &["--delete"]);

    scene.mirror(&["--delete"]);
    scene.source.push("a");
    assert_mentions(&scene.copy(&[]).unwrap_err(), &["--delete"]);
}

#[test]
fn a_source_that_is_suddenly_empty_needs_delete() {
    let scene = Scene::with(&[("file", "data")]);
    scene.mirror(&[]);
    fs::remove_file(scene.source.join("file")).unwrap();
    assert_mentions(&scene.copy(&[]).unwrap_err(), &["is empty", "--delete"]);
    assert!(scene.destination.join("file").exists());
    scene.mirror(&["--delete"]);
}

#[test]
fn nested_directories_are_refused_before_anything_is_made() {
    let mut scene = Scene::with(&[("file", "data")]);
    let root = scene.root.path().to_owned();
    symlink(&scene.source, root.join("alias")).unwrap();
    let before = tree::describe(&root);
    for destination in ["source", "source/new/deeper", "alias/new", "."] {
        scene.destination = root.join(destination);
        assert_mentions(&scene.copy(&["--delete"]).unwrap_err(), &["nested"]);
    }
    tree::assert_same(&before, &tree::describe(&root));
}

#[test]
fn a_missing_source_is_named() {
    let mut scene = Scene::with(&[]);
    scene.source.push("missing");
    assert_mentions(&scene.copy(&[]).unwrap_err(), &["source/missing"]);
    assert!(!scene.destination.exists());
}

#[test]
fn a_full_disk_fails_by_name_and_the_copy_resumes_once_there_is_room() {
    let scene = Scene::with(&[("large", &"x".repeat(4 << 20))]);
    let script = r#"! "$0" copy "$@" && mount -o remount,size=5m "$2" && "$0" copy "$@" && diff -r "$@""#;
    let output = on_filesystem(&scene, "-t tmpfs -o size=1m", script).unwrap();
    assert_mentions(&output, &["large on the destination", "enlarge", "sent 3.00 MiB"]);
}

#[test]
fn stale_files_make_room_for_new_ones() {
    let scene = Scene::with(&[("z-old", &"x".repeat(3 << 20))]);
    let script = r#""$0" copy "$@" && mv "$1/z-old" "$1/a-new" && "$0" copy "$@" && diff -r "$@""#;
    on_filesystem(&scene, "-t tmpfs -o size=4m", script).unwrap();
}

#[test]
fn a_refused_chown_or_an_unreadable_file_fails_by_name() {
    let scene = Scene::with(&[("theirs", "data")]);
    chown(scene.source.join("theirs"), Some(1000), None).unwrap();
    let copy_without_privilege = || scene.run(&["setpriv", "--bounding-set=-all", DROVER, "copy"]);
    assert_mentions(
        &copy_without_privilege().unwrap_err(),
        &["stored theirs as 0:0", "instead of 1000:0", "root"],
    );

    fs::set_permissions(scene.source.join("theirs"), Permissions::from_mode(0o4755)).unwrap();
    let waived = scene.run(&["setpriv", "--bounding-set=-all", DROVER, "copy", "--waive-ownership"]).unwrap();
    assert_mentions(&waived, &["skipped theirs: stored as 0:0 0755 instead of 1000:0 4755"]);

    fs::set_permissions(scene.source.join("theirs"), Permissions::from_mode(0o600)).unwrap();
    assert_mentions(&copy_without_privilege().unwrap_err(), &["cannot read theirs: "]);
}

#[test]
fn a_mode_that_is_silently_dropped_is_an_error() {
    let scene = Scene::with(&[("setgid", "data")]);
    chown(scene.source.join("setgid"), None, Some(1000)).unwrap();
    fs::set_permissions(scene.source.join("setgid"), Permissions::from_mode(0o2755)).unwrap();
    let error = scene.run(&["setpriv", "--bounding-set=-fsetid", DROVER, "copy"]).unwrap_err();
    assert_mentions(&error, &["setgid as 0:1000 0755 instead of 0:1000 2755"]);
}

#[test]
fn a_missing_file_is_reported_by_every_copy_and_a_missing_attribute_once() {
    let scene = Scene::with(&[("tagged", "data")]);
    setxattr(scene.source.join("tagged"), "user.tag", b"value", XattrFlags::empty()).unwrap();
    mknodat(CWD, scene.source.join("null"), FileType::CharacterDevice, Mode::RUSR, makedev(1, 3)).unwrap();
    let_changes_age();
    let script = r#"for _ in 1 2; do setpriv --bounding-set=-mknod "$0" copy "$@" || exit; done"#;
    let output = on_filesystem(&scene, "-t ramfs", script).unwrap();
    for (warning, times) in [("skipped tagged: cannot store attribute user.tag", 1), ("skipped null", 2)] {
        assert_eq!(output.matches(warning).count(), times, "{output}");
    }
}
