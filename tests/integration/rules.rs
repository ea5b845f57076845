//! Rules, through real exec.

use std::fs;

use crate::lab::*;

const HOLD: &str = "echo hold >> /data/log; ${WAIT_CMD}; echo release >> /data/log";

fn command(value: &str) -> Value {
    json!({"type": "command", "value": value})
}

fn background(value: &str) -> Value {
    merged(command(value), json!({"background": true}))
}

fn rule(place: &Place, name: &str, actions: &[Value]) {
    place.create("Rule", name, json!({"rules": [{"podSelector": {"app": "db"}, "actions": actions}]}));
}

/// A database whose rules write to a log on its volume.
struct Database {
    scene: Scene,
    log: std::path::PathBuf,
}

impl Database {
    fn new(stem: &str, pre: &[Value]) -> Self {
        Self::on(Scene::new(stem), pre)
    }

    fn on(scene: Scene, pre: &[Value]) -> Self {
        let log = scene.claim_with("data", &[("log", b"")]).join("log");
        scene.src.create("Pod", "db", pod_on("db", "data"));
        rule(&scene.src, "pre", pre);
        rule(&scene.src, "post", &[command("echo post >> /data/log")]);
        scene.src.running("db", 1);
        Self { scene, log }
    }

    fn start(&self, spec: Value) -> Run {
        self.scene.start(merged(json!({"preExecRule": "pre", "postExecRule": "post"}), spec))
    }

    /// Its pre rule goes on, while holding, until a file `go` appears.
    fn stalled(stem: &str) -> Self {
        Self::new(
            stem,
            &[
                background(HOLD),
                command("echo stall >> /data/log; until [ -e /data/go ]; do sleep 0.1; done"),
            ],
        )
    }

    fn start_and_stall(&self) -> Run {
        let run = self.start(json!({"excludeResourceTypes": [CLAIM]}));
        until("the hold", || self.log() == "hold stall");
        run
    }

    fn go(&self) {
        fs::write(self.log.with_file_name("go"), "").unwrap();
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap().trim().replace('\n', " ")
    }
}

#[test]
fn the_application_is_held_for_the_final_pass_alone() {
    let saw_warm_pass = command("until [ -e /data/go ]; do sleep 0.1; done; echo flush >> /data/log");
    let db = Database::new("order", &[saw_warm_pass, background(HOLD)]);
    fs::write(db.log.with_file_name("table"), "rows").unwrap();
    let run = db.start(json!({}));
    run.wait(|status| status["stage"] == "PreExecRule");
    let copy = db.scene.dst.volume("data");
    assert_eq!(fs::read_to_string(copy.join("table")).unwrap(), "rows");
    db.go();

    assert_eq!(run.end().succeeded().volume()["consistency"], "Held");
    assert_eq!(fs::read_to_string(copy.join("log")).unwrap(), "flush\nhold\n");
    assert_eq!(db.log(), "flush hold release post");
    assert_eq!(
        db.scene.src.exec("db", "main", "ls -d /tmp/drover-* /dev/shm/drover-* 2>/dev/null; true"),
        ""
    );
    assert!(!db.scene.activate().unwrap().contains("warning"));
}

#[test]
fn actions_choose_their_pods_and_containers() {
    let scene = Scene::new("choose");
    let mut template = pod("db");
    let side = json!({"name": "side", "image": "lab.local/busybox:1", "securityContext": {"readOnlyRootFilesystem": true}});
    template["spec"]["containers"] = json!([template["spec"]["containers"][0], side]);
    scene.src.create("Deployment", "db", workload(2, template));
    let single = merged(command("echo single >> /log"), json!({"runInSinglePod": true}));
    let rules = json!([
        {"actions": [command("echo all >> /log"), single]},
        {"container": "side", "podSelector": {"app": "db"}, "actions": [background("${WAIT_CMD} && echo side > /dev/shm/log")]},
        {"podSelector": {"app": "db,x in (y)"}, "actions": [command("exit 1")]},
    ]);
    scene.create_outside(&SRC.within(ADMIN), "Rule", &scene.name, json!({"rules": rules}));
    let pods = scene.src.running("db", 2);

    scene.migrate(json!({"preExecRule": scene.name, "includeVolumes": false})).succeeded();
    assert_eq!(scene.src.exec(&pods[0], "main", "cat /log"), "all\nsingle\n");
    assert_eq!(scene.src.exec(&pods[1], "main", "cat /log"), "all\n");
    assert_eq!(scene.src.exec(&pods[1], "side", "cat /dev/shm/log"), "side\n");
}

#[test]
fn a_failing_rule_fails_the_run_and_leaves_nothing_held() {
    let db = Database::new("failing", &[background(HOLD), command("echo hunter2; exit 7")]);
    let ended =
        db.start(json!({"excludeResourceTypes": [CLAIM]})).end().failed(&["/pre", "status 7", "gave up"]);
    assert!(!ended.0.to_string().contains("hunter2"));
    assert_eq!(db.log(), "hold release post");

    rule(&db.scene.src, "broken", &[command("exit 3")]);
    db.scene
        .migrate(json!({"postExecRule": "broken", "excludeResourceTypes": [CLAIM]}))
        .failed(&["/broken", "status 3"]);
    db.scene.migrate(json!({"postExecRule": "pre"})).failed(&["post rule cannot have a background action"]);
}

#[test]
fn a_cancel_releases_and_runs_the_post_rule_after_the_command_in_progress() {
    let db = Database::stalled("cancel");
    let run = db.start_and_stall();
    db.scene.src.delete("Rule", "post");
    run.place.discard("Migration", &run.name);
    until("the release", || db.log() == "hold stall release");
    db.go();
    run.cancel();
    assert_eq!(db.log(), "hold stall release post");
}

#[test]
fn sigterm_releases_the_application_before_the_daemon_exits() {
    let db = Database::stalled("sigterm");
    let mut daemon = Daemon::start(&db.scene, &[]);
    let run = db.start_and_stall();
    std::thread::scope(|threads| {
        let log = &db.log;
        threads.spawn(move || {
            until("the release", || fs::read_to_string(log).unwrap().contains("release"));
            fs::write(log.with_file_name("go"), "").unwrap();
        });
        assert!(daemon.terminate().success());
    });
    assert_eq!(db.log(), "hold stall release post");
    let _daemon = Daemon::start(&db.scene, &[]);
    run.end().succeeded();
}

#[test]
fn a_daemon_killed_mid_rule_releases_on_its_return_and_runs_the_rule_again() {
    let db = Database::stalled("killed");
    let daemon = Daemon::start(&db.scene, &[]);
    let run = db.start_and_stall();
    let _daemon = daemon.kill_and_replace(&db.scene, &[]);
    until("the release", || db.log().contains("release"));
    db.go();
    run.end().succeeded();
    assert_eq!(db.log(), "hold stall release post hold stall release post");
}

#[test]
fn a_hold_ends_by_itself_if_the_daemon_never_returns() {
    let db = Database::stalled("forgotten");
    let daemon = Daemon::start(&db.scene, &[("DROVER_RULES__MAX_HOLD", "8s")]);
    let run = db.start_and_stall();
    drop(daemon);
    until("the hold to end", || db.log() == "hold stall release");
    run.place.patch("Migration", &run.name, json!({"metadata": {"finalizers": null}}));
}

#[test]
fn a_pass_that_outlasts_its_hold_fails() {
    let db = Database::new(
        "outlasted",
        &[background(HOLD), command("until grep -q release /data/log; do sleep 0.1; done")],
    );
    let _daemon = Daemon::start(&db.scene, &[("DROVER_RULES__MAX_HOLD", "1s")]);
    let ended = db.start(json!({})).end().failed(&["the hold ended by itself", "rules.max_hold"]);
    assert_eq!(ended.volume()["status"], "Failed");
    assert_mentions(&db.scene.activate().unwrap_err(), &["is not complete"]);
    assert_eq!(db.log(), "hold release post");
    db.scene.assert_no_movers();
}

#[test]
fn a_claim_is_held_only_if_the_rule_ran_in_its_own_pods() {
    let db = Database::new("partial", &[background(HOLD)]);
    db.scene.claim_with("other", &[]);
    db.scene.src.create("Pod", "other", pod_on("other", "other"));
    db.scene.src.running("other", 1);
    let ended = db.start(json!({})).end().succeeded();
    assert_eq!(
        items(&ended.0["volumes"]).iter().map(|entry| &entry["consistency"]).collect::<Vec<_>>(),
        ["Held", "Quiet"]
    );
}

#[test]
fn a_held_application_does_not_wait_for_another_runs_copy() {
    let db = Database::stalled("priority");
    let _daemon = Daemon::start(&db.scene, &[("DROVER_LIMITS__VOLUMES", "1")]);
    let other = db.scene.sibling("endless");
    other.daemon_label.replace(db.scene.daemon_label.borrow().clone());
    other.claim_with("data", &[("big", &noise(8 << 20))]);
    let run = db.start(json!({}));
    until("the hold", || db.log() == "hold stall");
    let endless = other.start(json!({"bandwidthLimit": "1Ki"}));
    endless.wait(|status| status["stage"] == "Volumes");
    db.go();
    assert_eq!(run.end().succeeded().volume()["consistency"], "Held");
    endless.cancel();
}

#[test]
fn exclusive_the_post_rule_outlasts_a_node_that_cannot_be_reached() {
    let db = Database::on(
        Scene::alone("kubelet"),
        &[command("echo freeze >> /data/log; until [ -e /data/go ]; do sleep 0.1; done")],
    );
    let daemon = Daemon::start(&db.scene, &[("DROVER_RETRY__GIVE_UP_AFTER", "1s")]);
    let run = db.start(json!({"excludeResourceTypes": [CLAIM]}));
    until("the freeze", || db.log() == "freeze");
    let cut = SRC.reject("INPUT --protocol tcp --dport 10250 --syn");
    db.go();
    until("the run to give up", || {
        daemon.log().matches("cannot run a command").count() >= 4 || run.status()["stage"] == "Final"
    });
    drop(cut);
    run.end();
    assert!(db.log().ends_with("post"), "{}", db.log());
    assert!(!daemon.log().contains("echo"), "a command was logged");
}
