//! Snapshots as real drivers make them: late, with errors on the way, larger than asked, or no snapshot at all.

use std::process::Command;

use super::*;

#[test]
fn a_snapshot_shows_its_error_at_once_is_waited_for_and_is_restored_at_its_own_size() {
    let scene = Scene::new("slow");
    scene.src.create(
        CLAIM,
        "data",
        annotated(claim_of("snapshots", "20Mi"), "lab.local/manual-snapshots", "true"),
    );
    in_volume(&scene.src, "data", "echo kept > file");
    idle_user(&scene, &["data"]);
    let _daemon = Daemon::start(&scene, &[("DROVER_TIMEOUTS__SNAPSHOT", "20s")]);
    let run = scene.start(json!({"bandwidthLimit": "1Mi"}));
    let snapshot = eventually("a snapshot", || scene.src.names("VolumeSnapshot").pop());
    let report = |status: Value| {
        let patch = json!({"status": status}).to_string();
        let arguments =
            ["patch", "volumesnapshot", &snapshot, "-n", &scene.name, "--subresource=status", "--type=merge"];
        output(Command::new("kubectl").args(arguments).args(["--patch", &patch])).unwrap();
    };
    report(json!({"creationTime": "2026-01-01T00:00:00Z", "error": {"message": "the upload was throttled"}}));
    run.wait(|status| text(&status["volumes"][0]["reason"]).contains("the upload was throttled"));
    until("its event", || run.place.events(&run.name).contains("throttled"));

    // Past timeouts.snapshot, which is only for the moment to be fixed.
    std::thread::sleep(std::time::Duration::from_secs(21));
    report(json!({"error": null, "readyToUse": true, "restoreSize": "32Mi"}));
    let restored = scene.src.wait(CLAIM, &snapshot, |_| true);
    assert_eq!(restored["spec"]["resources"]["requests"]["storage"], "32Mi");
    assert_eq!(consistencies(&run.end().succeeded()), ["Snapshot"]);
}

#[test]
fn data_that_reached_an_unfrozen_disk_without_its_times_is_copied() {
    let scene = Scene::new("unfrozen");
    scene.src.create(CLAIM, "data", claim_of("unfrozen", "20Mi"));
    let volume = scene.src.volume("data");
    let directory = format!("/var/lib/volumes/{}", volume.file_name().unwrap().display());
    // Times then reach the disk only with a full sync.
    SRC.on_node(&format!("mount -o remount,lazytime,commit=600 {directory}"));
    in_volume(&scene.src, "data", "echo one > ledger; touch -d 2020-01-01 ledger; sync -f .");
    idle_user(&scene, &["data"]);
    scene.migrate(json!({})).succeeded();
    in_volume(&scene.src, "data", "echo two | dd of=ledger conv=notrunc,fdatasync 2>&1");
    assert_eq!(consistencies(&scene.migrate(json!({})).succeeded()), ["Snapshot"]);
    assert_eq!(in_volume(&scene.dst, "data", "cat ledger"), "two\n");
}

#[test]
fn what_is_known_of_a_driver_decides_how_its_claims_are_read() {
    let on_driver = |scene: &Scene, driver: &str| {
        let class = json!({"provisioner": driver});
        scene.create_outside(&SRC.cluster(), "StorageClass", &scene.name, class);
        let directory = format!("/var/lib/volumes/{}", scene.name);
        SRC.on_node(&format!("mkdir {directory} && echo kept > {directory}/file"));
        scene.static_claim(&scene.src, json!({"hostPath": {"path": directory}}), json!({}));
        idle_user(scene, &["data"]);
        json!({"storageClassMapping": {&scene.name: "standard"}})
    };
    let scene = Scene::new("nfs");
    let snapshots = json!({"driver": "nfs.csi.k8s.io", "deletionPolicy": "Delete"});
    scene.create_outside(
        &SRC.cluster(),
        "snapshot.storage.k8s.io/v1/VolumeSnapshotClass",
        &scene.name,
        snapshots,
    );
    assert_eq!(consistencies(&scene.migrate(on_driver(&scene, "nfs.csi.k8s.io")).succeeded()), ["Quiet"]);

    let scene = scene.sibling("zfs");
    scene
        .migrate(on_driver(&scene, "zfs.csi.openebs.io"))
        .failed(&["its driver mounts it only once", "--brief-stop"]);
}
