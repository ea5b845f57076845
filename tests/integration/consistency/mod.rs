//! A copy may be started only if it equals its source at one instant.

mod bank;
mod databases;
mod newer_work;
mod storage;

use std::fs;

use crate::copy::disk::{Disk, FILESYSTEMS, Writers};
use crate::copy::tree;
use crate::lab::*;

/// A running Deployment `db` that mounts these claims, and leaves the writing to the test.
fn idle_user(scene: &Scene, claims: &[&str]) {
    let mut pod = pod_on_all("db", claims);
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", "trap exit TERM; sleep 9999 & wait"]);
    pod["spec"]["terminationGracePeriodSeconds"] = 5.into();
    scene.src.create("Deployment", "db", workload(1, pod));
    scene.src.running("db", 1);
}

fn consistencies(ended: &Ended) -> Vec<&str> {
    items(&ended.0["volumes"]).iter().map(|volume| text(&volume["consistency"])).collect()
}

#[test]
fn a_cutover_carries_every_way_of_writing_from_every_filesystem() {
    let scene = Scene::new("matrix");
    let disks = FILESYSTEMS.map(|kind| Disk::for_volume(kind, &scene.claim_with(kind, &[])));
    let mut writers = disks.each_ref().map(|disk| Writers::new(&disk.files));
    idle_user(&scene, &FILESYSTEMS);
    let run = scene.start(json!({"cutover": true, "cutoverOptions": {"waitForGo": true}}));
    run.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    writers.iter_mut().for_each(|writers| writers.write(3));
    drover(&format!("proceed {} -n {ADMIN}", run.name)).unwrap();
    assert_eq!(consistencies(&run.end().succeeded()), ["Stopped"; 5]);
    for (kind, disk) in FILESYSTEMS.into_iter().zip(&disks) {
        tree::assert_same(&tree::describe(&disk.files), &tree::describe(&scene.dst.volume(kind)));
    }
}

#[test]
fn a_burst_of_writes_is_outlasted_and_independent_files_need_not_keep_still() {
    let scene = Scene::new("burst");
    let [log, tables, uploads] =
        ["log", "tables", "uploads"].map(|claim| scene.claim_with(claim, &[("file", b"0")]));
    scene.src.patch(CLAIM, "uploads", annotated(json!({}), "drover.io/independent-files", "true"));
    idle_user(&scene, &["log", "tables", "uploads"]);
    let ended = while_writing(&[&uploads], || {
        let run = scene.start(json!({"startApplications": true}));
        while_writing(&[&log, &tables], || {
            until("a pass", || {
                let claim = scene.dst.find(CLAIM, "log");
                claim.is_some_and(|claim| !annotation(&claim, "drover.io/copy-checkpoint").is_empty())
            });
        });
        run.end().succeeded()
    });
    assert_eq!(consistencies(&ended), ["Quiet", "Quiet", "Independent"]);
    tree::assert_same(&tree::describe(&log), &tree::describe(&scene.dst.volume("log")));
    tree::assert_same(&tree::describe(&tables), &tree::describe(&scene.dst.volume("tables")));
    assert_eq!(replicas(&scene.dst, "db"), 1);
}

#[test]
fn a_claim_that_changes_while_its_neighbour_is_read_is_read_again() {
    let scene = Scene::new("neighbour");
    let log = scene.claim_with("log", &[("file", b"first")]);
    scene.claim_with("tables", &[("large", &noise(3 << 20))]);
    idle_user(&scene, &["log", "tables"]);
    let _daemon = Daemon::start(&scene, &[("DROVER_LIMITS__VOLUME_BANDWIDTH", "512Ki")]);
    let run = scene.start(json!({}));
    let is_waiting = |volume: &Value| text(&volume["reason"]).starts_with("Copied, and waiting");
    run.wait(|status| items(&status["volumes"]).iter().any(is_waiting));
    fs::write(log.join("file"), "second").unwrap();
    run.end().succeeded();
    assert_eq!(fs::read(scene.dst.volume("log").join("file")).unwrap(), b"second");
}

#[test]
fn claims_from_different_runs_are_not_started_together() {
    let scene = Scene::new("mixture");
    let [log, tables] = ["log", "tables"].map(|claim| scene.claim_with(claim, &[("file", b"first")]));
    scene.src.create(
        "Deployment",
        "db",
        workload(
            1,
            merged(pod_on_all("db", &["log", "tables"]), json!({"spec": {"schedulerName": "nobody"}})),
        ),
    );
    scene.migrate(json!({})).succeeded();

    fs::write(tables.join("file"), "second").unwrap();
    for (kind, name) in [(CLAIM, "tables"), ("Deployment", "db")] {
        scene.src.patch(kind, name, labelled(json!({}), "part", "one"));
    }
    let ended = scene.migrate(json!({"selectors": {"part": "one"}, "startApplications": true}));
    ended.failed_only(&["Deployment/db"]).says("Deployment/db", &["log and tables are from different runs"]);
    assert_mentions(&scene.activate().unwrap_err(), &["log and tables are from different runs", "--force"]);

    fs::remove_file(log.join("file")).unwrap();
    scene.migrate(json!({})).failed(&["the source is empty"]);
    scene.src.patch(CLAIM, "tables", annotated(json!({}), "stork.libopenstorage.org/skip-resource", "true"));
    let cutover = json!({"cutover": true, "waiveChecks": ["Scheduler"]});
    scene.migrate(cutover).failed(&["the source was not touched", "claim tables, which does not move"]);
    assert_mentions(&scene.activate().unwrap_err(), &["claim tables is not complete"]);
}

#[test]
fn a_rule_that_only_flushes_gives_no_instant_and_a_torn_copy_goes_no_further() {
    let scene = Scene::new("flushed");
    let claims = ["log", "tables"];
    claims.iter().for_each(|claim| drop(scene.src.create(CLAIM, claim, claim_of("snapshots", "20Mi"))));
    let mut pod = pod_on_all("db", &claims);
    pod["spec"]["containers"][0]["command"] =
        json!(["sh", "-c", "while :; do echo >> /log/file; echo >> /tables/file; sleep 0.01; done"]);
    scene.src.create("Deployment", "db", workload(1, pod));
    scene.src.running("db", 1);
    let flush = json!({"podSelector": {"app": "db"}, "actions": [{"type": "command", "value": "true"}]});
    scene.src.create("Rule", "flush", json!({"rules": [flush]}));
    scene.migrate(json!({"preExecRule": "flush", "postExecRule": "flush"})).torn(&["kept changing"]);

    let onward = format!("migrate {0} --local --context dst --to src --map-namespace {0}={0}-2", scene.name);
    assert_mentions(&drover(&onward).unwrap_err(), &["at the source", "is torn", "--force"]);

    scene.src.patch("Deployment", "db", labelled(json!({}), "part", "one"));
    let objects = json!({"includeVolumes": false, "selectors": {"part": "one"}, "startApplications": true});
    scene.migrate(objects).failed_only(&["Deployment/db"]).says("Deployment/db", &["is torn"]);
}

#[test]
fn a_brief_stop_brings_the_source_back_however_it_ends() {
    let scene = database("brief", ":");
    let mut daemon = Daemon::start(&scene, &[("FAULT_KILLS", "stopped")]);
    let run = scene.start(json!({"briefStop": true}));
    daemon.await_kill();
    await_log(&scene.src, "data", "start stop");
    run.place.patch("Migration", &run.name, annotated(json!({}), "drover.io/cancel", "a test"));
    let _daemon = daemon.kill_and_replace(&scene, &[]);
    run.end().failed(&["has been started again", "cancelled"]);
    await_log(&scene.src, "data", "start stop start");

    let ended = scene.migrate(json!({"briefStop": true})).succeeded();
    assert_eq!([&ended.volume()["consistency"], &ended.0["cutover"]["phase"]], ["Stopped", "Resumed"]);
    await_log(&scene.src, "data", "start stop start stop start");
    await_log(&scene.dst, "data", "start stop start stop");
    assert_eq!(replicas(&scene.dst, "db"), 0);
    scene.activate().unwrap();
    assert_eq!(replicas(&scene.dst, "db"), 1);
}
