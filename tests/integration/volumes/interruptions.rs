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
    let rule = format!("FORWARD --source {sender} --protocol tcp --jump REJECT --reject-with tcp-reset");
    SRC.on_node(&format!("iptables --wait --insert {rule}"));
    run.wait(|status| status["volumes"][0]["transport"] == "Tunnel");
    SRC.on_node(&format!("iptables --wait --delete {rule}"));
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
fn a_file_that_changes_under_a_pass_is_counted() {
    let scene = Scene::new("live");
    let file = scene.claim_with("data", &[("table", &noise(8 << 20))]).join("table");
    let run = scene.start(json!({"bandwidthLimit": "1Mi"}));
    run.wait_for_bytes(0);
    crate::copy::write_unseen(&file, 0, b"changed");
    let ended = run.end().succeeded();
    assert_eq!(ended.volume()["consistency"], "Live");
    assert_mentions(text(&ended.volume()["reason"]), &["1 files changed while they were read"]);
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
