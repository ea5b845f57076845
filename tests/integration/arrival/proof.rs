//! A cutover stops nothing until the destination has shown that it will run the application.

use super::*;

fn impatient(scene: &Scene) -> Daemon {
    Daemon::start(scene, &[("DROVER_CUTOVER__SCHEDULE_TIMEOUT", "3s")])
}

#[track_caller]
fn assert_blocked(scene: &Scene, spec: Value, words: &[&str]) {
    let pods = scene.src.names("Pod");
    let ended = scene.migrate(merged(cutover(), spec)).failed(words);
    assert!(ended.0["cutover"]["rolledBackSeconds"].is_null(), "{:#}", ended.0);
    assert_eq!(scene.src.names("Pod"), pods);
    scene.assert_no_movers();
}

#[test]
fn the_plan_sees_a_pinned_node_an_affinity_and_a_paused_rollout() {
    let scene = Scene::new("foreseen");
    let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["src-node"]});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
    let affinity =
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
    scene.src.create(
        "Deployment",
        "pinned",
        workload(1, with_spec(pod("pinned"), json!({"nodeName": "src-node"}))),
    );
    scene.src.create("Deployment", "drawn", workload(1, with_spec(pod("drawn"), affinity)));
    scene.src.create("Deployment", "paused", with_spec(workload(1, pod("paused")), json!({"paused": true})));
    plan(&scene, "--cutover")
        .finds("Blocker", "Capacity", &["/pinned", "no ready node"])
        .finds("Blocker", "Capacity", &["/drawn", "no ready node"])
        .finds("Blocker", "Rollout", &["/paused", "rollout resume"]);
    assert!(!DST.cluster().has("Namespace", &scene.name));
}

#[test]
fn the_real_scheduler_is_asked_about_every_replica_a_cron_job_and_what_an_operator_makes() {
    let scene = Scene::new("asked");
    let _daemon = impatient(&scene);
    let among = |field: &str, app: &str| {
        let term =
            json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}});
        json!({"affinity": {field: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
    };
    scene.src.create(
        "Deployment",
        "web",
        workload(1, with_spec(server(pod("web")), among("podAntiAffinity", "web"))),
    );
    scene.src.running("web", 1);
    let twice =
        scene.transform("apps/v1/Deployment", json!([{"op": "add", "path": "/spec/replicas", "value": 2}]));
    assert_blocked(&scene, twice, &["Deployment", "/web", "anti-affinity"]);

    let beside = |app| {
        let job = job(with_spec(pod("backup"), among("podAffinity", app)));
        json!({"spec": {"schedule": "0 0 29 2 *", "jobTemplate": job}})
    };
    scene.src.create("CronJob", "backup", beside("something-that-stays"));
    assert_blocked(&scene, json!({}), &["CronJob", "/backup", "affinity"]);
    scene.src.patch("CronJob", "backup", beside("web"));

    let ledger = scene.kind("Ledger");
    [&scene.dst, &scene.src].into_iter().for_each(|place| drop(scene.define(place, &ledger, json!({}))));
    let (group, suspend) = (format!("{}.test", scene.name), json!({"path": "spec.replicas", "type": "int"}));
    let resources = json!({"resources": [{"group": group, "version": "v1", "kind": "Ledger", "suspendOptions": suspend}]});
    scene.create_outside(&SRC.cluster(), "ApplicationRegistration", &scene.name, resources);
    scene.discard_later(&DST.cluster(), "ApplicationRegistration", &scene.name);
    let owner = scene.src.create(&ledger, "books", json!({"spec": {"replicas": 1}}));
    let lonely = with_spec(pod("books"), among("podAffinity", "something-that-stays"));
    scene.src.create("StatefulSet", "books", controlled_by(workload(1, lonely), &owner));
    scene.src.wait("Pod", "books-0", |_| true);
    assert_blocked(&scene, json!({}), &["StatefulSet", "/books", "affinity"]);

    scene.src.delete(&ledger, "books");
    until("its pod to go", || !scene.src.has("Pod", "books-0"));
    scene.migrate(cutover()).succeeded();
    assert_eq!(scene.dst.names("Pod").len(), 1);
}

#[test]
fn volumes_are_made_where_the_transformed_workload_runs_and_one_that_is_elsewhere_blocks() {
    let scene = Scene::new("beside");
    let _daemon = impatient(&scene);
    scene.claim_with("data", &[]);
    scene.src.create("Deployment", "db", workload(1, writer("db", "data", ":")));
    await_log(&scene.src, "data", "start");
    let add = |field: &str| json!({"op": "add", "path": format!("/spec/template/spec/{field}"), "value": in_zone_b()[field]});
    let moved = scene.transform("apps/v1/Deployment", json!([add("nodeSelector"), add("tolerations")]));

    // This class makes its volumes at once, in zone a.
    scene.open(&scene.dst);
    scene.dst.create(CLAIM, "data", claim());
    scene.dst.volume("data");
    assert_blocked(&scene, moved.clone(), &["/db", "cannot be scheduled", "olume"]);

    scene.dst.delete(CLAIM, "data");
    scene
        .migrate(merged(moved, json!({"cutover": true, "storageClassMapping": {"standard": "late"}})))
        .succeeded();
    await_log(&scene.dst, "data", "start stop start");
    assert_eq!(scene.dst.list("Pod")[0]["spec"]["nodeName"], "dst-node-2");
}

#[test]
fn what_changes_while_it_waits_for_go_is_proved_again() {
    let scene = database("reproved", ":");
    let run = scene.start(json!({"cutover": true, "cutoverOptions": {"waitForGo": true}}));
    run.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    scene.forbid(&scene.dst, "pods", "object.spec.containers[0].name != 'main'", "'closed for the night'");
    until("the policy", || {
        scene.dst.submit("create --dry-run=server", &manifest("Pod", "probe", pod("probe"))).is_err()
    });
    run.place.patch("Migration", &run.name, json!({"spec": {"cutoverOptions": {"waitForGo": false}}}));
    run.end().failed(&["/db", "closed for the night"]);
    await_log(&scene.src, "data", "start");
}

#[test]
fn a_daemon_sets_port_a_missing_directory_and_a_gate_block_and_what_would_run_no_pod_does_not() {
    let scene = Scene::new("taken");
    let _daemon = impatient(&scene);
    let on_a_port = |app: &str| {
        let mut pod = with_spec(server(pod(app)), json!({"hostNetwork": true}));
        pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 18443}]);
        pod
    };
    let daemon_set = |pod| with_spec(workload(1, pod), json!({"replicas": null}));
    scene.open(&scene.dst);
    scene.dst.create("Pod", "squatter", on_a_port("squatter"));
    scene.src.create("DaemonSet", "edge", daemon_set(on_a_port("edge")));
    scene.src.running("edge", 1);
    assert_blocked(&scene, json!({}), &["/edge", "free ports"]);
    scene.dst.delete("Pod", "squatter");

    let mut reader = server(pod("reader"));
    reader["spec"]["volumes"] =
        json!([{"name": "models", "hostPath": {"path": "/var/lib/volumes/absent", "type": "Directory"}}]);
    reader["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "models", "mountPath": "/models", "readOnly": true}]);
    let gated = with_spec(pod("gated"), json!({"schedulingGates": [{"name": "example.com/approval"}]}));
    for (name, pod, words) in [("reader", reader, "cannot mount"), ("gated", gated, "example.com/approval")] {
        scene.src.create("Pod", name, with_spec(pod, json!({"terminationGracePeriodSeconds": 1})));
        assert_blocked(&scene, json!({}), &[name, words]);
        scene.src.delete("Pod", name);
    }

    let mut absent = with_spec(pod("gpu"), json!({"nodeSelector": {"gpu": "yes"}}));
    absent["spec"]["containers"][0]["image"] = "lab.local/absent:1".into();
    scene.src.create("DaemonSet", "gpu", daemon_set(absent.clone()));
    scene.src.create(
        "CronJob",
        "old",
        json!({"spec": {"suspend": true, "schedule": "@daily", "jobTemplate": job(absent)}}),
    );
    scene.migrate(cutover()).succeeded();
    scene.dst.running("edge", 1);
}

#[test]
fn a_stand_in_evicts_nobody_provisions_nothing_and_is_not_excused_a_quota() {
    let scene = database("modest", ":");
    scene.create_outside(&SRC.cluster(), "PriorityClass", &scene.name, json!({"value": 1000}));
    scene.discard_later(&DST.cluster(), "PriorityClass", &scene.name);
    let scratch = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": claim()}}]);
    let web = with_spec(server(pod("web")), json!({"priorityClassName": scene.name, "volumes": scratch}));
    scene.src.create("Deployment", "web", workload(1, web));
    let proxy = Proxy::to(&DST, |_| Fault::None);
    let run = scene
        .start(merged(proxy.pair(&scene), json!({"cutover": true, "cutoverOptions": {"waitForGo": true}})));
    run.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    let posts = proxy.seen(|seen| seen.method == "POST" && seen.name.starts_with("drover-stand-in-"));
    let bodies: Vec<_> = posts.iter().map(|seen| String::from_utf8_lossy(&seen.body)).collect();
    assert_eq!(bodies.len(), 2);
    assert!(
        !bodies.iter().any(|body| body.contains("priorityClassName") || body.contains("ephemeral")),
        "{bodies:?}"
    );

    scene.dst.create("ResourceQuota", "one", json!({"spec": {"hard": {"pods": "1"}}}));
    scene.dst.wait("ResourceQuota", "one", |quota| quota["status"]["used"]["pods"] == "1");
    run.place.patch("Migration", &run.name, json!({"spec": {"cutoverOptions": {"waitForGo": false}}}));
    run.end().failed(&["the source was not touched", "exceeded quota", "/web"]);
}
