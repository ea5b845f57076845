//! Before the point of no return, the source is untouched or comes back by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

/// It stops only once the test has written this file, which its next start must not find.
const LINGER: &str = "until rm /data/go; do sleep 0.1; done";

#[track_caller]
fn assert_back(scene: &Scene) {
    let source = scene.src.get("Deployment", "db");
    assert_eq!([replicas(&scene.src, "db"), replicas(&scene.dst, "db")], [1, 0]);
    let annotations = source["metadata"]["annotations"].to_string();
    assert!(!annotations.contains("drover.io") && !annotations.contains("stork"), "{annotations}");
    // The hold is let go only once the source is back.
    scene.src.wait("ConfigMap", MARK, |mark| mark["data"] == json!({"epoch": "1"}));
}

fn await_parking(scene: &Scene) {
    scene.src.wait("Deployment", "db", |db| db["spec"]["replicas"] == 0);
}

fn let_it_stop(scene: &Scene) {
    fs::write(scene.src.volume("data").join("go"), "").unwrap();
}

#[test]
fn a_blocker_or_an_image_that_cannot_be_pulled_leaves_the_source_alone() {
    let scene = database("blocked", ":");
    let generation = || scene.src.get("Deployment", "db")["metadata"]["generation"].clone();
    let before = generation();
    let skipped = annotated(pod_on("backup", "data"), "stork.libopenstorage.org/skip-resource", "true");
    scene.src.create("Pod", "backup", skipped);
    scene.migrate(cutover(json!({}))).failed(&["the source was not touched", "/backup", "would not stop it"]);
    assert!(!scene.dst.has("Deployment", "db"));
    scene.src.delete("Pod", "backup");

    let mut absent = pod("web");
    absent["spec"]["containers"][0] =
        json!({"name": "main", "image": "lab.local/absent:1", "imagePullPolicy": "Never"});
    scene.src.create("Deployment", "web", workload(1, absent));
    scene.migrate(cutover(json!({}))).failed(&[
        "the source was not touched",
        "/web",
        "cannot pull lab.local/absent:1",
    ]);
    scene.src.delete("Deployment", "web");

    scene.forbid(&scene.src, "deployments", "object.spec.replicas > 0", "'always on'");
    until("the policy", || {
        scene.src.try_create("Deployment", &format!("d{}", fastrand::u32(..)), workload(0, pod("d"))).is_err()
    });
    scene.migrate(cutover(json!({}))).failed(&["the source was not touched", "/db", "always on"]);
    assert_eq!(generation(), before);
    scene.assert_no_movers();
}

#[test]
fn a_passed_limit_and_a_cancel_bring_the_source_back() {
    let scene = database("limit", LINGER);
    scene.src.create(
        "Pod",
        "bare",
        merged(pod("bare"), json!({"spec": {"terminationGracePeriodSeconds": 1}})),
    );
    let ended = scene.migrate(cutover(json!({"cutoverOptions": {"downtimeLimit": "5s"}})));
    assert_eq!(ended.0["cutover"]["phase"], "RolledBack");
    ended.failed(&["has been started again", "downtime limit of 5s", "had not stopped"]);
    assert_back(&scene);
    scene.src.running("bare", 1);
    assert!(!scene.src.has("ConfigMap", "drover-pod-bare"));
    let_it_stop(&scene);
    scene.src.running("db", 1);

    let run = scene.start(cutover(json!({})));
    await_parking(&scene);
    run.cancel();
    assert_back(&scene);
    let_it_stop(&scene);
    scene.assert_no_movers();
}

#[test]
fn a_writer_that_returns_or_a_refused_object_ends_it() {
    let scene = database("revived", "head -c 6000000 /dev/urandom > /data/dump");
    let run = scene.start(cutover(json!({"bandwidthLimit": "1Mi"})));
    run.wait(|status| status["cutover"]["phase"] == "FinalPass");
    scene.src.patch("Deployment", "db", json!({"spec": {"replicas": 1}}));
    run.end().failed(&["has been started again", "was started at the source in mid-cutover"]);
    assert_back(&scene);
    await_log(&scene.src, "data", "start stop start");

    let scene = scene.sibling("refused");
    scene.claim_with("data", &[]);
    scene.src.create("Deployment", "db", workload(1, writer("db", "data", LINGER)));
    await_log(&scene.src, "data", "start");
    let run = scene.start(cutover(json!({})));
    await_parking(&scene);
    for (place, value) in [(&scene.src, "ours"), (&scene.dst, "theirs")] {
        place.create("ConfigMap", "late", data(value));
    }
    let_it_stop(&scene);
    run.end().failed(&["has been started again", "ConfigMap late"]);
    assert_back(&scene);
    let_it_stop(&scene);
}

#[test]
fn a_destination_that_goes_away_or_a_daemon_that_is_told_to_stop_does_not_keep_the_source_down() {
    let scene = Scene::new("outage");
    let mut slow = merged(pod("db"), json!({"spec": {"terminationGracePeriodSeconds": 4}}));
    slow["spec"]["containers"][0]["command"] = json!(["sleep", "infinity"]);
    scene.src.create("Deployment", "db", workload(1, slow));
    scene.src.running("db", 1);
    let is_down = Arc::new(AtomicBool::new(false));
    let proxy = Proxy::to(&DST, {
        let is_down = is_down.clone();
        move |_| if is_down.load(Ordering::Relaxed) { Fault::Reset } else { Fault::None }
    });
    let mut daemon = Daemon::start(&scene, &[]);
    let run = scene.start(cutover(proxy.pair(&scene)));
    await_parking(&scene);
    is_down.store(true, Ordering::Relaxed);
    run.wait(|status| status["cutover"]["phase"] == "RolledBack");
    assert_back(&scene);
    scene.src.running("db", 1);

    is_down.store(false, Ordering::Relaxed);
    await_parking(&scene);
    assert!(daemon.terminate().success());
    assert_back(&scene);
    let _daemon = Daemon::start(&scene, &[]);
    run.end().failed(&["has been started again", "interrupted each time"]);
}
