//! The built-in registrations, each against a controller that follows its operator's contract.

use std::collections::BTreeSet;

use super::contracts;
use super::controller::{Contract, INSTANCE, Manner, Operator, Order, POD_SET};
use super::*;

/// Returns once each runs at the source, under an operator on either side.
fn install(scene: &Scene, all: &[Contract], more_kinds: &[&str]) -> [Operator; 2] {
    let kinds: BTreeSet<_> =
        all.iter().map(|one| one.kind.as_str()).chain(more_kinds.iter().copied()).collect();
    kinds.into_iter().for_each(|kind| define(scene, kind));
    scene.open(&scene.dst);
    let operators = [&scene.src, &scene.dst].map(|place| Operator::start(place, all, || true));
    all.iter().for_each(|one| drop(scene.src.create(&one.kind, one.name, one.body.clone())));
    for one in all {
        scene.src.wait(&one.kind, one.name, |resource| resource["status"]["hasBeenUp"] == true);
    }
    operators
}

#[track_caller]
fn await_logs(place: &Place, all: &[Contract], words: &str) {
    all.iter().for_each(|one| await_log(place, &one.claim(), words));
}

#[test]
fn each_built_in_operator_is_cut_over_with_its_claim() {
    let (scene, all) = (Scene::new("operators"), contracts::the_rest());
    let _operators = install(&scene, &all, &[INSTANCE]);
    scene.migrate(cutover()).succeeded();
    await_logs(&scene.src, &all, "start stop");
    await_logs(&scene.dst, &all, "start stop start");
    for Contract { kind, name, body, .. } in &all {
        let copy = scene.dst.get(kind, name);
        assert_eq!(
            [&copy["spec"], &copy["metadata"]["finalizers"]],
            [&body["spec"], &body["metadata"]["finalizers"]]
        );
        assert_eq!(copy["status"]["hasBeenUp"], true, "{name} was not awaited");
        scene.dst.patch(kind, name, json!({"metadata": {"finalizers": null}}));
    }
}

#[test]
fn those_that_are_held_or_paused_keep_a_standby_come_back_go_over_and_return() {
    let all = [
        contracts::cloudnative_pg(),
        contracts::strimzi(),
        contracts::kafka_connect(),
        contracts::elasticsearch(),
    ];
    let scene = Scene::new("paused");
    let _operators = install(&scene, &all, &[POD_SET]);
    let unknown = Contract {
        manner: Manner::PodSet,
        ..contracts::plain(&scene.kind("Sink"), "sink", json!({}), |_| Order::Run)
    };
    let other = scene.sibling("unknown");
    scene.define(&scene.src, &unknown.kind, json!({"versions": [with_a_status("v1")]}));
    let _operator = Operator::start(&other.src, std::slice::from_ref(&unknown), || true);
    other.src.create(&unknown.kind, unknown.name, unknown.body.clone());
    await_log(&other.src, &unknown.claim(), "start");
    // Its pod hangs from it by a resource that stays behind.
    plan(&other, "--cutover").finds("Blocker", "Operator", &["/sink", "--stop-operator"]);

    let skipped = scene.migrate(json!({"briefStop": true})).succeeded().with_status("Skipped");
    assert!(skipped.contains(&"StrimziPodSet/kafka".to_owned()), "{skipped:?}");
    await_logs(&scene.src, &all, "start stop start");
    assert!(scene.dst.names("Pod").is_empty() && !scene.dst.has(&all[0].kind, "cnpg"));

    let changes = [("orders-1", &*all[0].claim()), ("orders", "cnpg")];
    follow("move-an-operators-database.md", &scene, tempfile::tempdir().unwrap().path(), &changes);
    await_logs(&scene.dst, &all, "start stop start stop start");
    scene.deactivate().unwrap();
    await_logs(&scene.dst, &all, "start stop start stop start stop");
    scene.activate().unwrap();
    await_logs(&scene.dst, &all, "start stop start stop start stop start");

    scene.dst.patch(&all[0].kind, "cnpg", json!({"spec": {"instances": 3}}));
    drover(&format!(
        "migrate {} --local --context dst --to src --mover-image drover:0.1.0 --cutover",
        scene.name
    ))
    .unwrap();
    await_logs(&scene.src, &all, "start stop start stop start stop start stop start");
    assert_eq!(scene.src.get(&all[0].kind, "cnpg")["spec"]["instances"], 3);
    assert_eq!(scene.dst.names("Pod"), [""; 0]);
}

#[test]
fn an_operator_that_does_not_stop_is_not_overruled_and_a_registration_that_stops_nothing_blocks() {
    let scene = Scene::new("stubborn");
    // The chart gives no rights on this kind.
    let _daemon = Daemon::start(&scene, &[]);
    let all =
        [contracts::plain(&scene.kind("Store"), "store", json!({"pools": [{"size": 1}]}), |_| Order::Run)];
    let _operators = install(&scene, &all, &[]);
    let entry = |fields| json!({"resources": [merged(json!({"group": format!("{}.test", scene.name), "version": "v1", "kind": "Store"}), fields)]});
    scene.create_outside(&SRC.cluster(), REGISTRATION, &scene.name, entry(json!({})));
    scene.discard_later(&DST.cluster(), REGISTRATION, &scene.name);
    for fields in [json!({}), json!({"stashStrategy": {"stashCR": true}})] {
        SRC.cluster().patch(REGISTRATION, &scene.name, entry(fields));
        scene.migrate(cutover()).failed(&["the source was not touched", "/store", "--stop-operator"]);
    }
    let suspend = json!({"path": "spec.pools.*.size", "type": "int"});
    SRC.cluster().patch(
        REGISTRATION,
        &scene.name,
        entry(json!({"stashStrategy": {"stashCR": true}, "suspendOptions": suspend, "stopsItsPods": true})),
    );
    let ended = scene.migrate(json!({"cutover": true, "cutoverOptions": {"downtimeLimit": "4s"}}));
    ended.failed(&["has been started again", "the operator of Store", "had not stopped it"]);
    await_log(&scene.src, "data-store-0", "start");
    assert_eq!(scene.src.get(&all[0].kind, "store")["spec"], all[0].body["spec"]);
}

#[test]
fn an_operator_beside_its_resource_is_stopped_last_and_a_destination_where_it_does_not_act_is_no_success() {
    let scene = Scene::new("beside");
    let _daemon = Daemon::start(&scene, &[("DROVER_CUTOVER__READY_TIMEOUT", "10s")]);
    let (group, kind) = (format!("{}.test", scene.name), scene.kind("Store"));
    let order = |one: &Value| if one["spec"]["asleep"] == true { Order::Stop } else { Order::Run };
    let store =
        Contract { manner: Manner::Pod, ..contracts::plain(&kind, "store", json!({"size": 1}), order) };
    define(&scene, &kind);
    let suspend = json!({"path": "spec.asleep", "type": "bool"});
    let entry = json!({"group": group, "version": "v1", "kind": "Store", "suspendOptions": suspend, "stopsItsPods": true});
    scene.create_outside(&SRC.cluster(), REGISTRATION, &scene.name, json!({"resources": [entry]}));
    scene.discard_later(&DST.cluster(), REGISTRATION, &scene.name);
    scene.src.create(
        "Role",
        "operator",
        json!({"rules": [{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]}),
    );
    scene.src.create(
        "RoleBinding",
        "operator",
        binding("Role", "operator", json!([account(&scene.name, "default")])),
    );
    scene.src.create("Deployment", "operator", workload(1, pod("operator")));
    let _operator = Operator::start(&scene.src, std::slice::from_ref(&store), operator_runs(&scene.src));
    scene.src.create(&kind, "store", store.body.clone());
    scene.src.wait("Pod", "store-0", |pod| pod["status"]["containerStatuses"][0]["ready"] == true);

    let ended = scene.migrate(json!({"cutover": true, "cutoverOptions": {"downtimeLimit": "60s"}}));
    ended.failed(&["/store had no ready pod", "check that its operator runs on the destination"]);
    await_log(&scene.src, "data-store-0", "start stop");
    assert_eq!([replicas(&scene.src, "operator"), replicas(&scene.dst, "operator")], [0, 1]);
}

#[test]
fn a_resource_whose_operator_writes_no_status_is_ready_once_its_workload_is() {
    let scene = Scene::new("silent");
    let _daemon = Daemon::start(&scene, &[]);
    let (group, kind) = (format!("{}.test", scene.name), scene.kind("Store"));
    define(&scene, &kind);
    let entry = json!({
        "group": group, "version": "v1", "kind": "Store", "suspendOptions": {"path": "spec.size", "type": "int"},
        "stopsItsPods": true, "readyWhen": [{"condition": "Serving"}],
    });
    scene.create_outside(&SRC.cluster(), REGISTRATION, &scene.name, json!({"resources": [entry]}));
    scene.discard_later(&DST.cluster(), REGISTRATION, &scene.name);
    scene.src.create(&kind, "store", json!({"spec": {"size": 1}}));

    let run = scene.start(json!({"startApplications": true, "awaitReady": true}));
    let copy = scene.dst.wait(&kind, "store", |copy| copy["spec"]["size"] == 1);
    scene.dst.create("Deployment", "store", controlled_by(workload(1, idle_pod("store")), &copy));
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert_ne!(run.place.get("Migration", &run.name)["status"]["stage"], "Final");
    scene.dst.patch("Deployment", "store", json!({"spec": {"template": {"spec": {"schedulerName": null}}}}));
    run.end().succeeded();
}
