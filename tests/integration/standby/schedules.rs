//! When runs start, and what is kept of them.

use std::process::Command;

use super::*;

#[test]
fn exclusive_a_schedule_needs_nothing_on_the_destination_and_keeps_a_short_history() {
    let scene = Scene::alone("schedule");
    DST.cluster().delete(CRD, "migrationschedules.stork.libopenstorage.org");
    scene.src.create("ConfigMap", "settings", data("first"));
    let daemon = Daemon::start(&scene, &[]);
    let schedule = Schedule::new(&scene, ADMIN, json!({})).established();
    let first = schedule.runs().remove(0);
    assert!(text(&first["metadata"]["name"]).starts_with(&format!("{}-interval-2", scene.name)));
    let copy = schedule.there.get(SCHEDULE, &scene.name);
    assert!(
        copy["spec"]["suspend"] == true
            && annotation(&copy, "stork.libopenstorage.org/static-copy") == "true"
    );

    scene.src.patch("ConfigMap", "settings", data("second"));
    let run = schedule.run_now();
    let whole = run.end().succeeded().0["startTimestamp"].clone();
    assert_eq!(scene.dst.get("ConfigMap", "settings")["data"]["key"], "second");
    schedule.wait(|schedule| {
        schedule["status"]["lastWholeState"] == whole
            && items(&schedule["status"]["items"]["Interval"]).len() == 1
    });
    until("the first run to go", || schedule.runs().len() == 1);

    let policy = json!({"policy": {"interval": {"intervalMinutes": 600, "retain": 2}}});
    scene.create_outside(&schedule.here, "NamespacedSchedulePolicy", &scene.name, policy);
    scene.create_outside(
        &SRC.cluster(),
        "SchedulePolicy",
        &scene.name,
        json!({"policy": {"daily": {"time": "noonish"}}}),
    );
    schedule.patch(json!({"spec": {"schedulePolicyName": scene.name}}));
    [(&scene.src, "ours"), (&scene.dst, "theirs")]
        .into_iter()
        .for_each(|(place, value)| drop(place.create("ConfigMap", "clash", data(value))));
    (0..3).for_each(|_| drop(schedule.run_now().end().failed_only(&["ConfigMap/clash"])));
    let status = schedule.says("ended PartialSuccess")["status"].clone();
    assert_eq!(status["lastWholeState"], whole);
    until("the last success and the last run alone", || schedule.runs().len() == 2);

    assert_mentions(
        &drover(&format!("get schedules {} -n {ADMIN}", scene.name)).unwrap(),
        &["LAG", "Scheduled", "PartialSuccess"],
    );
    let log = daemon.log();
    let address = log.split("address=").nth(1).unwrap().split_whitespace().next().unwrap();
    let metrics = output(Command::new("curl").args(["--silent", &format!("{address}/metrics")])).unwrap();
    let series = format!("drover_standby_lag_seconds{{namespace=\"{ADMIN}\",name=\"{}\"}} ", scene.name);
    assert!(
        metrics.lines().find_map(|line| line.strip_prefix(&series)?.parse::<f64>().ok()).unwrap() < 3600.0
    );

    schedule.here.delete("NamespacedSchedulePolicy", &scene.name);
    schedule.says("policy.daily.time: \"noonish\" is not a time");
    schedule.here.delete(SCHEDULE, &scene.name);
    until("its runs to go with it", || schedule.runs().is_empty());
}

#[test]
fn a_slot_of_the_calendar_is_taken_once_and_runs_never_overlap() {
    let scene = Scene::new("calendar");
    let now = jiff::Timestamp::now().in_tz("Asia/Tokyo").unwrap();
    let (time, day) = (now.strftime("%-I:%M %P").to_string(), now.strftime("%a").to_string().to_lowercase());
    let policy =
        json!({"daily": {"time": time}, "weekly": {"day": day, "time": time}, "timeZone": "Asia/Tokyo"});
    scene.src.create("NamespacedSchedulePolicy", "default-migration-policy", json!({"policy": policy}));
    drover(&format!("pair dst --to dst -n {}", scene.name)).unwrap();
    let schedule = Schedule::new(&scene, &scene.name, json!({}));
    let ran = schedule.wait(|schedule| schedule["status"]["items"]["Weekly"][0]["status"] == "Successful")["status"]["items"].clone();
    assert!(
        text(&ran["Daily"][0]["finishTimestamp"]) <= text(&ran["Weekly"][0]["creationTimestamp"])
            && ran["Daily"][0]["status"] == "Successful"
    );
    assert_eq!(schedule.runs().len(), 2);
}

#[test]
fn a_rewrite_by_storkctl_loses_no_mapping_and_an_activation_suspends_it() {
    let scene = Scene::new("storkctl");
    let daemon = Daemon::start(&scene, &[]);
    let schedule =
        Schedule::new(&scene, ADMIN, json!({"storageClassMapping": {"standard": "late"}})).established();
    // It reads into Stork's types, and writes those back.
    let rewrite = |place: &Place, suspend: bool, is_activated: bool| {
        until("the rewrite", || {
            let live = place.get(SCHEDULE, &scene.name);
            let template = json!({"clusterPair": "dst", "adminClusterPair": "", "namespaces": [scene.name], "selectors": null, "includeVolumes": null, "preExecRule": ""});
            let known = json!({
                "apiVersion": live["apiVersion"], "kind": SCHEDULE, "metadata": live["metadata"],
                "spec": {"template": {"spec": template}, "schedulePolicyName": "", "suspend": suspend, "autoSuspend": true},
                "status": {"items": live["status"]["items"], "applicationActivated": is_activated},
            });
            place.submit("replace", &known).is_ok()
        });
    };
    drop(daemon);
    rewrite(&schedule.here, true, false);
    rewrite(&schedule.here, false, false);
    assert!(schedule.get()["spec"]["template"]["spec"]["storageClassMapping"].is_null());
    let _daemon = Daemon::start(&scene, &[("DROVER_LEADER_ELECTION__ENABLED", "false")]);
    schedule
        .wait(|schedule| schedule["spec"]["template"]["spec"]["storageClassMapping"]["standard"] == "late");
    scene.claim_with("data", &[("file", b"data")]);
    schedule.run_now().end().succeeded();
    assert_eq!(scene.dst.get(CLAIM, "data")["spec"]["storageClassName"], "late");

    fs::write(scene.src.volume("data").join("large"), noise(8 << 20)).unwrap();
    schedule.patch(json!({"spec": {"template": {"spec": {"bandwidthLimit": "100Ki"}}}}));
    let run = schedule.run_now();
    run.wait_for_bytes(0);
    rewrite(&schedule.there, true, true);
    run.end().failed(&["the standby has been activated"]);
    schedule.wait(|schedule| schedule["spec"]["suspend"] == true);
    until("an event", || schedule.here.events(&scene.name).contains("has been activated"));
}

#[test]
fn a_standby_that_storkctl_has_rewritten_fails_over_without_its_source_and_shows_its_action() {
    let scene = Scene::new("erased");
    let daemon = Daemon::start(&scene, &[]);
    scene.src.create("Deployment", "web", workload(0, pod("web")));
    let schedule = Schedule::new(&scene, ADMIN, json!({})).established();
    schedule.there.wait(SCHEDULE, &scene.name, |copy| copy["status"]["lastWholeState"].is_string());
    drop(daemon);
    schedule.there.patch(
        SCHEDULE,
        &scene.name,
        json!({"status": {"lastWholeState": null, "consistency": null}}),
    );

    let _daemon = Daemon::on_destination(&scene, &[]);
    let act = |name: &str, schedule: &str| {
        let request = json!({"failoverParameter": {"migrationScheduleReference": schedule, "skipSourceOperations": true}});
        let body = json!({"metadata": {"labels": *scene.daemon_label.borrow()}, "spec": {"actionType": "failover", "actionParameter": request}});
        let (place, name) = (DST.within(ADMIN), format!("{}-{name}", scene.name));
        scene.create_outside(&place, "Action", &name, body);
        place.wait("Action", &name, |action| action["status"]["stage"] == "Final")["status"].clone()
    };
    let refused = act("refused", "absent");
    assert_eq!([&refused["status"], &refused["summary"]], [&json!("Failed"), &Value::Null]);
    let forced = act("forced", &scene.name);
    assert_eq!(forced["status"], "Successful", "{forced:#}");
}

#[test]
fn what_keeps_a_schedule_from_running_is_in_its_status() {
    let scene = Scene::new("stuck");
    let schedule = Schedule::new(&scene, ADMIN, json!({"storageClasMapping": {"a": "b"}}));
    schedule.says("did you mean \"storageClassMapping\"");
    schedule.patch(json!({"spec": {"schedulePolicyName": "absent", "template": {"spec": {"storageClasMapping": null, "storageClassMapping": {}}}}}));
    schedule.says("SchedulePolicy \"absent\"");

    let tenant = scene.sibling("greedy");
    drover(&format!("pair dst --to dst -n {}", tenant.name)).unwrap();
    Schedule::new(&tenant, &tenant.name, json!({"namespaces": [scene.name]})).says("may migrate only");
    assert!(schedule.runs().is_empty() && tenant.src.list("Migration").is_empty());
}
