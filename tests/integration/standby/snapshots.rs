//! Copies of a point in time.

use super::*;

/// Writes each number to one file and then to another, so a copy of one moment has them within one.
const COUNTER: &str =
    "n=0; while :; do n=$((n+1)); echo $n >> /data/a; sync /data/a; echo $n >> /data/z; sleep 0.01; done";

fn counting(stem: &str, class: &str) -> Scene {
    let scene = Scene::new(stem);
    scene.src.create(
        CLAIM,
        "data",
        merged(claim_of(class, "40Mi"), json!({"spec": {"accessModes": ["ReadWriteOncePod"]}})),
    );
    let mut pod = pod_on("db", "data");
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", COUNTER]);
    scene.src.create("Deployment", "db", workload(1, pod));
    scene.src.running("db", 1);
    // Between the two files, so that a live copy would read them seconds apart.
    in_volume(&scene.src, "data", "head -c 3000000 /dev/urandom > m");
    scene
}

#[track_caller]
fn assert_one_moment(scene: &Scene, ended: Ended) {
    assert_eq!(ended.succeeded().volume()["consistency"], "Snapshot");
    let [a, z] = ["a", "z"]
        .map(|file| in_volume(&scene.dst, "data", &format!("wc -l < {file}")).trim().parse::<u64>().unwrap());
    assert!(z > 0 && a - z <= 1, "{a} and {z}");
    until("its claim to go", || scene.src.names(CLAIM) == ["data"]);
    assert!(scene.src.list("VolumeSnapshot").is_empty());
}

#[test]
fn a_claim_in_use_is_copied_from_a_snapshot_taken_between_the_rules() {
    let scene = counting("snapshot", "snapshots");
    for rule in ["pre", "post"] {
        let action = json!({"type": "command", "value": format!("touch /data/{rule}")});
        scene.src.create(
            "Rule",
            rule,
            json!({"rules": [{"podSelector": {"app": "db"}, "actions": [action]}]}),
        );
    }
    scene.migrate(json!({"pointInTime": false})).failed(&["ReadWriteOncePod"]);
    assert_one_moment(
        &scene,
        scene.migrate(json!({"preExecRule": "pre", "postExecRule": "post", "bandwidthLimit": "1Mi"})),
    );
    assert_eq!(in_volume(&scene.dst, "data", "echo p*").trim(), "pre");

    let ended = scene.migrate(json!({"stageChanges": true}));
    assert!(ended.count("totalBytesMigrated") < 100_000);
    assert_one_moment(&scene, ended);
}

#[test]
fn a_clone_serves_as_well_and_warms_a_cutover() {
    let scene = counting("clone", "clones");
    assert_one_moment(&scene, scene.migrate(json!({"bandwidthLimit": "1Mi"})));
    in_volume(&scene.src, "data", "head -c 1000000 /dev/urandom > n");
    let run = scene.start(json!({"cutover": true, "cutoverOptions": {"waitForGo": true}}));
    run.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    in_volume(&scene.dst, "data", "test -s n");
    in_volume(&scene.src, "data", "touch last");
    drover(&format!("proceed {} -n {ADMIN}", run.name)).unwrap();
    assert_eq!(run.end().succeeded().volume()["consistency"], "Stopped");
    in_volume(&scene.dst, "data", "test -e last");
}
