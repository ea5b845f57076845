//! Databases under load, through each way of copying them.

use std::os::unix::fs::MetadataExt;

use super::bank::{self, Bank};
use super::*;

#[test]
fn on_plain_storage_a_busy_database_needs_a_hold_or_a_stop() {
    let scene = Scene::new("bank");
    let bank = Bank::open(&scene, "standard", &["data"]);
    // On a busy machine the bank's own pod may get no turn for a whole pass.
    let volume = scene.src.volume("data");
    fs::write(volume.join("file"), "").unwrap();
    let torn = while_writing(&[&volume], || scene.migrate(json!({"startApplications": true})));
    let torn = torn.torn(&["/data kept changing", "head start", "--brief-stop"]);
    torn.says("Deployment/bank", &["parked instead", "is torn"]);
    assert_mentions(&scene.activate().unwrap_err(), &["claim data is torn", "--force"]);
    assert_eq!(replicas(&scene.dst, "bank"), 0);

    let template = scene.dst.volume("data").join("postgres/base/1/1259");
    let last_change = || fs::metadata(&template).map(|file| (file.ctime(), file.ctime_nsec())).unwrap();
    let (head_start, held) = (last_change(), scene.migrate(bank.held()).succeeded());
    assert_eq!(last_change(), head_start);
    assert_eq!(consistencies(&held), ["Held"]);
    bank.assert_copy_is_sound();

    let stopped = scene.migrate(json!({"briefStop": true, "stageChanges": true, "verify": true})).succeeded();
    assert_eq!(consistencies(&stopped), ["Stopped"]);
    bank.assert_copy_is_sound();
    bank.await_business(&scene.src);

    let scratch = tempfile::tempdir().unwrap();
    let copy = || {
        let mut command = std::process::Command::new(DROVER);
        command.arg("copy").arg(scene.src.volume("data")).arg(scratch.path().join("copy"));
        output(command.env("XDG_STATE_HOME", scratch.path().join("state")))
    };
    assert_mentions(&while_writing(&[&volume], copy).unwrap_err(), &["torn"]);
    scene.migrate(json!({"cutover": true})).succeeded();
    copy().unwrap();
    bank::assert_sound(&scene.src, &scratch.path().join("copy"), &scratch.path().join("copy"));
    scene.deactivate().unwrap();
    bank.assert_copy_is_sound();
}

#[test]
fn two_busy_claims_need_one_group_snapshot_or_a_hold_across_their_own() {
    let scene = Scene::new("ledgers");
    let bank = Bank::open(&scene, "unfrozen", &["data", "log"]);
    for spec in [json!({}), json!({"stageChanges": true})] {
        assert_eq!(consistencies(&scene.migrate(spec).succeeded()), ["Snapshot"; 2]);
        bank.assert_copy_is_sound();
    }
    until("the snapshots to go", || {
        ["VolumeSnapshot", "groupsnapshot.storage.k8s.io/v1beta2/VolumeGroupSnapshot"]
            .iter()
            .all(|kind| scene.src.list(kind).is_empty())
    });
    assert!(scene.src.get(CLAIM, "data")["metadata"]["labels"].is_null());
    scene.src.delete("Deployment", "bank");

    let scene = scene.sibling("apart");
    let bank = Bank::open(&scene, "snapshots", &["data", "log"]);
    for (spec, expected) in
        [(json!({"preExecRule": "hold"}), ["Snapshot"; 2]), (bank.held(), ["Snapshot", "Held"])]
    {
        assert_eq!(consistencies(&scene.migrate(spec).succeeded()), expected);
        bank.assert_copy_is_sound();
    }
    let _daemon = Daemon::start(&scene, &[("DROVER_MIGRATION__MAX_PASSES", "2")]);
    scene
        .migrate(json!({"preExecRule": "resume", "stageChanges": true}))
        .torn(&["keeps its last whole state"]);
    bank.assert_copy_is_sound();
}

#[test]
fn one_busy_claim_is_read_from_its_snapshot_while_the_others_keep_still() {
    let scene = Scene::new("anchor");
    scene.src.create(CLAIM, "backups", claim_of("unfrozen", "20Mi"));
    scene.src.create("Pod", "archivist", pod_on("archivist", "backups"));
    let bank = Bank::open(&scene, "snapshots", &["data"]);
    scene.src.running("archivist", 1);
    assert_eq!(consistencies(&scene.migrate(json!({})).succeeded()), ["Quiet", "Snapshot"]);
    bank.assert_copy_is_sound();
    scene.activate().unwrap();
}
