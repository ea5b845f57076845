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
    assert_eq!(ended.with_status("Skipped"), ["ConfigMap/cloud", "Deployment/running"]);
    assert_eq!(
        scene.dst.names("ConfigMap"),
        ["cloud", "kube-root-ca.crt", "of-another-source", "relabelled", "resident", "unselected"]
    );
    assert_eq!(scene.dst.names("Deployment"), ["running"]);
    assert!(scene.dst.has("Secret", "of-an-excluded-kind") && scene.dst.has("ServiceAccount", "account"));
    scene.dst.patch("ConfigMap", "cloud", json!({"metadata": {"finalizers": null}}));
}
