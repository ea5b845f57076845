//! Objects that are changed on a side that has run, and those that the source has lost.

use super::*;

#[test]
fn a_rerun_keeps_what_a_side_that_has_run_has_changed_unless_it_is_named() {
    let scene = Scene::new("edited");
    scene.claim_with("scratch", &[("file", b"kept")]);
    scene.src.create("Deployment", "web", workload(1, idle_pod("web")));
    for name in ["theirs", "both", "ours", "lost"] {
        scene.src.create("ConfigMap", name, json!({"data": {"key": "old", "other": "old"}}));
    }
    scene.migrate(json!({})).succeeded();
    for replicas in [1, 0] {
        scene.dst.patch("Deployment", "web", json!({"spec": {"replicas": replicas}}));
    }
    fs::write(scene.dst.volume("scratch").join("orders"), "the only copy").unwrap();
    scene.dst.patch("ConfigMap", "theirs", json!({"data": {"other": null}}));
    ["both", "lost"].into_iter().for_each(|name| drop(scene.dst.patch("ConfigMap", name, data("there"))));
    ["both", "ours"].into_iter().for_each(|name| drop(scene.src.patch("ConfigMap", name, data("here"))));
    scene.src.delete("ConfigMap", "lost");
    scene.src.delete(CLAIM, "scratch");

    let purge = json!({"purgeDeletedResources": true});
    let ended = scene.migrate(purge.clone()).failed_only(&["ConfigMap/both"]);
    assert_eq!(
        ended.with_status("Skipped"),
        ["ConfigMap/lost", "ConfigMap/theirs", "PersistentVolumeClaim/scratch"]
    );
    ended
        .says("ConfigMap/both", &["make them agree", "ConfigMap/both to spec.overwriteStarted"])
        .says("ConfigMap/theirs", &["has been changed on the destination", "is kept"])
        .says("PersistentVolumeClaim/scratch", &["has taken writes, such as to orders"]);
    assert_eq!(["both", "ours", "lost"].map(|name| value(&scene.dst, name)), ["there", "here", "there"]);
    assert_eq!(scene.dst.get("ConfigMap", "theirs")["data"], json!({"key": "old"}));
    scene.assert_no_movers();

    let named = ["ConfigMap/both", "ConfigMap/theirs", "ConfigMap/lost", "PersistentVolumeClaim/scratch"];
    let ended = scene.migrate(merged(purge, json!({"overwriteStarted": named}))).succeeded();
    assert_eq!(ended.with_status("Purged"), named[2..]);
    assert_eq!(
        [value(&scene.dst, "both"), scene.dst.get("ConfigMap", "theirs")["data"]["other"].take()],
        ["here", "old"]
    );
}

#[test]
fn a_cutover_carries_deletions_and_spares_claims() {
    let scene = Scene::new("retired");
    scene.claim_with("old", &[("file", b"kept")]);
    let owner = scene.src.create("Deployment", "old", workload(1, idle_pod("old")));
    scene.src.patch(CLAIM, "old", owned_by(json!({}), &owner));
    scene.src.create(
        "RoleBinding",
        "guest",
        binding("ClusterRole", "admin", json!([account("default", "guest")])),
    );
    let everywhere = binding("ClusterRole", "view", json!([account(&scene.name, "default")]));
    scene.create_outside(&SRC.cluster(), "ClusterRoleBinding", &scene.name, everywhere);
    scene.discard_later(&DST.cluster(), "ClusterRoleBinding", &scene.name);
    scene.migrate(json!({})).succeeded();
    SRC.cluster().delete("ClusterRoleBinding", &scene.name);
    scene.dst.create("ConfigMap", "its-own", data("theirs"));
    [(CLAIM, "old"), ("Deployment", "old"), ("RoleBinding", "guest")]
        .into_iter()
        .for_each(|(kind, name)| scene.src.delete(kind, name));

    scene.dst.patch("Deployment", "old", json!({"spec": {"replicas": 1}}));
    let plan = scene.migrate(json!({"cutover": true, "dryRun": true})).0;
    assert_mentions(&plan["plan"].to_string(), &["/old runs there, and may need it"]);
    scene.dst.patch("Deployment", "old", json!({"spec": {"replicas": 0}}));

    let ended = scene.migrate(json!({"cutover": true})).succeeded();
    until("its dependents to be let go", || !scene.dst.has("Deployment", "old"));
    assert!(scene.dst.get(CLAIM, "old")["metadata"]["ownerReferences"].is_null());
    assert!(DST.cluster().get("ClusterRoleBinding", &scene.name)["subjects"].is_null());
    assert_eq!(ended.with_status("Purged"), ["Deployment/old", "RoleBinding/guest"]);
    ended.says("PersistentVolumeClaim/old", &["not purged", "it is a claim"]);
    assert!(
        scene.dst.has(CLAIM, "old")
            && scene.dst.has("ConfigMap", "its-own")
            && !scene.dst.has("RoleBinding", "guest")
    );
}
