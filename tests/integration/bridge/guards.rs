//! What is not bridged.

use super::*;

#[test]
fn what_cannot_be_bridged_safely_blocks_the_cutover_until_it_is_left_out() {
    let scene = Scene::new("unsafe-bridge");
    let mut meshed = pod("meshed");
    meshed["spec"]["containers"][0]["name"] = "istio-proxy".into();
    for (app, pod) in [("dns", pod("dns")), ("meshed", meshed), ("plain", pod("plain"))] {
        scene.src.create("Deployment", app, workload(0, pod));
        scene.src.create("Service", app, service(app));
    }
    scene.src.patch("Service", "dns", json!({"spec": {"ports": [{"port": 53, "protocol": "UDP"}]}}));
    plan(&scene, "--cutover --bridge --bridge-back nowhere/db")
        .finds("Blocker", "Bridge", &["/dns", "port 53 is UDP", "--no-bridge"])
        .finds("Blocker", "Bridge", &["/meshed", "identity"])
        .finds("Blocker", "Bridge", &["nowhere/db", "include"]);
    scene.migrate(bridged(json!({}))).failed(&["the source was not touched", "2 blockers"]);
    assert_eq!(scene.src.bridge_parts(), [""; 0]);

    let plan = plan(&scene, &format!("--cutover --bridge --no-bridge {0}/dns,{0}/meshed", scene.name));
    assert_eq!((&plan.report["counts"]["blockers"], items(&plan.report["bridges"]).len()), (&json!(0), 1));
    scene.migrate(json!({"bridge": true})).failed(&["spec.bridge applies only to a cutover"]);
    scene
        .migrate(bridged(json!({"bridgeOptions": {"exlude": []}})))
        .failed(&["bridgeOptions.exlude", "exclude"]);
}

#[test]
fn a_tenant_bridges_nothing_of_another_namespace() {
    let scene = Scene::new("tenant-bridge");
    let other = scene.sibling("neighbour");
    other.src.create("Service", "db", service("db"));
    scene.src.create("ConfigMap", "settings", data(&format!("db.{}.svc", other.name)));
    drover(&format!("pair dst --to dst -n {}", scene.name)).unwrap();
    let include = json!({"bridgeOptions": {"include": [format!("{}/db", other.name)]}});
    scene.start_in(&scene.name, bridged(include)).end().failed(&["this run may reach"]);
    let ended = scene.start_in(&scene.name, bridged(json!({}))).end().succeeded();
    assert_mentions(&ended.0["plan"]["findings"].to_string(), &["a tenant cannot bridge"]);
    assert!(other.src.bridge_parts().is_empty() && !DST.cluster().has("Namespace", &other.name));
}

#[test]
fn a_stranger_with_the_name_of_a_service_that_stays_is_a_finding() {
    let scene = Scene::new("namesake");
    let other = scene.sibling("twice");
    other.open(&other.dst);
    other.src.create("Service", "db", service("db"));
    other.dst.create(
        "Service",
        "db",
        json!({"spec": {"type": "ExternalName", "externalName": "db.invalid"}}),
    );
    scene.src.create("ConfigMap", "settings", data(&format!("db.{}.svc", other.name)));
    plan(&scene, "--cutover --bridge --no-bridge some/typo")
        .finds("Warning", "Bridge", &["/db", "the destination's own"])
        .finds("Warning", "Bridge", &["some/typo", "exclude"]);
    plan(&scene, &format!("--cutover --bridge --bridge-back {}/db", other.name)).finds(
        "Blocker",
        "Bridge",
        &["/db", "the destination's own"],
    );
}

#[test]
fn a_quota_with_no_room_for_a_relays_service_is_a_blocker() {
    let scene = Scene::new("tight-bridge");
    scene.src.create("Deployment", "web", workload(0, pod("web")));
    scene.src.create("Service", "web", service("web"));
    scene.src.create("ResourceQuota", "services", json!({"spec": {"hard": {"services": 1}}}));
    scene.src.wait("ResourceQuota", "services", |quota| quota["status"]["used"]["services"] == "1");
    plan(&scene, "--cutover --bridge").finds("Blocker", "Quota", &["the relays", "services"]);
}
