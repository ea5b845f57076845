//! What people and controllers do while a cutover is under way.

use super::*;

pub fn waiting(scene: &Scene, extras: Value) -> Run {
    let run = scene.start(cutover(merged(extras, json!({"cutoverOptions": {"waitForGo": true}}))));
    run.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    run
}

pub fn go(run: &Run) -> Ended {
    run.place.patch("Migration", &run.name, json!({"spec": {"cutoverOptions": {"waitForGo": false}}}));
    run.end()
}

#[test]
fn the_source_is_checked_again_after_a_wait_and_only_one_cutover_takes_it() {
    let scene = database("waited", ":");
    let run = waiting(&scene, json!({}));
    let backup = annotated(pod_on("backup", "data"), "stork.libopenstorage.org/skip-resource", "true");
    scene.src.create("Pod", "backup", backup);
    go(&run).failed(&["the source was not touched", "would not stop it"]);
    scene.src.delete("Pod", "backup");

    scene.src.create("Deployment", "old", workload(1, pod("old")));
    let other = format!("{}-b", scene.name);
    scene.discard_later(&DST.cluster(), "Namespace", &other);
    let [first, second] =
        [json!({}), json!({"namespaceMapping": {&scene.name: other}})].map(|extras| waiting(&scene, extras));
    scene.src.delete("Deployment", "old");
    scene.claim_with("fresh", &[("file", b"new")]);
    go(&first).succeeded();
    assert_eq!(std::fs::read(scene.dst.volume("fresh").join("file")).unwrap(), b"new");
    go(&second).failed(&["the source was not touched", "may be stale"]);
    assert_eq!([replicas(&scene.dst, "db"), replicas(&DST.within(&other), "db")], [1, 0]);
    assert!(!scene.dst.has("Deployment", "old"));
}

#[test]
fn a_kind_that_is_removed_meanwhile_is_no_obstacle() {
    let scene = Scene::new("removed");
    let registration = json!({"group": format!("{}.test", scene.name), "version": "v1", "kind": "Gadget", "suspendOptions": {"path": "spec.n", "type": "int"}});
    scene.create_outside(
        &SRC.cluster(),
        "ApplicationRegistration",
        &scene.name,
        json!({"resources": [registration]}),
    );
    let definition = scene.define(&scene.src, &scene.kind("Gadget"), json!({}));
    scene.define(&scene.dst, &scene.kind("Gadget"), json!({}));
    let run = waiting(&scene, json!({}));
    SRC.cluster().delete(CRD, &definition);
    DST.cluster().delete(CRD, &definition);
    go(&run).succeeded();
}

#[test]
fn objects_of_a_kind_that_the_cutover_has_brought_are_created_once() {
    let (scene, proxy) = (Scene::new("brought"), Proxy::to(&DST, |_| Fault::None));
    scene.define(&scene.src, &scene.kind("Widget"), json!({}));
    scene.src.create(&scene.kind("Widget"), "one", json!({}));
    let run = waiting(&scene, proxy.pair(&scene));
    assert!(scene.dst.has(&scene.kind("Widget"), "one"));
    proxy.forget();
    go(&run).succeeded();
    assert_eq!(proxy.seen(|seen| seen.creates("widgets")).len(), 0);
}

#[test]
fn in_mid_cutover_only_the_source_can_be_started_and_that_keeps_the_destination_parked() {
    let scene = database("overruled", ":");
    let mut daemon = Daemon::start(&scene, &[("FAULT_KILLS", "switched")]);
    let run = scene.start(cutover(json!({})));
    daemon.await_kill();
    assert_mentions(
        &scene.activate_unseen().unwrap_err(),
        &["nothing shows that the other side has stopped"],
    );
    let seen = format!("activate -n {} --context dst --source-context src", scene.name);
    assert_mentions(&drover(&seen).unwrap_err(), &[&run.name, "in the middle of stopping it"]);
    drover(&format!("activate -n {}", scene.name)).unwrap();
    assert_mentions(&drover(&seen).unwrap_err(), &["still runs"]);
    let _daemon = daemon.kill_and_replace(&scene, &[]);
    run.end().failed(&["was started again at the source"]);
    assert_eq!([replicas(&scene.src, "db"), replicas(&scene.dst, "db")], [1, 0]);
}

#[test]
fn a_destination_that_is_parked_before_it_is_ready_is_no_success() {
    let scene = Scene::new("withdrawn");
    scene.src.create("Deployment", "web", workload(1, idle_pod("web")));
    let run = scene.start(cutover(json!({"waiveChecks": ["Scheduler"]})));
    run.wait(|status| status["cutover"]["phase"] == "Starting");
    scene.dst.wait("Deployment", "web", |web| web["spec"]["replicas"] == 1);
    scene.deactivate().unwrap();
    run.end().failed(&["somebody parked"]);
}

#[test]
fn a_rollback_frees_the_claim_though_the_migration_has_lost_its_annotations() {
    let scene = Scene::new("replaced");
    scene.src.create(CLAIM, "data", merged(claim(), json!({"spec": {"accessModes": ["ReadWriteOncePod"]}})));
    scene.src.create(
        "Deployment",
        "db",
        workload(1, writer("db", "data", "head -c 9000000 /dev/urandom > /data/dump")),
    );
    await_log(&scene.src, "data", "start");
    let daemon = Daemon::start(&scene, &[]);
    let run =
        scene.start(cutover(json!({"bandwidthLimit": "500Ki", "cutoverOptions": {"waitForGo": false}})));
    run.wait_for_bytes(0);
    let replaced =
        json!({"metadata": {"annotations": null}, "spec": {"cutoverOptions": {"waitForGo": true}}});
    run.place.patch("Migration", &run.name, replaced);
    let _daemon = daemon.kill_and_replace(&scene, &[]);
    await_log(&scene.src, "data", "start stop start");
    run.wait(|status| status["cutover"]["rolledBackSeconds"].as_f64() > Some(0.0));
}
