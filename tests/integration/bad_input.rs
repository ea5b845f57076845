//! Each of these ends as `Failed`, says why, and leaves the source as it was.

use crate::lab::*;

#[test]
fn an_impossible_spec_is_named() {
    let scene = Scene::new("spec");
    for (spec, words) in [
        (json!({"startApplication": true}), &["spec.startApplication", "startApplications"][..]),
        (json!({"clusterPair": ""}), &["spec.clusterPair is empty"]),
        (json!({"namespaces": []}), &["no namespace to migrate"]),
        (json!({"namespaces": ["absent"]}), &["no namespace to migrate"]),
        (
            json!({"namespaces": [scene.name, "absent"], "skipDeletedNamespaces": false}),
            &["absent does not exist"],
        ),
        (json!({"namespaces": ["../x"]}), &["spec.namespaces", "../x"]),
        (json!({"bandwidthLimit": "10m"}), &["spec.bandwidthLimit", "10m"]),
        (json!({"includeVolumes": false, "includeResources": false}), &["nothing would move"]),
    ] {
        scene.migrate(spec).failed(words);
    }
    assert!(!DST.cluster().has("Namespace", &scene.name));
}

#[test]
fn a_missing_pair_or_rule_is_waited_for_and_then_named() {
    let scene = Scene::new("missing");
    let (no_pair, no_rule) =
        (scene.start(json!({"clusterPair": "absent"})), scene.start(json!({"preExecRule": "absent"})));
    let late = scene.start(json!({"clusterPair": scene.name}));
    late.wait(|status| {
        status["status"] == "Pending" && text(&status["reason"]).contains("waiting for ClusterPair")
    });
    let admin = SRC.within(ADMIN);
    scene.create_outside(
        &admin,
        "ClusterPair",
        &scene.name,
        json!({"spec": admin.get("ClusterPair", "dst")["spec"]}),
    );

    late.end().succeeded();
    no_pair.end().failed(&["ClusterPair kube-system/absent does not exist", "drover pair"]);
    no_rule.end().failed(&["Rule absent"]);
}

#[test]
fn an_unreachable_or_unauthorised_destination_is_named() {
    let scene = Scene::new("refused");
    let (mut closed, mut stale) = (DST.kubeconfig(), DST.kubeconfig());
    closed["clusters"][0]["cluster"]["server"] = json!("https://10.77.0.2:1");
    stale["users"][0]["user"]["token"] = json!("hunter2");
    let mut powerless = DST.kubeconfig();
    powerless["users"][0]["user"]["as"] = json!("nobody");

    let cases = [(closed, "unreachable"), (stale, "unauthorised"), (powerless, "may create nothing")];
    let runs = cases.map(|(kubeconfig, cause)| {
        let spec = scene.pair_in(ADMIN, &kubeconfig, json!({}));
        (scene.start(spec.clone()), spec, cause)
    });
    for (run, spec, cause) in runs {
        assert!(!run.end().failed(&[cause]).0.to_string().contains("hunter2"));
        run.place.wait("ClusterPair", text(&spec["clusterPair"]), |pair| {
            pair["status"]["storageStatus"] == "Error"
        });
    }
}

#[test]
fn a_missing_storage_class_stops_the_run_before_anything_is_written() {
    let scene = Scene::new("class");
    scene.claim_with("data", &[]);
    scene
        .migrate(json!({"storageClassMapping": {"standard": "gold"}}))
        .failed(&["no storage class \"gold\"", "late, snapshots, standard"]);
    assert!(!DST.cluster().has("Namespace", &scene.name));
}

#[test]
fn a_mover_that_cannot_be_pulled_or_scheduled_fails_its_volume() {
    let scene = Scene::new("stuck");
    let _daemon = Daemon::start(&scene, &[("DROVER_TIMEOUTS__MOVER_START", "15s")]);
    let elsewhere = scene.sibling("elsewhere");
    elsewhere.daemon_label.replace(scene.daemon_label.borrow().clone());
    let files = [&scene, &elsewhere].map(|scene| scene.claim_with("data", &[("file", b"safe")]).join("file"));
    let topology =
        json!([{"matchLabelExpressions": [{"key": "kubernetes.io/hostname", "values": ["nowhere"]}]}]);
    let class = json!({"provisioner": "lab.local/volumes", "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": topology});
    scene.create_outside(&DST.cluster(), "StorageClass", &scene.name, class);

    let unpullable = scene.start(scene.pair(json!({"moverImage": "10.77.0.2:1/absent:1"})));
    let unschedulable = elsewhere.start(json!({"storageClassMapping": {"standard": scene.name}}));
    assert_eq!(
        unpullable.end().failed(&["absent:1", "cannot be pulled", "refused", "drover image push"]).volume()["status"],
        "Failed"
    );
    unschedulable.end().failed(&["cannot be scheduled", "0/2 nodes"]);
    scene.assert_no_movers();
    elsewhere.assert_no_movers();
    assert!(files.iter().all(|file| std::fs::read(file).unwrap() == b"safe"));
}
