//! A destination that resists, or a source that cannot be read in full.

use crate::lab::*;

#[test]
fn a_dead_admission_webhook_is_named_and_the_rest_carries_on() {
    let scene = Scene::new("admission");
    scene.create_outside(
        &DST.cluster(),
        "ValidatingWebhookConfiguration",
        &scene.name,
        super::webhook(&scene, "absent"),
    );
    scene.src.create("ConfigMap", "checked", labelled(data("1"), "checked", "yes"));
    scene.src.create("Deployment", "web", workload(1, idle_pod("web")));
    scene
        .migrate(json!({}))
        .failed_only(&["ConfigMap/checked"])
        .says("ConfigMap/checked", &["check.drover.test", "gave up"]);
    assert!(scene.dst.has("Deployment", "web"));
}

#[test]
fn a_quota_refuses_its_excess_and_is_never_loosened() {
    let scene = Scene::new("quota");
    scene.open(&scene.dst);
    let quota = |secrets: &str| json!({"spec": {"hard": {"secrets": secrets}}});
    ["a", "b"].iter().for_each(|name| drop(scene.src.create("Secret", name, json!({}))));
    scene.src.create("ResourceQuota", "quota", quota("9"));
    scene.dst.create("ResourceQuota", "quota", quota("0"));
    scene
        .migrate(json!({}))
        .failed_only(&["ResourceQuota/quota", "Secret/a", "Secret/b"])
        .says("Secret/a", &["exceeded quota"]);
    assert_eq!(scene.dst.get("ResourceQuota", "quota")["spec"]["hard"]["secrets"], "0");
}

#[test]
fn movers_fit_a_quota_and_a_limit_range() {
    let scene = Scene::new("ranges");
    scene.claim_with("data", &[("file", b"kept")]);
    scene.open(&scene.dst);
    let hard = json!({"limits.cpu": "500m", "limits.memory": "512Mi", "requests.cpu": "500m", "services.nodeports": "0"});
    scene.dst.create("ResourceQuota", "quota", json!({"spec": {"hard": hard}}));
    scene.dst.create(
        "LimitRange",
        "range",
        json!({"spec": {"limits": [{"type": "Container", "max": {"cpu": "500m", "memory": "512Mi"}}]}}),
    );
    assert_eq!(scene.migrate(json!({})).succeeded().volume()["transport"], "Tunnel");
}

#[test]
fn a_dying_object_is_skipped_at_the_source_and_waited_for_on_the_destination() {
    let scene = Scene::new("dying");
    let held = merged(data("1"), json!({"metadata": {"finalizers": ["drover.test/hold"]}}));
    scene.open(&scene.dst);
    scene.src.create("ConfigMap", "blocked", data("1"));
    let dying = [(&scene.src, "dying"), (&scene.dst, "blocked")];
    for (place, name) in dying {
        place.create("ConfigMap", name, held.clone());
        place.discard("ConfigMap", name);
    }
    let ended = scene
        .migrate(json!({}))
        .failed_only(&["ConfigMap/blocked"])
        .says("ConfigMap/blocked", &["drover.test/hold"]);
    assert_eq!(ended.with_status("Skipped"), ["ConfigMap/dying"]);

    DST.cluster().discard("Namespace", &scene.name);
    scene.migrate(json!({})).failed(&["Namespace", "being deleted on the destination"]);
    for (place, name) in dying {
        place.patch("ConfigMap", name, json!({"metadata": {"finalizers": null}}));
    }
}

#[test]
fn exclusive_a_broken_api_group_is_reported_and_the_others_move() {
    let scene = Scene::alone("aggregated");
    let (group, here) = (format!("{}.test", scene.name), SRC.cluster());
    let backend = json!({"namespace": scene.name, "name": "absent"});
    let spec = json!({"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": backend});
    scene.create_outside(&here, "APIService", &format!("v1.{group}"), json!({"spec": spec}));
    here.wait("APIService", &format!("v1.{group}"), |service| {
        service["status"]["conditions"][0]["status"] == "False"
    });
    scene.src.create("ConfigMap", "settings", data("1"));

    scene
        .migrate(json!({"purgeDeletedResources": true}))
        .failed_only(&["*/*"])
        .says("*/*", &[&group, "unknown"]);
    assert!(scene.dst.has("ConfigMap", "settings"));
    here.delete("APIService", &format!("v1.{group}"));
}
