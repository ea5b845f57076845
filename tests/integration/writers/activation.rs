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
    scene.src.create("Deployment", "web", workload(1, pod("web")));
    drover(&format!("migrate {} --local --to dst --cutover", scene.name)).unwrap();
    let go_back = || drover(&format!("activate -n {} --force", scene.name));
    assert_eq!(scene.src.get("ConfigMap", MARK)["data"]["otherContext"], "dst");
    assert_mentions(&go_back().unwrap_err(), &["/web still runs"]);
    scene.deactivate().unwrap();
    until("its pod to go", || scene.dst.list("Pod").is_empty());
    go_back().unwrap();
    assert_eq!([replicas(&scene.src, "web"), replicas(&scene.dst, "web")], [1, 0]);
}
