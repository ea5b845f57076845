//! What a failover still owes the source when a schedule, an Action or a daemon has gone.

use super::*;

fn web(scene: &Scene) {
    scene.src.create("Deployment", "web", workload(1, pod("web")));
}

#[test]
fn the_standby_parks_a_source_that_has_no_daemon_and_the_failback_keeps_edits_and_carries_deletions() {
    let scene = Scene::new("fenced");
    web(&scene);
    ["edited", "both", "revoked"]
        .into_iter()
        .for_each(|name| drop(scene.src.create("ConfigMap", name, data("old"))));
    ["halted", "rolled"]
        .into_iter()
        .for_each(|name| drop(scene.src.create("Deployment", name, workload(1, pod(name)))));
    let [source, _standby] = both_ways(&scene);
    let schedule = Schedule::new(&scene, &scene.name, json!({})).established();
    drop(source);
    ["edited", "both"]
        .into_iter()
        .for_each(|name| drop(scene.src.patch("ConfigMap", name, data("at the source"))));
    scene.src.patch("Deployment", "web", json!({"spec": {"minReadySeconds": 1}}));
    scene.src.patch("Deployment", "halted", json!({"spec": {"minReadySeconds": 1, "replicas": 0}}));
    scene.src.create("ConfigMap", "newer", data("at the source"));
    scene.src.create("Deployment", "later", workload(1, pod("later")));
    schedule.act("failover", "--skip-source").unwrap();
    scene.src.wait("Deployment", "web", |web| web["spec"]["replicas"] == 0);

    let _source = Daemon::start(&scene, &[("DROVER_LEADER_ELECTION__ENABLED", "false")]);
    scene.dst.patch("ConfigMap", "both", data("on the standby"));
    scene.dst.delete("ConfigMap", "revoked");
    // Its old ReplicaSet keeps the annotations of a parked copy.
    let rollout = json!({"spec": {"template": {"metadata": {"annotations": {"restarted": "1"}}}}});
    scene.dst.patch("Deployment", "rolled", rollout);
    assert_mentions(&schedule.act("failback", "").unwrap_err(), &["/both", "make them agree"]);
    let account = schedule.act("failback", "--overwrite-started ConfigMap/both").unwrap();
    assert_mentions(&account, &["kept as they were", "/edited", "/web"]);
    let values =
        ["edited", "newer", "both"].map(|name| scene.src.get("ConfigMap", name)["data"]["key"].take());
    assert_eq!(values, ["at the source", "at the source", "on the standby"]);
    assert!(!scene.src.has("ConfigMap", "revoked"));
    assert_eq!(scene.src.get("Deployment", "web")["spec"]["minReadySeconds"], 1);
    assert_eq!(
        [replicas(&scene.src, "web"), replicas(&scene.src, "halted"), replicas(&scene.dst, "web")],
        [1, 1, 0]
    );
    assert_eq!(replicas(&scene.src, "later"), 0);
    drover(&format!("activate -n {}", scene.name)).unwrap();
    assert_eq!(replicas(&scene.src, "later"), 1);
}

#[test]
fn a_source_parks_itself_though_its_schedule_has_gone_and_no_pair_leads_to_it() {
    let scene = Scene::new("orphaned");
    web(&scene);
    scene.src.create("Deployment", "old", workload(1, idle_pod("old")));
    let _daemons = both_ways(&scene);
    let schedule = Schedule::new(&scene, &scene.name, json!({})).established();
    scene.src.delete("Deployment", "old");
    schedule.run_now().end().succeeded().says("Deployment/old", &["gone from the source"]);
    schedule.here.delete(SCHEDULE, &scene.name);
    scene.dst.delete("ClusterPair", "dst");
    assert_mentions(&schedule.act("failover", "--skip-source").unwrap(), &["/old stays parked"]);
    assert_eq!([replicas(&scene.dst, "web"), replicas(&scene.dst, "old")], [1, 0]);
    scene.deactivate().unwrap();
    scene.activate().unwrap();
    scene.src.wait("Deployment", "web", |web| web["spec"]["replicas"] == 0);
    assert_eq!(scene.src.get("ConfigMap", MARK)["data"]["active"], "elsewhere");
}

#[test]
fn an_action_that_is_deleted_while_its_daemon_is_down_is_undone_by_the_source() {
    let scene = database("unseen", "until rm /data/go; do sleep 0.1; done");
    let [_source, standby] = both_ways(&scene);
    let schedule = Schedule::new(&scene, &scene.name, json!({})).established();
    schedule.act("failover", "--no-wait").unwrap();
    scene.src.wait("Deployment", "db", |db| db["spec"]["replicas"] == 0);
    drop(standby);
    scene.dst.delete("Action", &scene.dst.names("Action")[0]);
    scene.src.wait("Deployment", "db", |db| db["spec"]["replicas"] == 1);
    fs::write(scene.src.volume("data").join("go"), "").unwrap();
    schedule.wait(|schedule| schedule["spec"]["suspend"] == false);
    assert_eq!(replicas(&scene.dst, "db"), 0);
}

#[test]
fn a_forced_failover_starts_only_what_it_fences_and_what_was_deleted_does_not_come_back() {
    let scene = Scene::new("selected");
    let ours = |body: Value| labelled(body, "team", "a");
    ["web", "renounced", "old"]
        .into_iter()
        .for_each(|app| drop(scene.src.create("Deployment", app, ours(workload(1, pod(app))))));
    scene.src.create("Deployment", "theirs", workload(1, pod("theirs")));
    scene.src.create("Pod", "bare", ours(pod("bare")));
    scene.src.create("Secret", "leaked", ours(json!({})));
    scene.src.create(
        "RoleBinding",
        "guest",
        ours(binding("ClusterRole", "view", json!([account("default", "guest")]))),
    );
    scene.migrate(json!({})).succeeded();
    let _daemons = both_ways(&scene);
    let schedule = Schedule::new(&scene, &scene.name, json!({"selectors": {"team": "a"}})).established();
    let lost = [("Deployment", "old"), ("Pod", "bare"), ("Secret", "leaked"), ("RoleBinding", "guest")];
    lost.into_iter().for_each(|(kind, name)| scene.src.delete(kind, name));
    scene.src.patch("Deployment", "renounced", json!({"metadata": {"labels": null}}));
    assert_eq!(schedule.run_now().end().succeeded().with_status("Purged"), ["RoleBinding/guest"]);

    assert_mentions(
        &schedule.act("failover", "--skip-source").unwrap(),
        &["/theirs stays parked", "bare stays parked"],
    );
    ["web", "renounced"]
        .into_iter()
        .for_each(|app| drop(scene.src.wait("Deployment", app, |it| it["spec"]["replicas"] == 0)));
    assert_mentions(&scene.activate_unseen().unwrap_err(), &["/theirs still runs"]);
    assert_eq!([replicas(&scene.src, "theirs"), replicas(&scene.dst, "theirs")], [1, 0]);
    assert!(!scene.dst.has("Pod", "bare"));

    schedule.act("failback", "--overwrite-started Deployment/renounced").unwrap();
    assert_eq!(lost.map(|(kind, name)| scene.src.has(kind, name)), [false; 4]);
}
