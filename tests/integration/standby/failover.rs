//! Failing over, and back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

/// Makes a pair lead nowhere, and gives what mends it.
fn break_pair(place: &Place) -> impl FnOnce() {
    let original = place.get("ClusterPair", "dst")["spec"].clone();
    place.patch("ClusterPair", "dst", json!({"spec": {"kubeconfigSecretRef": {"name": "absent"}}}));
    move || drop(place.patch("ClusterPair", "dst", json!({"spec": original})))
}

#[test]
fn a_planned_failover_and_failback_lose_nothing_and_the_schedule_goes_on() {
    let scene = database("planned", ":");
    scene.src.create(
        "Pod",
        "bare",
        merged(pod("bare"), json!({"spec": {"terminationGracePeriodSeconds": 1}})),
    );
    fs::write(scene.src.volume("data").join("large"), noise(4 << 20)).unwrap();
    let _daemons = both_ways(&scene);
    scene.src.create(
        "CronJob",
        "local",
        json!({"spec": {"schedule": "0 0 1 1 *", "jobTemplate": job(idle_pod("job"))}}),
    );
    let template = json!({"storageClassMapping": {"standard": "late"}, "excludeResourceTypes": ["CronJob"]});
    let schedule = Schedule::new(&scene, &scene.name, template).established();
    let original = scene.src.get(CLAIM, "data");
    assert_mentions(&schedule.act("failback", "").unwrap_err(), &["nothing to take back"]);
    assert_mentions(
        &schedule.act("failover", "--only kube-system").unwrap_err(),
        &["not among the schedule's"],
    );

    assert_mentions(&schedule.act("failover", "").unwrap(), &["every write of the active side has arrived"]);
    await_log(&scene.dst, "data", "start stop start");
    assert_eq!([replicas(&scene.src, "db"), replicas(&scene.dst, "db")], [0, 1]);
    assert_eq!(schedule.says("has been activated")["spec"]["suspend"], true);
    scene.dst.create("ConfigMap", "born-there", data("new"));

    schedule.act("failback", "").unwrap();
    await_log(&scene.src, "data", "start stop start stop start");
    assert_eq!([replicas(&scene.src, "db"), replicas(&scene.dst, "db")], [1, 0]);
    assert!(
        scene.src.has("ConfigMap", "born-there")
            && scene.src.has("Pod", "bare")
            && !scene.dst.has("Pod", "bare")
    );
    assert_eq!(scene.src.get("CronJob", "local")["spec"]["suspend"], false);
    assert_eq!(uid(&scene.src.get(CLAIM, "data")), uid(&original));
    assert!(
        scene.dst.list("Migration")[0]["status"]["summary"]["totalBytesMigrated"].as_u64().unwrap() < 100_000
    );

    assert!(schedule.run_now().end().succeeded().count("totalBytesMigrated") < 100_000);
    await_log(&scene.dst, "data", "start stop start stop start");
    schedule.act("failover", "").unwrap();
    await_log(&scene.dst, "data", "start stop start stop start stop start");
}

#[test]
fn a_failover_that_cannot_be_planned_changes_nothing_and_stale_writes_are_not_lost_unasked() {
    let scene = database("stale", ":");
    let tables = scene.claim_with("tables", &[("rows", b"original")]);
    scene.src.create("ConfigMap", "settings", data("original"));
    let _daemons = both_ways(&scene);
    let schedule = Schedule::new(&scene, &scene.name, json!({})).established();
    scene.src.create(
        "Pod",
        "backup",
        annotated(pod_on("backup", "data"), "stork.libopenstorage.org/skip-resource", "true"),
    );
    assert_mentions(&schedule.act("failover", "").unwrap_err(), &["the source was not touched", "/backup"]);
    assert_eq!(schedule.get()["spec"]["suspend"], false);
    scene.src.delete("Pod", "backup");

    scene.src.create("Deployment", "newer", workload(1, idle_pod("newer")));
    let mend = break_pair(&scene.dst);
    assert_mentions(&schedule.act("failover", "").unwrap_err(), &["nothing was done", "--skip-source"]);
    assert_mentions(&schedule.act("failover", "--skip-source").unwrap(), &["the data is", "old"]);
    await_log(&scene.src, "data", "start stop");
    await_log(&scene.dst, "data", "start start");
    mend();
    fs::write(scene.dst.volume("tables").join("rows"), "the standby's").unwrap();
    scene.src.patch("ConfigMap", "settings", data("edited at the source"));

    assert_mentions(
        &schedule.act("failback", "").unwrap_err(),
        &["whose source is the standby", "took writes after it was last copied", "--discard-stale-writes"],
    );
    assert_eq!(fs::read(tables.join("rows")).unwrap(), b"original");
    assert_eq!(scene.src.get("ConfigMap", "settings")["data"]["key"], "edited at the source");
    await_log(&scene.src, "data", "start stop");
    assert_mentions(
        &schedule.act("failback", "--discard-stale-writes").unwrap(),
        &["were discarded", "/tables has files that go with them", "stay parked", "/newer"],
    );
    assert_eq!(fs::read(tables.join("rows")).unwrap(), b"the standby's");
    await_log(&scene.src, "data", "start start stop start");
    schedule.run_now().end().succeeded();
    scene.activate().unwrap();
    schedule.says("has been activated");
}

#[test]
fn a_failback_needs_no_record_of_the_failover_and_outlasts_trouble_with_its_own_cluster() {
    let (scene, is_unwell) = (Scene::new("unrecorded"), Arc::new(AtomicBool::new(false)));
    scene.src.create("ConfigMap", "settings", data("original"));
    let own = Proxy::to(&DST, {
        let is_unwell = is_unwell.clone();
        move |seen| match seen.url.contains("/secrets/") && is_unwell.load(Ordering::Relaxed) {
            true => Fault::Reset,
            false => Fault::None,
        }
    });
    let kubeconfig = own.kubeconfig_file();
    let environment =
        [("KUBECONFIG", kubeconfig.path().to_str().unwrap()), ("DROVER_LEADER_ELECTION__ENABLED", "false")];
    let _daemons = [Daemon::start(&scene, &[]), Daemon::start(&scene, &environment)];
    drover(&format!("pair dst --to dst -n {} --both-ways", scene.name)).unwrap();
    let schedule = Schedule::new(&scene, &scene.name, json!({})).established();
    scene.start_in(&scene.name, json!({"cutover": true})).end().succeeded();
    scene.dst.patch("ConfigMap", "settings", data("changed there"));

    is_unwell.store(true, Ordering::Relaxed);
    let mut failback = Daemon::command(&format!("failback {0} -n {0} --context dst", scene.name));
    let reason = eventually("a reason", || {
        Some(scene.dst.list("Action").pop()?["status"]["reason"].as_str()?.to_owned())
    });
    assert_mentions(&reason, &["will try again"]);
    is_unwell.store(false, Ordering::Relaxed);
    assert!(failback.exit().success());
    assert_eq!(scene.src.get("ConfigMap", "settings")["data"]["key"], "changed there");
    schedule.run_now().end().succeeded();
}

#[test]
fn a_schedule_that_leads_back_runs_only_after_a_failover_and_serves_for_the_failback() {
    let scene = Scene::new("reverse");
    scene.src.create("ConfigMap", "settings", data("original"));
    let _daemons = both_ways(&scene);
    let schedule = Schedule::new(&scene, &scene.name, json!({})).established();
    let spec = json!({"template": {"spec": {"clusterPair": "dst", "namespaces": [scene.name]}}});
    scene.dst.create(
        SCHEDULE,
        "back",
        json!({"metadata": {"labels": *scene.daemon_label.borrow()}, "spec": spec}),
    );
    let stands_still =
        |back: &Value| text(&back["status"]["reason"]).contains("runs only while that has failed over");
    scene.dst.wait(SCHEDULE, "back", stands_still);
    let fail_back = || drover(&format!("failback back -n {} --context dst", scene.name));
    assert_mentions(&fail_back().unwrap_err(), &["nothing to take back"]);

    scene.activate().unwrap();
    schedule.act("failover", "--skip-source").unwrap();
    scene.dst.patch("ConfigMap", "settings", data("changed there"));
    scene.dst.patch(SCHEDULE, "back", annotated(json!({}), "drover.io/run-now", "1"));
    scene.src.wait("ConfigMap", "settings", |settings| settings["data"]["key"] == "changed there");

    // A pair that leads to the standby itself stands for one that leads to some third cluster.
    let wrong = scene.dst.create(
        "Secret",
        "wrong",
        json!({"stringData": {"kubeconfig": DST.kubeconfig().to_string()}}),
    );
    let right = scene.dst.get("ClusterPair", "dst")["spec"].clone();
    scene.dst.patch(
        "ClusterPair",
        "dst",
        json!({"spec": {"kubeconfigSecretRef": {"name": wrong["metadata"]["name"]}}}),
    );
    assert_mentions(
        &schedule.act("failback", "").unwrap_err(),
        &["nothing was done", "does not lead to the cluster"],
    );
    scene.dst.patch("ClusterPair", "dst", json!({"spec": right}));
    scene.dst.delete("Secret", "wrong");

    // The copy outlives its schedule, and passes to the next.
    schedule.here.delete(SCHEDULE, &scene.name);
    let schedule = Schedule::new(&scene, &scene.name, json!({}));
    let successor = uid(&schedule.get()).to_owned();
    schedule.there.wait(SCHEDULE, &scene.name, |copy| annotation(copy, "drover.io/source-uid") == successor);
    fail_back().unwrap();
    scene.dst.wait(SCHEDULE, "back", |back| stands_still(back) && back["spec"]["suspend"] == false);
    schedule.run_for("").end().succeeded();
}

#[test]
fn exclusive_the_whole_drill_with_postgres() {
    const DATA: &str = "data-postgres-0";
    let mut shop = Shop::open(Scene::alone("drill"), "snapshots");
    let scene = &shop.scene;
    // The source's daemon is the deployed one, so that its link can be cut and the clients' cannot.
    let _there = Daemon::on_destination(
        scene,
        &[("DROVER_LEADER_ELECTION__ENABLED", "false"), ("DROVER_WATCH_SELECTOR", "!test-daemon")],
    );
    scene.daemon_label.replace(Value::Null);
    drover(&format!("pair dst --to dst -n {ADMIN} --both-ways")).unwrap();
    let before_the_pass = shop.acknowledged_by(0);
    let schedule = Schedule::new(scene, ADMIN, json!({})).established();
    assert_eq!(schedule.get()["status"]["consistency"], "Snapshot");

    in_volume(&scene.src, DATA, "head -c 20000000 /dev/urandom > ballast");
    schedule.patch(json!({"spec": {"template": {"spec": {"bandwidthLimit": "1Mi"}}}}));
    let run = schedule.run_now();
    run.wait_for_bytes(1 << 20);
    let cut = SRC.reject("FORWARD --source 10.244.0.0/16 --destination 10.77.0.2 --protocol tcp");
    assert_mentions(&schedule.act("failover", "--skip-source").unwrap(), &["the data is"]);
    shop.await_orders_on(1);
    assert_eq!(
        in_volume(&scene.dst, DATA, "ls -A").split_whitespace().collect::<Vec<_>>(),
        ["lost+found", "postgres"]
    );

    drop(cut);
    until("the source to be parked", || !scene.src.has("Pod", "postgres-0"));
    assert_eq!(run.end().0["status"], "Failed");
    let before_the_failback = shop.acknowledged_by(0);
    assert_mentions(&schedule.act("failback", "").unwrap(), &["took writes", "kept in VolumeSnapshot"]);

    let kept = scene
        .src
        .list("VolumeSnapshot")
        .into_iter()
        .find(|snapshot| text(&snapshot["metadata"]["name"]).starts_with(DATA));
    let from = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": kept.unwrap()["metadata"]["name"]});
    scene.src.create(
        CLAIM,
        "rescued",
        merged(claim_of("snapshots", "300Mi"), json!({"spec": {"dataSource": from}})),
    );
    in_volume(&scene.src, "rescued", "test -s ballast");

    let stored = shop.close_on(0);
    let since_the_failback = &shop.acknowledged_by(0) - &before_the_failback;
    for promised in [before_the_pass, shop.acknowledged_by(1), since_the_failback] {
        assert!(!promised.is_empty() && promised.is_subset(&stored), "lost {:?}", &promised - &stored);
    }
}

#[test]
fn a_failback_undoes_the_bridge_of_a_cutover() {
    let scene = Scene::new("bridged-failback");
    let server = json!({"spec": {"terminationGracePeriodSeconds": 60, "containers": [server("sleep 1")]}});
    scene.src.create("Deployment", "web", workload(1, merged(pod("web"), server)));
    let original = scene.src.create("Service", "web", node_port_for("web"));
    let _daemons = both_ways(&scene);
    let schedule = Schedule::new(&scene, &scene.name, json!({})).established();
    until("the site", || call(&node_port(&original), "/").is_ok());
    let caller = Caller::start(node_port(&original));
    scene.start_in(&scene.name, json!({"cutover": true, "bridge": true})).end().succeeded();
    caller.hears(NODES[1]);

    schedule.act("failback", "").unwrap();
    caller.hears(NODES[0]);
    assert!(caller.failures().len() <= 2, "{:?}", caller.failures());
    assert_eq!(caller.answerers(), [NODES[0], NODES[1], NODES[0]]);
    assert_eq!(scene.src.get("Service", "web")["spec"], original["spec"]);
    assert_eq!([scene.src.bridge_parts(), scene.dst.bridge_parts()].concat(), [""; 0]);
}
