//! Cutovers that go through.

mod claims;
mod downtime;
mod late_changes;
mod postgres;
mod rollback;

use std::fs;

use crate::lab::*;

fn cutover(extras: Value) -> Value {
    merged(json!({"cutover": true}), extras)
}

#[test]
fn a_tenant_waits_warm_goes_on_its_word_and_can_go_back() {
    let scene = database("cutover", ":");
    let name = &scene.name;
    scene.src.create("ConfigMap", "settings", data("early"));
    for rule in ["pre", "post"] {
        let (hold, release) =
            (format!("echo {rule} >> /data/log"), "; ${WAIT_CMD}; echo release >> /data/log");
        let action = json!({"type": "command", "background": rule == "pre", "value": hold + if rule == "pre" { release } else { "" }});
        scene.src.create(
            "Rule",
            rule,
            json!({"rules": [{"podSelector": {"app": "db"}, "actions": [action]}]}),
        );
    }
    drover(&format!("pair dst --to dst -n {name}")).unwrap();
    let _daemon = Daemon::start(
        &scene,
        &[("DROVER_CUTOVER__WARM_INTERVAL", "500ms"), ("DROVER_LIMITS__MIGRATIONS", "1")],
    );
    let options =
        json!({"cutoverOptions": {"waitForGo": true}, "preExecRule": "pre", "postExecRule": "post"});
    let run = scene.start_in(name, cutover(options));

    let status = run.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    assert_mentions(text(&status["reason"]), &["drover proceed", &run.name]);
    assert_eq!([replicas(&scene.src, "db"), replicas(&scene.dst, "db")], [1, 0]);
    assert!(scene.dst.list("Event").iter().any(|event| {
        event["reason"] == "Pulled" && text(&event["involvedObject"]["name"]).starts_with("drover-pull-")
    }));
    let movers = [scene.src.mover(), scene.dst.mover()];
    fs::write(scene.src.volume("data").join("late"), "written while it waited").unwrap();
    until("a warm pass", || scene.dst.volume("data").join("late").exists());
    assert_eq!(movers.each_ref().map(uid), [scene.src.mover(), scene.dst.mover()].each_ref().map(uid));
    let other = scene.sibling("meanwhile");
    other.daemon_label.replace(scene.daemon_label.borrow().clone());
    other.migrate(json!({})).succeeded();

    scene.src.patch(CLAIM, "data", json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}));
    scene.dst.wait(CLAIM, "data", |claim| claim["status"]["capacity"]["storage"] == "2Gi");
    scene.src.patch("ConfigMap", "settings", data("late"));
    assert_mentions(
        &drover(&format!("proceed {} -n {name}", run.name)).unwrap(),
        &["was down for", "consistency Stopped"],
    );
    let ended = run.end().succeeded();
    assert!(
        ended.0["cutover"]["downtimeSeconds"].as_f64() > Some(0.0)
            && ended.count("totalNumberOfResources") == 3
    );
    assert_ne!(ended.volume()["bytesPerSecond"], 0);
    await_log(&scene.dst, "data", "start pre release post stop start");
    assert_eq!(scene.dst.get("ConfigMap", "settings")["data"]["key"], "late");
    assert_eq!([replicas(&scene.src, "db"), replicas(&scene.dst, "db")], [0, 1]);
    assert_eq!(
        [&scene.src, &scene.dst].map(|place| place.get("ConfigMap", MARK)["data"]["active"].clone()),
        ["elsewhere", "here"]
    );
    scene.assert_no_movers();

    scene.migrate(json!({})).failed(&["may be stale at the source", &run.name]);
    assert_mentions(&drover(&format!("activate -n {name}")).unwrap_err(), &["active side", "--force"]);
    assert_mentions(&drover(&format!("activate -n {name} --force")).unwrap_err(), &["/db still runs"]);
    scene.deactivate().unwrap();
    assert_mentions(&scene.activate_unseen().unwrap_err(), &["--source-context", "--skip-source"]);
    drover(&format!("activate -n {name} --force")).unwrap();
    await_log(&scene.src, "data", "start pre release post stop start");
    assert_mentions(&scene.activate().unwrap_err(), &["may be stale", "--force"]);
}

#[test]
fn more_claims_than_permits_and_a_pod_that_has_its_claim_to_itself_go_over() {
    let scene = database("many", ":");
    let exclusive = merged(claim(), json!({"spec": {"accessModes": ["ReadWriteOncePod"]}}));
    scene.src.create(CLAIM, "own", exclusive);
    scene.src.create("Pod", "bare", writer("bare", "own", ":"));
    await_log(&scene.src, "own", "start");
    // Neither of these is this cutover's to stop or to start.
    scene.src.create("Deployment", "standby", labelled(workload(1, idle_pod("standby")), "part", "other"));
    scene.migrate(json!({"selectors": {"part": "other"}})).succeeded();
    scene.src.create("Job", "once", job(idle_pod("once")));

    let _daemon = Daemon::start(&scene, &[("DROVER_LIMITS__VOLUMES", "1")]);
    let ended = scene
        .migrate(cutover(json!({"excludeSelectors": {"part": "other"}, "purgeDeletedResources": true})))
        .succeeded();
    assert_mentions(&ended.0["plan"].to_string(), &["ReadWriteOncePod"]);
    ["data", "own"].into_iter().for_each(|claim| await_log(&scene.dst, claim, "start stop start"));
    assert_eq!([replicas(&scene.src, "standby"), replicas(&scene.dst, "standby")], [1, 0]);
    assert!(!scene.src.has("Pod", "bare") && scene.src.get("Job", "once")["spec"]["suspend"] == false);
}

#[test]
fn a_destination_that_never_gets_ready_is_reported_and_the_source_stays_down() {
    let scene = Scene::new("unready");
    let mut pod = pod("web");
    pod["spec"]["containers"][0]["readinessProbe"] =
        json!({"exec": {"command": ["false"]}, "periodSeconds": 1});
    scene.src.create("Deployment", "web", workload(1, pod));
    scene.src.running("web", 1);
    let _daemon = Daemon::start(&scene, &[("DROVER_CUTOVER__READY_TIMEOUT", "10s")]);
    let ended = scene.migrate(cutover(json!({})));
    assert_mentions(&ended.0["plan"].to_string(), &["no grace period"]);
    ended.failed(&["the source stays stopped", "activate --force", "/web was not ready"]);
    assert_eq!([replicas(&scene.src, "web"), replicas(&scene.dst, "web")], [0, 1]);
}
