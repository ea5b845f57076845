//! Each object moves, or is listed with the reason why not.

use super::*;

#[test]
fn neither_a_name_nor_just_any_owner_keeps_an_object_back_and_what_stays_is_listed() {
    let scene = Scene::new("evidence");
    let secret = || json!({"stringData": {"token": "a user's own"}});
    for name in ["default-token-git", "builder-dockercfg-ci", "app-token-registry"] {
        scene.src.create("Secret", name, secret());
    }
    let pull_secrets = json!([{"name": "app-token-registry"}]);
    scene.src.create("ServiceAccount", "app", json!({"imagePullSecrets": pull_secrets}));
    scene.src.create("ServiceAccount", "builder", json!({}));
    scene.src.create("Role", "system:ours", json!({}));
    let web = scene.src.create("Deployment", "web", workload(1, idle_pod("web")));
    scene.src.create("Service", "web", controlled_by(service("web"), &web));
    let widget = scene.kind("Widget");
    scene.define(&scene.src, &widget, json!({}));
    let owner = scene.src.create(&widget, "one", json!({}));
    scene.src.create("Service", "linked", owned_by(service("web"), &owner));
    scene.src.create("Service", "made", controlled_by(service("web"), &owner));
    scene.src.create("Lease", "lock", json!({}));
    scene.src.create("ConfigMap", "unwanted", labelled(data("1"), "part", "other"));
    scene.src.create("LimitRange", "limits", json!({}));
    until("a pod", || scene.src.names("Pod").len() == 1);

    let spec = json!({"excludeSelectors": {"part": "other"}, "excludeResourceTypes": ["LimitRange"]});
    let ended = scene.migrate(spec).succeeded().says("Service/made", &["Widget one, will make it again"]);
    assert_eq!(scene.dst.names("Secret"), scene.src.names("Secret"));
    assert_eq!(scene.dst.names("Service"), ["linked", "web"]);
    assert!(scene.dst.has("ServiceAccount", "builder") && scene.dst.has("Role", "system:ours"));
    assert_eq!(scene.dst.get("ServiceAccount", "app")["imagePullSecrets"], pull_secrets);
    assert_eq!(
        scene.dst.get("Service", "web")["metadata"]["ownerReferences"][0]["uid"],
        uid(&scene.dst.get("Deployment", "web"))
    );

    let entries =
        items(&ended.0["resources"]).iter().map(|entry| (text(&entry["kind"]), text(&entry["name"])));
    let counted = items(&ended.0["plan"]["leftBehind"]).iter().flat_map(|some| {
        items(&some["names"]).iter().map(|path| (text(&some["kind"]), text(path).split_once('/').unwrap().1))
    });
    let accounted: Vec<_> = entries.chain(counted).collect();
    let kinds = "Secret ServiceAccount Role Deployment ReplicaSet Pod Service Endpoints EndpointSlice ConfigMap Lease LimitRange";
    for kind in kinds.split(' ') {
        for name in scene.src.names(kind) {
            assert!(accounted.contains(&(kind, &name)), "nothing is said of {kind} {name}: {:#}", ended.0);
        }
    }
}

#[test]
fn finished_work_is_announced_and_a_missing_referent_blocks_a_cutover() {
    let scene = Scene::new("refers");
    let indexed = json!({"completionMode": "Indexed", "completions": 2, "managedBy": "example.com/nobody"});
    scene.src.create("Job", "bill", with_spec(job(idle_pod("bill")), indexed));
    scene.src.patch("Job", "bill/status", json!({"status": {"succeeded": 1, "completedIndexes": "0"}}));
    let (issuer, certificate) = (scene.kind("ClusterIssuer"), scene.kind("Certificate"));
    for place in [&scene.dst, &scene.src] {
        scene.define(place, &issuer, json!({"scope": "Cluster"}));
    }
    scene.define(&scene.src, &certificate, json!({}));
    SRC.cluster().create(&issuer, "ca", json!({}));
    scene.src.create(
        &certificate,
        "web",
        json!({"spec": {"issuerRef": {"kind": "ClusterIssuer", "name": "ca"}}}),
    );

    plan(&scene, "--jobs").finds("Warning", "Jobs", &["indexes 0 have completed"]);
    scene.src.delete("Job", "bill");
    scene.migrate(cutover()).failed(&["Certificate", "refers to ClusterIssuer ca"]);
    DST.cluster().create(&issuer, "ca", json!({}));
    scene.migrate(cutover()).succeeded();
}

#[test]
fn a_deny_never_moves_without_its_allow() {
    let scene = Scene::new("policies");
    let from_outside =
        json!({"podSelector": {}, "ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}]});
    scene.src.create("NetworkPolicy", "deny", labelled(json!({"spec": {"podSelector": {}}}), "part", "web"));
    scene.src.create("NetworkPolicy", "allow", json!({"spec": from_outside}));
    scene.src.create("Deployment", "web", labelled(workload(1, idle_pod("web")), "part", "web"));

    plan(&scene, "--cutover --selector part=web").finds(
        "Blocker",
        "Unmoved",
        &["/allow", "may deny what it allows"],
    );
    scene.migrate(json!({})).succeeded().says("NetworkPolicy/allow", &["names address ranges"]);
    assert_eq!(scene.dst.names("NetworkPolicy"), ["allow", "deny"]);
}

#[test]
fn a_field_that_the_destination_drops_without_a_word_is_named() {
    let scene = Scene::new("dropped");
    scene.src.create("StatefulSet", "db", workload(0, pod("db")));
    // Its feature gate is off.
    let add = |field: &str, value: Value| json!({"op": "add", "path": format!("/spec/template/spec/{field}"), "value": value});
    let patch = json!([add("hostnameOverride", "db".into()), add("hostNetwork", false.into())]);
    let spec = scene.transform("apps/v1/StatefulSet", patch);
    let field = ".spec.template.spec.hostnameOverride";
    scene.migrate(merged(cutover(), spec.clone())).failed(&["the destination drops", field]);
    let ended = scene.migrate(spec).succeeded().says("StatefulSet/db", &["the destination drops", field]);
    assert!(!ended.0.to_string().contains("hostNetwork"), "{:#}", ended.0);
}

#[test]
fn objects_at_the_limits_of_size_move_and_converge_and_are_parked_and_started() {
    let scene = Scene::new("full");
    let full = |body| annotated(body, "notes", &"x".repeat((256 << 10) - 300));
    scene.src.create("ConfigMap", "full", full(data(&"x".repeat((1 << 20) - 3))));
    scene.src.create("Deployment", "web", full(workload(1, server(pod("web")))));
    scene.src.running("web", 1);

    scene.migrate(json!({})).succeeded();
    assert_eq!(replicas(&scene.dst, "web"), 0);
    assert_eq!(scene.migrate(json!({})).succeeded().count("numOfUnchangedResources"), 2);
    scene.src.patch("ConfigMap", "full", data("small"));
    scene.migrate(cutover()).succeeded();
    assert_eq!([replicas(&scene.src, "web"), replicas(&scene.dst, "web")], [0, 1]);
    let copy = scene.dst.get("ConfigMap", "full");
    assert_eq!((text(&copy["data"]["key"]), annotation(&copy, "notes").len()), ("small", (256 << 10) - 300));
}
