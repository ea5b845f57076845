//! `purgeDeletedResources`.

use crate::lab::*;

#[test]
fn purge_deletes_only_what_this_source_put_there_within_this_runs_filters() {
    let scene = Scene::new("purge");
    let chosen = |body| labelled(body, "app", "shop");
    let lost = [
        ("ConfigMap", "lost", chosen(data("1"))),
        ("ConfigMap", "unselected", data("1")),
        ("ConfigMap", "of-another-source", chosen(data("1"))),
        ("ConfigMap", "cloud", chosen(data("1"))),
        ("Secret", "of-an-excluded-kind", chosen(json!({}))),
        ("ServiceAccount", "account", chosen(json!({}))),
        ("Deployment", "parked", chosen(workload(1, idle_pod("parked")))),
        ("Deployment", "running", chosen(workload(1, idle_pod("running")))),
        ("Pod", "bare", idle_pod("shop")),
    ];
    lost.iter().for_each(|(kind, name, body)| drop(scene.src.create(kind, name, body.clone())));
    scene.src.create("ConfigMap", "relabelled", chosen(data("1")));
    scene.migrate(json!({})).succeeded();
    lost.iter().for_each(|(kind, name, _)| scene.src.delete(kind, name));
    scene.src.patch("ConfigMap", "relabelled", json!({"metadata": {"labels": null}}));
    scene.dst.create("ConfigMap", "resident", chosen(data("1")));
    scene.dst.patch(
        "ConfigMap",
        "of-another-source",
        annotated(json!({}), "drover.io/source-cluster", "another"),
    );
    scene.dst.patch("ConfigMap", "cloud", json!({"metadata": {"finalizers": ["drover.test/bucket"]}}));
    scene.dst.patch("Deployment", "running", json!({"spec": {"replicas": 1}}));

    assert_eq!(scene.migrate(json!({})).succeeded().count("numOfPurgedResources"), 0);
    let spec = json!({"purgeDeletedResources": true, "selectors": {"app": "shop"}, "excludeResourceTypes": ["Secret"]});
    let ended = scene.migrate(spec).succeeded();
    assert_eq!(
        ended.with_status("Purged"),
        ["ConfigMap/drover-pod-bare", "ConfigMap/lost", "Deployment/parked"]
    );
    assert_eq!(
        ended.with_status("Skipped"),
        ["ConfigMap/cloud", "Deployment/running", "ServiceAccount/account"]
    );
    assert_eq!(
        scene.dst.names("ConfigMap"),
        [
            "cloud",
            "drover-arrivals",
            "kube-root-ca.crt",
            "of-another-source",
            "relabelled",
            "resident",
            "unselected"
        ]
    );
    assert_eq!(scene.dst.names("Deployment"), ["running"]);
    assert!(scene.dst.has("Secret", "of-an-excluded-kind") && scene.dst.has("ServiceAccount", "account"));
    scene.dst.patch("ConfigMap", "cloud", json!({"metadata": {"finalizers": null}}));
}

#[test]
fn purge_spares_a_claim_that_has_been_started_by_any_means() {
    let scene = Scene::new("claims");
    let user =
        |claim| workload(1, merged(pod_on(claim, claim), json!({"spec": {"schedulerName": "nobody"}})));
    let add = |name| {
        scene.claim_with(name, &[]);
        scene.src.create("Deployment", name, labelled(user(name), "app", name));
        scene.src.patch(CLAIM, name, labelled(json!({}), "app", name));
    };
    ["by-run", "by-hand", "never"].into_iter().for_each(add);
    scene.migrate(json!({"excludeSelectors": {"app": "by-run"}})).succeeded();
    scene.migrate(json!({"selectors": {"app": "by-run"}, "startApplications": true})).succeeded();
    scene.dst.delete("Deployment", "by-run");
    scene.dst.patch("Deployment", "by-hand", json!({"spec": {"replicas": 1}}));
    for name in ["by-run", "by-hand", "never"] {
        scene.src.delete("Deployment", name);
        scene.src.delete(CLAIM, name);
    }
    let purge = || scene.migrate(json!({"purgeDeletedResources": true})).succeeded().with_status("Purged");
    assert_eq!(purge(), ["Deployment/never", "PersistentVolumeClaim/never"]);
    scene.dst.delete("Deployment", "by-hand");
    until("its pod to go", || scene.dst.list("Pod").is_empty());
    assert_eq!(purge(), [""; 0]);
}

#[test]
fn a_job_or_pod_that_has_since_finished_is_not_left_to_run_again() {
    let scene = Scene::new("finished");
    scene.src.create("Job", "once", job(idle_pod("once")));
    scene.src.create("Pod", "bare", idle_pod("bare"));
    let spec = json!({"includeOptionalResourceTypes": ["Job"]});
    scene.migrate(spec.clone()).succeeded();
    for pod in scene.src.names("Pod") {
        scene.src.patch("Pod", &format!("{pod}/status"), json!({"status": {"phase": "Succeeded"}}));
    }
    scene.src.wait("Job", "once", |job| !job["status"]["completionTime"].is_null());
    scene.migrate(spec).succeeded();
    assert_mentions(&scene.activate().unwrap(), &["Nothing"]);
}
