//! Starting a side by hand.

use super::*;

#[test]
fn a_copy_starts_only_in_place_of_a_source_that_is_seen_to_have_stopped() {
    let scene = database("looked", ":");
    let (name, third) = (&scene.name, format!("{}-c", scene.name));
    let activate = |flags: &str| drover(&format!("activate {flags}"));
    let refusal = |flags: &str| activate(flags).unwrap_err();
    scene.discard_later(&DST.cluster(), "Namespace", &third);
    let daemon = json!({"app.kubernetes.io/name": "drover", "app.kubernetes.io/component": "daemon"});
    let daemon = workload(1, merged(idle_pod("drover"), json!({"metadata": {"labels": daemon}})));
    scene.src.create("Deployment", "drover", labelled(daemon, "drover.io/component", "daemon"));
    scene.migrate(json!({})).succeeded();
    scene.migrate(json!({"namespaceMapping": {name: &third}})).succeeded();

    let seen = format!("-n {name} --context dst --source-context src");
    assert_mentions(&scene.activate_unseen().unwrap_err(), &["--source-context", "--skip-source"]);
    assert_mentions(&refusal(&format!("{seen} --force")), &["/db still runs", "--skip-source"]);
    assert_mentions(&refusal(&seen.replace("src", "dst")), &["is not the cluster"]);
    let onward =
        format!("plan {name} --local --context dst --to src --map-namespace {name}={third} --cutover");
    assert_mentions(&drover(&onward).unwrap_err(), &["it is a parked copy"]);

    drover(&format!("deactivate -n {name} --all")).unwrap();
    assert_eq!(replicas(&scene.src, "drover"), 1);
    scene.src.create("ConfigMap", MARK, json!({"data": {"active": "Elsewhere"}}));
    assert_mentions(&refusal(&seen), &[MARK, "cannot be read"]);
    assert_mentions(&refusal(&format!("-n {name} --force --skip-source")), &[MARK, "cannot be read"]);
    scene.migrate(json!({})).failed(&[MARK, "cannot be read"]);
    scene.src.delete("ConfigMap", MARK);

    activate(&seen).unwrap();
    await_log(&scene.dst, "data", "start start");
    assert_mentions(&refusal(&format!("-n {name}")), &["may be stale", "--force"]);
    assert_mentions(&refusal(&format!("-n {name} --force")), &["/db still runs"]);
    assert_mentions(&refusal(&seen.replace(name, &third)), &["its source has stopped because"]);
    scene.migrate(json!({})).failed(&["may be stale at the source"]);
    assert_eq!([&scene.src, &scene.dst, &DST.within(&third)].map(|place| replicas(place, "db")), [0, 1, 0]);
}

#[test]
fn the_way_back_from_a_local_cutover_is_through_the_context_that_it_used() {
    let scene = Scene::new("retraced");
    let slow = merged(pod("web"), json!({"spec": {"terminationGracePeriodSeconds": 2}}));
    scene.src.create("Deployment", "web", workload(1, slow));
    drover(&format!("migrate {} --local --to dst --cutover", scene.name)).unwrap();
    let go_back = || drover(&format!("activate -n {} --force", scene.name));
    assert_eq!(scene.src.get("ConfigMap", MARK)["data"]["otherContext"], "dst");
    assert_mentions(&go_back().unwrap_err(), &["/web still runs"]);
    scene.deactivate().unwrap();
    drover(&format!("activate -n {} --context dst --source-context src", scene.name)).unwrap();
    scene.deactivate().unwrap();
    go_back().unwrap();
    assert_eq!([replicas(&scene.src, "web"), replicas(&scene.dst, "web")], [1, 0]);
}

#[test]
fn a_part_that_has_left_by_itself_is_started_nowhere_else() {
    let scene = Scene::new("parts");
    let (name, third) = (&scene.name, DST.within(&format!("{}-c", scene.name)));
    scene.discard_later(&DST.cluster(), "Namespace", &third.namespace);
    for app in ["a", "b"] {
        scene.src.create(CLAIM, app, labelled(claim(), "app", app));
        let pod = merged(pod_on(app, app), json!({"spec": {"terminationGracePeriodSeconds": 1}}));
        scene.src.create("Deployment", app, labelled(workload(1, pod), "app", app));
        scene.src.running(app, 1);
    }
    let to_a_third = json!({"namespaceMapping": {name: third.namespace}});
    scene.migrate(json!({"cutover": true})).succeeded();
    drover(&format!("migrate {name} --local --context dst --to src --cutover -l app=a")).unwrap();

    drover(&format!("deactivate -n {name}")).unwrap();
    let started = drover(&format!("activate -n {name} --source-context dst")).unwrap();
    assert_mentions(&started, &[&format!("Started Deployment {name}/a"), "/b stays parked", "--force"]);
    assert_mentions(
        &drover(&format!("activate -n {name} --force --source-context dst")).unwrap_err(),
        &["/b still runs"],
    );
    scene
        .migrate(merged(to_a_third.clone(), json!({"cutover": true})))
        .failed(&["/b", "was handed over earlier"]);
    scene.migrate(merged(to_a_third.clone(), json!({"selectors": {"app": "b"}}))).succeeded();
    let refusal = drover(&format!("activate -n {} --context dst --source-context src", third.namespace));
    assert_mentions(&refusal.unwrap_err(), &["/b was handed over to another side"]);

    scene.migrate(merged(to_a_third, json!({"cutover": true, "selectors": {"app": "a"}}))).succeeded();
    drover(&format!("deactivate -n {} --context dst", third.namespace)).unwrap();
    assert_mentions(
        &drover(&format!("activate -n {name} --force --source-context dst")).unwrap(),
        &["/b stays parked"],
    );
    let counts = [&scene.src, &scene.dst, &third].map(|place| ["a", "b"].map(|app| replicas(place, app)));
    assert_eq!(counts, [[1, 0], [0, 1], [0, 0]]);
}

#[test]
fn a_side_that_was_started_by_hand_keeps_its_slots_counts_rotations_and_deletions_on_the_way_back() {
    let scene = Scene::new("handmade");
    let (name, slot) = (&scene.name, jiff::Timestamp::now().strftime("%FT%TZ").to_string());
    for app in ["halted", "grown", "dropped"] {
        scene.src.create("Deployment", app, workload(1, pod(app)));
    }
    scene.src.create("ConfigMap", "rotated", data("old"));
    scene.src.create("CronJob", "billing", cron_job(pod("billing")));
    scene.migrate(json!({})).succeeded();
    patch_status(&scene.src, "CronJob", "billing", json!({"lastScheduleTime": slot}));
    drover(&format!("deactivate -n {name} --all")).unwrap();
    drover(&format!("activate -n {name} --context dst --source-context src")).unwrap();
    assert_eq!(scene.dst.get("CronJob", "billing")["status"]["lastScheduleTime"], slot);

    scene.dst.patch("Deployment", "halted", json!({"spec": {"replicas": 0}}));
    scene.dst.patch("Deployment", "grown", json!({"spec": {"replicas": 2}}));
    scene.src.patch("Deployment", "grown", labelled(json!({}), "edited", "here"));
    scene.dst.delete("Deployment", "dropped");
    scene.dst.delete("ConfigMap", "rotated");
    scene.dst.create("ConfigMap", "rotated", data("new"));
    drover(&format!("migrate {name} --local --context dst --to src --cutover")).unwrap();
    assert_eq!(["halted", "grown"].map(|app| replicas(&scene.src, app)), [0, 2]);
    assert!(value(&scene.src, "rotated") == "new" && !scene.src.has("Deployment", "dropped"));
}
