//! Stopping the daemon in the middle of a run.

use std::time::Duration;

use crate::lab::*;

#[test]
fn after_kill_9_in_the_copy_a_restart_carries_on_from_the_data_already_there() {
    let scene = Scene::new("killed");
    let (daemon, contents) = (Daemon::start(&scene, &[]), noise(24 << 20));
    scene.claim_with("data", &[("big", &contents)]);
    let run = scene.start(json!({"bandwidthLimit": "4Mi"}));

    run.wait(|status| status["stage"] == "Volumes");
    let daemon = daemon.kill_and_replace(&scene, &[]);
    run.wait(|status| status["volumes"][0]["bytesDone"].as_u64() > Some(12 << 20));
    let daemon = daemon.kill_and_replace(&scene, &[]);

    let ended = run.end().succeeded();
    assert!(ended.count("totalBytesMigrated") < 32 << 20, "{:#}", ended.0);
    assert!(!daemon.log().contains("movers created"));
    assert!(std::fs::read(scene.dst.volume("data").join("big")).unwrap() == contents);
    scene.assert_no_movers();
}

#[test]
fn after_kill_9_among_the_objects_a_started_application_keeps_its_data() {
    let scene = Scene::new("killed");
    let daemon = Daemon::start(&scene, &[]);
    scene.claim_with("data", &[("file", b"old")]);
    scene.src.create("Deployment", "db", workload(1, pod_on("db", "data")));
    // The last wave waits for this webhook's backend, which keeps the run in its last stage.
    let webhook = crate::objects::webhook(&scene, "db");
    scene.create_outside(&SRC.cluster(), "ValidatingWebhookConfiguration", &scene.name, webhook);
    scene.discard_later(&DST.cluster(), "ValidatingWebhookConfiguration", &scene.name);

    let run = scene.start(json!({"startApplications": true}));
    scene.dst.wait("Deployment", "db", |_| true);
    scene.dst.exec(&scene.dst.running("db", 1)[0], "main", "printf newer > /data/file");
    let _daemon = daemon.kill_and_replace(&scene, &[]);
    scene.dst.create("Service", "db", service("db"));

    assert_eq!(run.end().succeeded().count("numOfMigratedVolumes"), 1);
    assert_eq!(std::fs::read(scene.dst.volume("data").join("file")).unwrap(), b"newer");
}

#[test]
fn a_standby_takes_over_from_a_leader_that_stops_or_is_killed() {
    let scene = Scene::new("leader");
    let slow = |count| Fault::Delay(Duration::from_millis(count));
    let proxy = Proxy::to(&DST, move |seen| slow(if seen.creates("configmaps") { 300 } else { 0 }));
    scene.maps(20);
    let start = || Daemon::start(&scene, &[("DROVER_LIMITS__APPLIES", "1")]);
    let created = || proxy.seen(|seen| seen.creates("configmaps")).len();

    let mut first = start();
    let run = scene.start(proxy.pair(&scene));
    until("the first leader to work", || created() >= 1);
    let second = start();
    assert!(!second.log().contains("leading"));
    assert!(first.terminate().success());
    assert_ne!(run.status()["stage"], "Final");

    let so_far = created();
    until("the second leader to work", || created() > so_far);
    drop(second);
    let _third = start();
    assert_eq!(run.end().succeeded().count("totalNumberOfResources"), 20);
}

#[test]
fn a_run_deleted_while_no_daemon_runs_is_cleaned_up_by_the_next() {
    let scene = Scene::new("orphan");
    let daemon = Daemon::start(&scene, &[]);
    scene.claim_with("data", &[("big", &noise(4 << 20))]);
    let run = scene.start(json!({"bandwidthLimit": "64Ki"}));
    until("movers", || scene.src.movers().len() == 2);
    drop(daemon);
    run.place.discard("Migration", &run.name);

    let _daemon =
        Daemon::start(&scene, &[("DROVER_WATCH_SELECTOR", &format!("test-daemon in ({})", scene.name))]);
    run.cancel();
    scene.assert_no_movers();
}

#[test]
fn a_resumed_run_does_not_take_an_empty_claim_for_a_copy() {
    let scene = Scene::new("resumed");
    scene.src.create(CLAIM, "data", merged(claim(), json!({"spec": {"storageClassName": "late"}})));
    scene.migrate(json!({})).succeeded();
    scene.src.create("Pod", "db", pod_on("db", "data"));
    scene.src.volume("data");
    scene.daemon_label.replace(json!({"test-daemon": scene.name}));
    let run = scene.start(json!({"includeResources": false}));
    let status = json!({"stage": "Applications", "volumeMigrationFinishTimestamp": "2026-01-01T00:00:00Z"});
    run.place.patch("Migration", &format!("{}/status", run.name), json!({"status": status}));
    run.place.patch("Migration", &run.name, json!({"metadata": {"labels": null}}));
    run.end().failed_only(&["PersistentVolumeClaim/data"]);
}
