//! A transfer carries on from the data already there.

use std::fs;

use crate::lab::*;

const MIB: u64 = 1 << 20;

#[test]
fn a_killed_sender_receiver_or_link_resumes_mid_file() {
    let scene = Scene::new("resume");
    let contents = noise(64 << 20);
    scene.claim_with("data", &[("big", &contents)]);
    let run = scene.start(json!({"bandwidthLimit": "2Mi"}));
    let copy = || fs::metadata(scene.dst.volume("data").join("big")).map_or(0, |file| file.len());
    let name = |pod: &Value| text(&pod["metadata"]["name"]).to_owned();

    until("a start", || copy() > 8 * MIB);
    scene.src.discard("Pod", &name(&scene.src.mover()));
    until("more", || copy() > 16 * MIB);
    let receiver = scene.dst.mover();
    let container =
        text(&receiver["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", "");
    DST.on_node(&format!("ctr --namespace k8s.io tasks kill --signal KILL {container}"));
    until("more", || copy() > 24 * MIB);
    assert_ne!(uid(&scene.dst.mover()), uid(&receiver));
    let sender = text(&scene.src.mover()["status"]["podIP"]).to_owned();
    let cut = SRC.reject(&format!("FORWARD --source {sender} --protocol tcp"));
    run.wait(|status| status["volumes"][0]["transport"] == "Tunnel");
    drop(cut);
    assert_mentions(&scene.activate().unwrap_err(), &["not complete"]);

    let sent = run.end().succeeded().count("totalBytesMigrated");
    assert!(sent < 80 * MIB, "sent {sent}");
    assert!(fs::read(scene.dst.volume("data").join("big")).unwrap() == contents);
    assert_eq!(fs::read_dir(scene.dst.volume("data")).unwrap().count(), 1);
}

#[test]
fn a_source_that_is_suddenly_empty_erases_nothing() {
    let scene = Scene::new("emptied");
    let source = scene.claim_with("data", &[("file", b"kept")]);
    scene.migrate(json!({})).succeeded();
    fs::remove_file(source.join("file")).unwrap();
    scene.migrate(json!({})).failed(&["the source is empty", "overwriteStarted"]);
    assert_eq!(fs::read(scene.dst.volume("data").join("file")).unwrap(), b"kept");
    scene.activate().unwrap();
}

#[test]
fn a_change_behind_the_same_size_and_time_is_found_by_new_movers() {
    let scene = Scene::new("hidden");
    let file = scene.claim_with("data", &[("table", &noise(1 << 20))]).join("table");
    scene.migrate(json!({})).succeeded();
    crate::copy::write_unseen(&file, 500_000, b"changed");
    assert_eq!(scene.migrate(json!({})).succeeded().count("totalBytesMigrated"), 8192);
    assert!(fs::read(scene.dst.volume("data").join("table")).unwrap() == fs::read(file).unwrap());
}

#[test]
fn a_file_that_changes_under_a_pass_is_read_again_if_a_pod_runs_and_fails_it_if_none_does() {
    let scene = Scene::new("live");
    let file = scene.claim_with("data", &[]).join("table");
    let disturbed = |size| {
        fs::write(&file, noise(size)).unwrap();
        let run = scene.start(json!({"bandwidthLimit": "1Mi", "includeResources": false}));
        run.wait_for_bytes(0);
        crate::copy::write_unseen(&file, 0, b"changed");
        run.end()
    };
    disturbed(8 << 20).failed(&["table changed during the pass"]);
    scene.src.create("Pod", "db", pod_on("db", "data"));
    let ended = disturbed(9 << 20).succeeded();
    assert_eq!(ended.volume()["consistency"], "Quiet");
    assert!(fs::read(scene.dst.volume("data").join("table")).unwrap() == fs::read(&file).unwrap());
}

#[test]
fn what_an_application_writes_as_it_stops_is_not_missed() {
    let scene = Scene::new("stopping");
    scene.claim_with("data", &[]);
    let mut pod = merged(pod_on("db", "data"), json!({"spec": {"terminationGracePeriodSeconds": 60}}));
    let script =
        "trap 'sleep 8; echo flushed >> /data/log; exit' TERM; : > /tmp/up; while :; do sleep 0.1; done";
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    scene.src.create("Deployment", "db", workload(1, pod));
    scene.src.exec(&scene.src.running("db", 1)[0], "main", "until [ -e /tmp/up ]; do sleep 0.1; done");
    scene.src.patch("Deployment", "db", json!({"spec": {"replicas": 0}}));
    until("it to be stopping", || {
        scene.src.list("Pod").iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    });

    assert_eq!(scene.migrate(json!({})).succeeded().volume()["consistency"], "Stopped");
    let log = scene.dst.volume("data").join("log");
    assert_eq!(fs::read_to_string(&log).unwrap(), "flushed\n");

    scene.dst.patch("Deployment", "db", json!({"spec": {"replicas": 1}}));
    scene.dst.exec(&scene.dst.running("db", 1)[0], "main", "until [ -e /tmp/up ]; do sleep 0.1; done");
    scene.deactivate().unwrap();
    assert_eq!(fs::read_to_string(&log).unwrap(), "flushed\nflushed\n");
}

#[test]
fn a_claim_in_use_on_the_destination_is_refused() {
    let scene = Scene::new("in-use");
    scene.claim_with("data", &[("file", b"kept")]);
    scene.migrate(json!({})).succeeded();
    scene.dst.create("Pod", "reader", pod_on("reader", "data"));
    scene
        .migrate(json!({"overwriteStarted": ["PersistentVolumeClaim/data"]}))
        .failed(&["pod reader uses the claim"]);
}
