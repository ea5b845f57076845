//! Wrappers that go to another cluster: by dispatch, or by migration.

use super::*;

#[test]
fn a_wrapper_goes_to_the_first_cluster_with_room_and_is_mirrored_and_cleaned_up() {
    let scene = Scene::new("hub");
    let (hub, _far) = (Daemon::start(&scene, &[]), Daemon::on_destination(&scene, &[]));
    // The source has no room, and stands for a second cluster under another namespace.
    let full = SRC.within(&format!("{}-full", scene.name));
    scene.discard_later(&SRC.cluster(), "Namespace", &full.namespace);
    drover(&format!("pair full --to src --to-namespace {} -n {}", full.namespace, scene.name)).unwrap();
    drover(&format!("pair roomy --to dst -n {}", scene.name)).unwrap();
    let items = [job_item("work", "true"), scene.reserving("share", 2)];
    scene.wrap("train", &items, json!({"clusterPairs": ["absent", "full", "roomy"]}));

    let status = scene.src.wrapper_is("train", "queuejobstate", "Backoff");
    assert_mentions(
        text(&status["message"]),
        &["absent does not exist", "full: the cluster is short of", "roomy: the cluster is short of"],
    );
    let hub = hub.kill_and_replace(&scene, &[]);
    scene.supply(&scene.dst, "dst-node", 2);
    let status = scene.src.wrapper_is("train", "state", "Completed");
    assert_eq!(
        [&status["clusterPair"], &status["isdispatched"], &status["Succeeded"]],
        [&json!("roomy"), &json!(true), &json!(1)]
    );
    assert_eq!(scene.dst.get(WRAPPER, "train")["metadata"]["labels"]["IsDispatched"], "true");
    assert!(
        scene.dst.has("Job", "work") && full.list(WRAPPER).is_empty() && scene.src.list("Job").is_empty()
    );
    assert_mentions(&drover(&format!("get appwrappers -n {}", scene.name)).unwrap(), &["Completed", "roomy"]);

    let _hub = hub.kill_and_replace(&scene, &[]);
    scene.src.delete(WRAPPER, "train");
    assert!(!scene.dst.has(WRAPPER, "train"));
}

#[test]
fn somebody_elses_wrapper_of_the_same_name_is_neither_taken_nor_deleted() {
    let scene = Scene::new("namesake");
    let _far = Daemon::on_destination(&scene, &[]);
    scene.daemon_label.replace(Value::Null);
    drover(&format!("pair far --to dst -n {}", scene.name)).unwrap();
    let theirs = scene.wrap_in(&scene.dst, "train", &[item("ConfigMap", "theirs", json!({}))], json!({}));
    scene.wrap("train", &[item("ConfigMap", "ours", json!({}))], json!({"clusterPairs": ["far"]}));
    assert_mentions(
        text(&scene.src.wrapper_is("train", "queuejobstate", "Backoff")["message"]),
        &["somebody else"],
    );
    scene.src.delete(WRAPPER, "train");
    assert_eq!(uid(&scene.dst.get(WRAPPER, "train")), uid(&theirs));
}

#[test]
fn a_migrated_wrapper_arrives_held_with_its_claims_and_a_finished_one_stays_finished() {
    let scene = Scene::new("moved");
    let (_near, _far) = (Daemon::start(&scene, &[]), Daemon::on_destination(&scene, &[]));
    let server = item("Deployment", "db", workload(1, pod_on("db", "data")));
    scene.wrap(
        "service",
        &[late_claim_item(), job_item("setup", "true"), item("ConfigMap", "settings", data("1")), server],
        json!({}),
    );
    scene.wrap("finished", &[job_item("once", "true"), scene.reserving("gate", 1)], json!({}));
    scene.src.exec(&scene.src.running("db", 1)[0], "main", "printf kept > /data/file");
    scene.src.wrapper_is("service", "state", "RunningHoldCompletion");
    // A first run finds it unfinished.
    scene.migrate(json!({"excludeResourceTypes": [CLAIM]})).succeeded();
    scene.dst.wrapper_is("finished", "state", "Pending");
    scene.supply(&scene.src, "src-node", 1);
    scene.src.wrapper_is("finished", "state", "Completed");

    let moved =
        scene.migrate(json!({"includeOptionalResourceTypes": ["Job"]})).succeeded().with_status("Successful");
    assert_eq!(moved[..2], ["AppWrapper/finished", "AppWrapper/service"]);
    assert_mentions(
        text(&scene.dst.wrapper_is("service", "queuejobstate", "Queueing")["message"]),
        &["held"],
    );
    assert_eq!(
        scene.dst.get(CLAIM, "data")["metadata"]["ownerReferences"][0]["uid"],
        uid(&scene.dst.get(WRAPPER, "service"))
    );
    assert!(!scene.dst.has("Deployment", "db") && !scene.dst.has("ConfigMap", "settings"));

    scene.activate().unwrap();
    assert_eq!(scene.dst.exec(&scene.dst.running("db", 1)[0], "main", "cat /data/file"), "kept");
    scene.dst.wrapper_is("finished", "state", "Completed");
    scene.dst.wrapper_is("service", "state", "RunningHoldCompletion");
    assert!(scene.dst.list("Job").is_empty());
    scene.deactivate().unwrap();
    assert!(scene.dst.list("Pod").is_empty() && scene.dst.has(CLAIM, "data"));
}

#[test]
fn a_placement_outlasts_an_outage_and_a_hold_reaches_the_copy() {
    let scene = Scene::new("outage");
    let (_hub, _far) = (Daemon::start(&scene, &[]), Daemon::on_destination(&scene, &[]));
    scene.open(&scene.dst);
    let flaky = Proxy::to(&DST, |seen| match (seen.method.as_str(), seen.repeat) {
        ("POST", 0) if seen.creates("appwrappers") => Fault::LoseReply,
        ("DELETE", 0..2) => Fault::Reset,
        _ => Fault::None,
    });
    let dead = Proxy::to(&DST, |_| Fault::Reset);
    let pairs = [&dead, &flaky]
        .map(|proxy| scene.pair_in(&scene.name, &proxy.kubeconfig, json!({}))["clusterPair"].clone());
    scene.wrap("serve", &[item("ConfigMap", "settings", json!({}))], json!({"clusterPairs": pairs}));
    assert_eq!(scene.src.wrapper_is("serve", "state", "Running")["clusterPair"], pairs[1]);
    scene.dst.wait("ConfigMap", "settings", |_| true);

    drover(&format!("deactivate --all -n {}", scene.name)).unwrap();
    assert_eq!(scene.src.wrapper_is("serve", "state", "Pending")["isdispatched"], true);
    assert!(!scene.dst.has("ConfigMap", "settings"));
    scene.src.delete(WRAPPER, "serve");
    assert!(!scene.dst.has(WRAPPER, "serve"));
}
