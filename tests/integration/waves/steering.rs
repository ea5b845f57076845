//! Failures, windows, edits and deletions.

use jiff::{SignedDuration, Timestamp};

use super::*;

#[test]
fn a_failure_pauses_a_local_plan_and_the_same_command_carries_on() {
    let first = light(Scene::new("first"));
    let [broken, lost, last] = ["broken", "lost", "last"].map(|stem| light(first.sibling(stem)));
    let mut plan = Waves::new(&first, &[&[&first], &[&broken], &[&lost], &[&last]], json!({"maxWarm": 1}));
    plan.spec["template"]["spec"]["clusterPair"] = Value::Null;
    plan.spec["waves"][1]["waitForApproval"] = true.into();
    plan.spec["waves"][2]["groups"][0]["namespaces"] = json!([lost.name, "no-such-namespace"]);
    let arguments = plan.arguments("migrate --local --to dst");

    let mut interrupted = Daemon::command(&arguments);
    plan.reaches("Done Warm Pending Pending");
    interrupted.signal(Signal::INT);
    assert!(!interrupted.exit().success());
    assert_eq!(states(&plan.status()), "Done Pending Pending Pending");
    assert_mentions(&drover(&format!("get plans -n {ADMIN}")).unwrap(), &[&first.name, "interrupted"]);

    plan.spec["waves"][1]["groups"][0]["spec"] =
        json!({"bridge": true, "bridgeOptions": {"include": ["missing/db"]}});
    plan.steer("--approve wave-1").unwrap();
    let arguments = plan.arguments("migrate --local --to dst");
    assert_mentions(&drover(&arguments).unwrap_err(), &["Paused: group broken failed", "missing", "--retry"]);
    assert_eq!([&first, &broken, &lost, &last].map(has_moved), [true, false, false, false]);

    first.dst.patch("ConfigMap", "settings", data("newer"));
    plan.spec["waves"][1]["groups"][0]["spec"] = Value::Null;
    let arguments = plan.arguments("migrate --local --to dst");
    assert_mentions(&drover(&arguments).unwrap_err(), &["group lost failed", "no-such-namespace"]);
    plan.steer("--skip lost").unwrap();
    assert_mentions(&drover(&arguments).unwrap(), &["PartialSuccess", "skipped: lost"]);
    assert_eq!([&first, &broken, &lost, &last].map(has_moved), [true, true, false, true]);
    assert_eq!(first.dst.get("ConfigMap", "settings")["data"]["key"], "newer");
    assert_mentions(&drover(&arguments).unwrap(), &["ended earlier"]);
}

#[test]
fn a_stop_waits_for_a_window_that_it_fits_and_a_deleted_plan_undoes_only_what_had_not_moved() {
    let early = light(Scene::new("early"));
    let late = light(early.sibling("late"));
    let window = |minutes: [i64; 2]| {
        let [start, end] =
            minutes.map(|it| (Timestamp::now() + SignedDuration::from_mins(it)).strftime("%T").to_string());
        json!({"windows": [{"start": start, "end": end, "timeZone": "UTC"}]})
    };
    let (admin, mut plan) = (SRC.within(ADMIN), Waves::new(&early, &[&[&early], &[&late]], window([-60, 1])));
    plan.spec["waves"][1]["waitForApproval"] = true.into();
    admin.create(PLAN, &early.name, plan.body());
    assert_mentions(text(&plan.reaches("Warm Warm")["reason"]), &["waiting for the window that opens at"]);

    let edit = |spec: Value| admin.patch(PLAN, &early.name, json!({"spec": spec}));
    plan.steer("--pause").unwrap();
    edit(window([-60, 60]));
    until("the pause", || plan.status()["status"] == "Paused");
    plan.spec["waves"][1]["groups"][0]["spec"] = json!({"verify": true});
    edit(json!({"waves": plan.spec["waves"]}));
    plan.reaches("Warm Pending");
    assert!(!has_moved(&early));
    plan.steer("--resume").unwrap();
    let status = plan.reaches("Done Warm");
    let [done, waiting] =
        [0, 1].map(|wave| text(&status["waves"][wave]["groups"][0]["migration"]).to_owned());
    assert_eq!(admin.get("Migration", &waiting)["spec"]["verify"], true);

    admin.delete(PLAN, &early.name);
    assert_mentions(text(&admin.get("Migration", &waiting)["status"]["reason"]), &["its plan was deleted"]);
    assert_eq!([&early, &late].map(has_moved), [true, false]);

    // A plan of the same name knows what has moved, and goes on knowing it without the record.
    plan.spec["windows"] = json!([]);
    admin.create(PLAN, &early.name, plan.body());
    let waiting = plan.reaches("Done Warm")["waves"][1]["groups"][0]["migration"].clone();
    [&done, text(&waiting)].into_iter().for_each(|name| admin.delete("Migration", name));
    assert_mentions(text(&plan.reaches("Done Failed")["reason"]), &["its Migration was deleted"]);
    plan.steer("--retry --approve wave-1").unwrap();
    assert_eq!(plan.reaches("Done Done")["status"], "Successful");
}

#[test]
fn a_go_that_runs_out_just_before_the_stop_leaves_the_source_running() {
    let scene = Scene::new("too-late");
    scene.src.create("Deployment", "web", workload(1, pod("web")));
    let pod = scene.src.running("web", 1).remove(0);
    let action =
        json!({"type": "command", "value": "touch /tmp/asked; until [ -e /tmp/go ]; do sleep 0.1; done"});
    scene.src.create(
        "Rule",
        "slow",
        json!({"rules": [{"podSelector": {"app": "web"}, "actions": [action]}]}),
    );
    let run = scene.start(json!({"cutover": true, "preExecRule": "slow"}));
    until("the rule", || scene.src.exec(&pod, "main", "ls /tmp").contains("asked"));
    let past = json!({"spec": {"cutoverOptions": {"stopBy": "2020-01-01T00:00:00Z"}}});
    run.place.patch("Migration", &run.name, past);
    scene.src.exec(&pod, "main", "touch /tmp/go");
    let status = run.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    assert_eq!((&status["cutover"]["stops"], scene.src.running("web", 1)), (&json!(0), vec![pod]));
    drover(&format!("proceed {} -n {ADMIN}", run.name)).unwrap();
    assert!(has_moved(&scene));
}

#[test]
fn a_second_copy_that_never_becomes_ready_holds_up_the_waves_after_it() {
    let operator = Scene::new("operator");
    let user = light(operator.sibling("user"));
    operator.src.create("Deployment", "operator", workload(1, idle_pod("operator")));
    let _daemon = Daemon::start(
        &operator,
        &[("DROVER_CUTOVER__READY_TIMEOUT", "2s"), ("FAULT_PANICS", &format!("plan:{}:1", operator.name))],
    );
    let mut plan = Waves::new(&operator, &[&[&operator], &[&user]], json!({}));
    plan.spec["waves"][0]["groups"][0]["spec"] = json!({"cutover": false, "startApplications": true});
    assert_mentions(
        &drover(&plan.arguments("migrate")).unwrap_err(),
        &["group operator failed", "was not ready"],
    );
    assert!(!has_moved(&user));
}

#[test]
fn a_group_past_its_point_of_no_return_is_run_again_only_once_it_is_back_and_orders_outlive_the_command() {
    let (stuck, timeout) = (Scene::new("stuck"), ("DROVER_CUTOVER__READY_TIMEOUT", "2s"));
    let spared = light(stuck.sibling("spared"));
    stuck.src.create("Deployment", "web", workload(1, idle_pod("web")));
    let _daemon = Daemon::start(&stuck, &[timeout]);
    let mut plan = Waves::new(
        &stuck,
        &[&[&stuck], &[&spared]],
        json!({"template": {"spec": {"waiveChecks": ["Scheduler"]}}}),
    );
    plan.annotations = json!({"drover.io/skipped": "spared"});
    let arguments = plan.arguments("migrate");
    for _ in 0..2 {
        assert_mentions(&drover(&arguments).unwrap_err(), &["the source stays stopped", "--skip stuck"]);
    }
    assert_mentions(&plan.steer("--retry stuck").unwrap_err(), &["the destination is the active side"]);
    assert_eq!((states(&plan.status()), plan.runs().len()), ("Stranded Skipped".into(), 1));

    stuck.deactivate().unwrap();
    drover(&format!("activate -n {} --force", stuck.name)).unwrap();
    [&stuck.src, &stuck.dst].into_iter().for_each(|place| place.delete("Deployment", "web"));
    plan.steer("--pause --retry stuck").unwrap();
    drover(&format!("{arguments} --no-wait")).unwrap();
    assert_eq!(plan.reaches("Pending Skipped")["status"], "Paused");
    plan.steer("--resume").unwrap();
    plan.reaches("Done Skipped");
    assert_eq!([&stuck, &spared].map(has_moved), [true, false]);

    drover(&format!("migrate -n {} --local --context dst --to src --cutover", stuck.name)).unwrap();
    assert_mentions(
        &drover(&arguments).unwrap(),
        &[&format!("come back to the source since: {}", stuck.name)],
    );
}
