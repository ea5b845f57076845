//! What a cutover must stop, wait for, or refuse.

use super::*;

#[test]
fn whatever_would_run_on_both_sides_or_lack_its_data_ends_a_cutover() {
    let scene = database("newcomer", LINGER);
    let cutover = json!({"cutover": true, "excludeSelectors": {"stays": "yes"}});
    scene.src.create("CronJob", "import", labelled(cron_job(pod_on("import", "data")), "stays", "yes"));
    let mut logger = pod_on("logger", "data");
    logger["spec"]["volumes"] = json!([{"name": "data", "hostPath": {"path": "/tmp"}}]);
    scene.src.create("CronJob", "logger", cron_job(logger));
    let ended = scene.migrate(cutover.clone()).failed(&["the source was not touched", "2 blockers"]);
    assert_mentions(&ended.0["plan"].to_string(), &["it writes to claim data", "it writes to hostPath data"]);
    scene.src.delete("CronJob", "import");

    let run = scene.start(merged(cutover, json!({"waiveChecks": ["Unmoved"]})));
    run.wait(|status| status["cutover"]["phase"] == "Stopping");
    scene.src.create("Deployment", "consumer", workload(1, idle_pod("consumer")));
    fs::write(scene.src.volume("data").join("go"), "").unwrap();
    run.end().failed(&["has been started again", "/consumer was started at the source in mid-cutover"]);
    assert_eq!(
        [&scene.src, &scene.dst].map(|place| ["db", "consumer"].map(|it| replicas(place, it))),
        [[1, 1], [0, 0]]
    );
    assert_eq!(scene.src.get("CronJob", "logger")["spec"]["suspend"], false);
}

#[test]
fn a_running_job_is_waited_for_and_its_slot_is_not_run_again() {
    let (scene, slot) = (Scene::new("slots"), jiff::Timestamp::now().strftime("%FT%TZ").to_string());
    let timer = scene.src.create("CronJob", "billing", cron_job(pod("billing")));
    patch_status(&scene.src, "CronJob", "billing", json!({"lastScheduleTime": slot}));
    let mut work = pod("billing");
    work["spec"]["containers"][0]["command"] =
        json!(["sh", "-c", "until [ -e /tmp/done ]; do sleep 0.2; done"]);
    scene.src.create("Job", "billing-1", controlled_by(job(work), &timer));
    let pod = scene.src.running("billing", 1).remove(0);

    let impatient = Daemon::start(&scene, &[("DROVER_CUTOVER__JOB_TIMEOUT", "1s")]);
    scene.migrate(json!({"cutover": true})).failed(&[
        "the source was not touched",
        "/billing-1",
        "cutover.job_timeout",
    ]);
    assert_eq!(scene.src.get("CronJob", "billing")["spec"]["suspend"], false);
    let _daemon = impatient.kill_and_replace(&scene, &[]);
    let run = scene.start(json!({"cutover": true}));
    run.wait(|status| text(&status["reason"]).contains("billing-1 to end"));
    assert_eq!(scene.src.get("CronJob", "billing")["spec"]["suspend"], true);
    scene.src.exec(&pod, "main", "(sleep 1; touch /tmp/done) >/dev/null 2>&1 &");
    run.end().succeeded();
    assert_eq!(scene.src.get("Job", "billing-1")["status"]["succeeded"], 1);
    let copy = scene.dst.get("CronJob", "billing");
    assert_eq!(
        (&copy["spec"]["suspend"], text(&copy["status"]["lastScheduleTime"])),
        (&json!(false), &*slot)
    );
}

#[test]
fn the_runs_of_two_daemons_exclude_each_other_through_the_cluster() {
    let scene = database("rivals", ":");
    // It keeps the first run between its hold and its stop.
    let mut chore = merged(pod_on("chore", "data"), json!({"spec": {"restartPolicy": "Never"}}));
    chore["spec"]["containers"][0]["command"] =
        json!(["sh", "-c", "until [ -e /data/go ]; do sleep 1; done"]);
    scene.src.create("Job", "chore", json!({"spec": {"template": chore}}));
    scene.src.running("chore", 1);
    let (rival, third) = (scene.sibling("rival"), format!("{}-c", scene.name));
    scene.discard_later(&DST.cluster(), "Namespace", &third);
    let _daemon = Daemon::start(&rival, &[]);
    let waiting = json!({"namespaces": [scene.name], "cutover": true, "cutoverOptions": {"waitForGo": true}});
    let runs = [
        scene.start(waiting.clone()),
        rival.start(merged(waiting, json!({"namespaceMapping": {&scene.name: third}}))),
    ];
    runs.iter().for_each(|run| drop(run.wait(|status| status["cutover"]["phase"] == "WaitingForGo")));
    let plain = rival.start(json!({"namespaces": [scene.name]}));
    plain.wait(|status| text(&status["reason"]).contains("is cutting over to it"));
    plain.cancel();

    let go = |run: &Run| {
        run.place.patch("Migration", &run.name, json!({"spec": {"cutoverOptions": {"waitForGo": false}}}))
    };
    go(&runs[0]);
    scene.src.wait("ConfigMap", MARK, |mark| mark["data"].to_string().contains(&runs[0].name));
    go(&runs[1]);
    runs[1].wait(|status| text(&status["reason"]).contains(&runs[0].name));
    fs::write(scene.src.volume("data").join("go"), "").unwrap();
    runs[0].end().succeeded();
    runs[1].end().failed(&["the source was not touched", "may be stale at the source"]);
    assert_eq!([&scene.src, &scene.dst, &DST.within(&third)].map(|place| replicas(place, "db")), [0, 1, 0]);
}

#[test]
fn a_run_that_has_lost_its_status_still_brings_the_source_back() {
    let scene = Scene::new("amnesia");
    scene.src.create("Deployment", "web", workload(1, idle_pod("web")));
    let mut daemon = Daemon::start(&scene, &[("FAULT_KILLS", "parked")]);
    let run = scene.start(json!({"cutover": true, "waiveChecks": ["Scheduler"]}));
    daemon.await_kill();
    patch_status(&run.place, "Migration", &run.name, Value::Null);
    run.place.patch("Migration", &run.name, annotated(json!({}), "drover.io/cancel", "a test"));
    assert_eq!(replicas(&scene.src, "web"), 0);
    let _daemon = daemon.kill_and_replace(&scene, &[]);
    run.end().failed(&["cancelled"]);
    assert_eq!([replicas(&scene.src, "web"), replicas(&scene.dst, "web")], [1, 0]);
}
