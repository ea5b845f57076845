//! Later runs: updating in place, conflicts and owners.

use crate::lab::*;

#[test]
fn a_later_run_writes_only_what_differs_and_does_so_in_place() {
    let scene = Scene::new("converge");
    let proxy = Proxy::to(&DST, |_| Fault::None);
    let spec = proxy.pair(&scene);
    scene.src.create(
        "ConfigMap",
        "changed",
        labelled(json!({"data": {"kept": "1", "lost": "1"}}), "lost", "yes"),
    );
    scene.src.create("ConfigMap", "drifted", data("1"));
    scene.src.create("Secret", "password", data("MQ=="));
    scene.src.create("ServiceAccount", "web", json!({"imagePullSecrets": [{"name": "registry"}]}));
    scene.src.create("Service", "web", merged(service("web"), json!({"spec": {"type": "NodePort"}})));
    scene.src.create("Deployment", "web", workload(2, idle_pod("web")));
    scene.src.create("StatefulSet", "db", workload(1, idle_pod("db")));
    scene.src.create("PodDisruptionBudget", "web", json!({"spec": {"maxUnavailable": 1, "selector": {}}}));
    scene.src.create("Pod", "bare", idle_pod("bare"));
    scene.migrate(spec.clone()).succeeded();
    let first = scene.dst.get("ConfigMap", "changed");
    assert_eq!(annotation(&first, "stork.libopenstorage.org/migrationName"), format!("{}-0", scene.name));

    proxy.forget();
    assert_eq!(scene.migrate(spec.clone()).succeeded().count("numOfUnchangedResources"), 9);
    assert_eq!(proxy.seen(|seen| seen.writes()).iter().map(|seen| &seen.url).collect::<Vec<_>>(), [""; 0]);

    scene.src.patch(
        "ConfigMap",
        "changed",
        json!({"metadata": {"labels": null}, "data": {"lost": null, "new": "1"}}),
    );
    scene.dst.patch("ConfigMap", "drifted", data("2"));
    scene.migrate(spec).succeeded();
    let second = scene.dst.get("ConfigMap", "changed");
    assert_eq!((uid(&second), &second["data"]), (uid(&first), &json!({"kept": "1", "new": "1"})));
    assert!(second["metadata"]["labels"].is_null());
    assert_eq!(scene.dst.get("ConfigMap", "drifted")["data"]["key"], "1");
    assert_eq!(
        proxy.seen(|seen| seen.writes()).iter().map(|seen| &seen.method).collect::<Vec<_>>(),
        ["PUT", "PUT", "PATCH"],
        "the last is of the record of arrivals"
    );
}

#[test]
fn an_immutable_change_recreates_the_object_and_spares_its_claims() {
    let scene = Scene::new("immutable");
    let objects = |version: &str| {
        let template =
            merged(claim(), json!({"metadata": {"name": "data"}, "spec": {"storageClassName": "late"}}));
        let policy = json!({"whenDeleted": "Delete", "whenScaled": "Delete"});
        let set = json!({"spec": {"serviceName": version, "volumeClaimTemplates": [template], "persistentVolumeClaimRetentionPolicy": policy}});
        // The server quotes a Job's template when it refuses a change.
        let quoted = annotated(idle_pod(version), "note", "exceeded quota per Pod, already allocated");
        let job = json!({"spec": {"suspend": true, "template": merged(quoted, json!({"spec": {"restartPolicy": "Never"}}))}});
        [
            ("Job", job),
            ("Deployment", workload(1, idle_pod(version))),
            ("ConfigMap", merged(data(version), json!({"immutable": true}))),
            ("RoleBinding", binding("ClusterRole", version, json!([account(&scene.name, "default")]))),
            ("StatefulSet", merged(workload(1, idle_pod("db")), set)),
        ]
    };
    objects("view").into_iter().for_each(|(kind, body)| drop(scene.src.create(kind, "app", body)));
    let is_owned = |claim: &Value| !claim["metadata"]["ownerReferences"].is_null();
    scene.src.wait(CLAIM, "data-app-0", is_owned);
    let with_jobs = json!({"includeOptionalResourceTypes": ["Job"]});
    scene.migrate(with_jobs.clone()).succeeded();
    let kept = scene.dst.get(CLAIM, "data-app-0");
    assert_eq!(
        scene.dst.get("StatefulSet", "app")["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"],
        "Retain"
    );

    for (kind, body) in objects("edit") {
        scene.src.delete(kind, "app");
        scene.src.create(kind, "app", body);
    }
    scene.migrate(merged(with_jobs, json!({"excludeResourceTypes": [CLAIM]}))).succeeded();
    assert_eq!(scene.dst.get("Job", "app")["spec"]["template"]["metadata"]["labels"]["app"], "edit");
    assert_eq!(scene.dst.get("Deployment", "app")["spec"]["selector"]["matchLabels"]["app"], "edit");
    assert_eq!(scene.dst.get("ConfigMap", "app")["data"]["key"], "edit");
    assert_eq!(scene.dst.get("RoleBinding", "app")["roleRef"]["name"], "edit");
    assert_eq!(scene.dst.get("StatefulSet", "app")["spec"]["serviceName"], "edit");
    let now = scene.dst.get(CLAIM, "data-app-0");
    assert!(uid(&now) == uid(&kept) && now["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn somebody_elses_object_is_left_unless_the_spec_says_otherwise() {
    let scene = Scene::new("conflict");
    scene.open(&scene.dst);
    for (name, theirs) in [
        ("same", data("ours")),
        ("differs", data("theirs")),
        ("frozen", merged(data("theirs"), json!({"immutable": true}))),
    ] {
        scene.src.create("ConfigMap", name, data("ours"));
        scene.dst.create("ConfigMap", name, theirs);
    }
    let value = |name| scene.dst.get("ConfigMap", name)["data"]["key"].clone();

    scene
        .migrate(json!({}))
        .failed_only(&["ConfigMap/differs", "ConfigMap/frozen"])
        .says("ConfigMap/differs", &["onConflict"]);
    assert_eq!(scene.migrate(json!({"onConflict": "Skip"})).succeeded().count("numOfSkippedResources"), 2);
    assert_eq!(value("differs"), "theirs");
    scene.migrate(json!({"onConflict": "Overwrite"})).failed_only(&["ConfigMap/frozen"]);
    assert_eq!([value("differs"), value("frozen")], ["ours", "theirs"]);
}

#[test]
fn a_started_workload_is_parked_again_only_by_name() {
    let scene = Scene::new("started");
    scene.src.create("Deployment", "web", workload(2, idle_pod("web")));
    scene.migrate(json!({"startApplications": true})).succeeded();
    let replicas = || scene.dst.get("Deployment", "web")["spec"]["replicas"].clone();

    scene.migrate(json!({})).failed_only(&["Deployment/web"]).says("Deployment/web", &["overwriteStarted"]);
    assert_eq!(replicas(), 2);
    scene.migrate(json!({"overwriteStarted": ["Deployment/web"]})).succeeded();
    assert_eq!(replicas(), 0);
}

#[test]
fn owners_are_relinked_and_what_they_rebuild_stays_behind() {
    let scene = Scene::new("owners");
    let kind = scene.kind("Database");
    scene.define(&scene.src, &kind, json!({}));
    let owner = scene.src.create(&kind, "orders", json!({}));
    let staying = scene.src.create(
        "ConfigMap",
        "staying",
        annotated(data("1"), "stork.libopenstorage.org/skip-resource", "true"),
    );
    scene.src.create("Secret", "password", owned_by(data("MQ=="), &owner));
    scene.src.create("Secret", "orphan", owned_by(data("MQ=="), &staying));
    scene.src.create("Service", "rebuilt", controlled_by(service("db"), &owner));
    let kept = annotated(service("db"), "stork.libopenstorage.org/skip-owner-ref-check", "true");
    scene.src.create("Service", "kept", controlled_by(kept, &owner));

    let ended = scene.migrate(json!({})).succeeded().says("Secret/orphan", &["ConfigMap staying"]);
    assert_eq!(ended.with_status("Skipped"), ["ConfigMap/staying", "Service/rebuilt"]);
    let owner_of = |kind, name| scene.dst.get(kind, name)["metadata"]["ownerReferences"][0]["uid"].clone();
    assert_eq!(
        [owner_of("Secret", "password"), owner_of("Service", "kept")],
        [uid(&scene.dst.get(&kind, "orders")); 2]
    );
    assert!(owner_of("Secret", "orphan").is_null());

    let ended = scene.migrate(json!({"ignoreOwnerReferencesCheck": true})).succeeded();
    assert_eq!([ended.count("totalNumberOfResources"), ended.count("numOfUnchangedResources")], [6, 5]);
    assert!(scene.dst.has("Service", "rebuilt"));
}
