//! Living with what Stork leaves behind.

use crate::lab::*;

const STORK: &str = "stork.libopenstorage.org/v1alpha1";

/// As storkctl generates it: maps keyed by name, with fields that mean nothing to a client.
fn inline_pair(kubeconfig: &Value) -> Value {
    let entry =
        |body: &Value| json!({"far": merged(body.clone(), json!({"LocationOfOrigin": "/home/ann/config"}))});
    let config = json!({
        "clusters": entry(&kubeconfig["clusters"][0]["cluster"]),
        "users": entry(&kubeconfig["users"][0]["user"]),
        "contexts": entry(&json!({"cluster": "far", "user": "far"})),
        "current-context": "far",
        "preferences": {},
    });
    json!({
        "metadata": {"creationTimestamp": null},
        "spec": {"config": config, "options": {"insert_storage_options_here": ""}, "platformOptions": {}},
        "status": {"remoteStorageId": "", "schedulerStatus": "", "storageStatus": ""},
    })
}

/// As Stork stores it, with a null or an empty string for everything unset.
fn stored_migration(namespace: &str, status: Value) -> Value {
    let spec = json!({
        "clusterPair": "far", "adminClusterPair": "", "namespaces": [namespace], "includeResources": true,
        "includeVolumes": null, "selectors": null, "excludeSelectors": null, "namespaceSelectors": null,
        "excludeResourceTypes": null, "includeOptionalResourceTypes": null, "transformSpecs": null,
        "preExecRule": "", "postExecRule": "", "startApplications": null, "skipDeletedNamespaces": null,
    });
    json!({"metadata": {"finalizers": ["stork.libopenstorage.org/finalizer-cleanup"]}, "spec": spec, "status": status})
}

#[test]
fn inline_credentials_work_and_stay_put() {
    let scene = Scene::new("inline");
    let token = text(&DST.kubeconfig()["users"][0]["user"]["token"]).to_owned();
    scene.src.create("ClusterPair", "far", inline_pair(&DST.kubeconfig()));
    scene.src.create("ConfigMap", "settings", data("1"));
    scene.src.create("Migration", "run", stored_migration(&scene.name, json!({})));

    let ended = Run { place: scene.src.clone(), name: "run".into() }.end().succeeded();
    assert_eq!(ended.with_status("Successful"), ["ConfigMap/settings"]);
    let pair = scene.src.wait("ClusterPair", "far", |pair| pair["status"]["storageStatus"] == "Ready");
    assert_eq!(pair["status"]["remoteStorageId"], uid(&DST.cluster().get("Namespace", ADMIN)));
    let shown = drover(&format!("get pairs -o yaml -n {}", scene.name)).unwrap();
    assert!(![shown, ended.0.to_string(), scene.src.events("far")].concat().contains(&token));
}

#[test]
fn exclusive_a_run_works_on_storks_own_crds_beside_malformed_objects() {
    // The destination has no daemon, so here it is the source.
    let scene = Scene::alone("schemaless");
    let here = DST.within(&format!("{}-back", scene.name));
    scene.open(&here);
    scene.discard_later(&SRC.cluster(), "Namespace", &here.namespace);
    let definitions = ["Migration", "ClusterPair", "Rule"]
        .map(|kind| scene.define(&here, &format!("{STORK}/{kind}"), json!({})));
    here.create("ConfigMap", "settings", data("1"));
    here.create("ClusterPair", "far", inline_pair(&SRC.kubeconfig()));
    here.create("ClusterPair", "garbled", json!({"spec": {"config": 7}, "status": []}));
    here.create("Migration", "garbled", json!({"spec": {"namespaces": "all"}, "status": 7}));
    let entry = json!({"group": "core", "version": "v1", "kind": "Service", "name": "web", "status": "Successful", "transformedBy": ""});
    let finished = json!({"stage": "Final", "status": "Successful", "resources": [entry], "volumes": null, "summary": null});
    let old = here.create("Migration", "old", stored_migration(&here.namespace, finished));
    let blank =
        json!({"stage": "", "status": "", "resources": null, "volumes": null, "finishTimestamp": null});
    let new = here.create("Migration", "new", stored_migration(&here.namespace, blank));

    let mut daemon = Daemon::on_destination(&scene, &[("DROVER_WATCH_SELECTOR", "")]);
    let run = |name: &str| Run { place: here.clone(), name: name.into() }.end();
    run("new").succeeded();
    run("garbled").failed(&["spec.namespaces is not valid"]);
    assert!(SRC.within(&here.namespace).has("ConfigMap", "settings"));
    here.wait("ClusterPair", "far", |pair| pair["status"]["schedulerStatus"] == "Ready");
    here.wait("ClusterPair", "garbled", |pair| pair["status"]["schedulerStatus"] == "Error");
    let released =
        |name| here.wait("Migration", name, |migration| migration["metadata"]["finalizers"].is_null());
    assert_eq!([&released("old")["status"], &released("new")["spec"]], [&old["status"], &new["spec"]]);
    assert_mentions(
        &drover(&format!("get migrations --context dst -n {}", here.namespace)).unwrap(),
        &["old", "Successful"],
    );
    released("garbled");

    assert!(daemon.terminate().success());
    for name in definitions {
        assert_eq!(DST.cluster().get(CRD, &name)["metadata"]["generation"], 1);
    }
    DST.cluster().delete(CRD, "applicationregistrations.stork.libopenstorage.org");
}

#[test]
fn runs_wait_while_a_live_stork_holds_its_lock_unless_overridden() {
    let scene = Scene::new("lock");
    let now = format!("{:.6}", jiff::Timestamp::now());
    scene.src.create(
        "Lease",
        "stork",
        json!({"spec": {"holderIdentity": "stork-0", "leaseDurationSeconds": 3600, "renewTime": now}}),
    );
    let lock = ("DROVER_STORK__LOCK_NAMESPACE", scene.name.as_str());
    let daemon = Daemon::start(&scene, &[lock, ("DROVER_STORK__WAIT_FOR_LOCK", "false")]);
    scene.migrate(json!({})).succeeded();

    let daemon = daemon.kill_and_replace(&scene, &[lock]);
    let run = scene.start(json!({}));
    until("the reason", || run.place.events(&run.name).contains("a live Stork holds its leader lock"));
    assert!(run.status().is_null() && daemon.log().contains("stork.wait_for_lock"));
    scene.src.patch("Lease", "stork", json!({"spec": {"leaseDurationSeconds": 1}}));
    run.end().succeeded();
}
