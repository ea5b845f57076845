//! Services keep their addresses and ports.

use crate::lab::*;

fn with(spec: Value) -> Value {
    merged(service("web"), json!({"spec": spec}))
}

fn on_port(port: u16) -> Value {
    with(json!({"type": "NodePort", "ports": [{"name": "web", "port": 80, "nodePort": port}]}))
}

#[test]
fn a_node_port_is_kept_if_free_and_otherwise_reassigned_once() {
    // Ports this low are given only on request.
    let scene = Scene::new("ports");
    let base = 30000 + 4 * fastrand::u16(..20);
    scene.open(&scene.dst);
    scene.src.create("Service", "free", on_port(base));
    scene.src.create("Service", "taken", on_port(base + 1));
    scene.src.create("Service", "pinned", annotated(on_port(base + 2), "drover.io/pin-node-ports", "true"));
    let checked =
        json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": base + 3});
    scene.src.create("Service", "checked", with(checked));
    (1..4).for_each(|offset| {
        drop(scene.dst.create("Service", &format!("squatter-{offset}"), on_port(base + offset)))
    });
    let spec = |name| scene.dst.get("Service", name)["spec"].clone();

    scene
        .migrate(json!({}))
        .failed_only(&["Service/pinned"])
        .says("Service/taken", &["is not free"])
        .says("Service/checked", &["is not free"]);
    assert_eq!(spec("free")["ports"][0]["nodePort"], base);
    let (taken, checked) = (spec("taken"), spec("checked"));

    scene.src.patch(
        "Service",
        "taken",
        json!({"spec": {"ports": [{"name": "web", "port": 81, "nodePort": base + 1}]}}),
    );
    assert_eq!(scene.migrate(json!({})).count("numOfUnchangedResources"), 2);
    let now = spec("taken");
    assert_eq!(
        [&now["clusterIP"], &now["ports"][0]["nodePort"]],
        [&taken["clusterIP"], &taken["ports"][0]["nodePort"]]
    );
    assert_eq!((&now["ports"][0]["port"], spec("checked")), (&json!(81), checked));
}

#[test]
fn the_destination_chooses_addresses_and_type_changes_arrive() {
    let scene = Scene::new("addresses");
    scene.src.create("Service", "plain", with(json!({"ipFamilyPolicy": "PreferDualStack"})));
    scene.src.create("Service", "headless", with(json!({"clusterIP": "None", "ports": null})));
    scene.src.create(
        "Service",
        "alias",
        json!({"spec": {"type": "ExternalName", "externalName": "db.example.com"}}),
    );
    scene.migrate(json!({})).succeeded();
    let spec = |name| scene.dst.get("Service", name)["spec"].clone();
    let address = spec("plain")["clusterIP"].clone();
    assert!(text(&address).starts_with("10.97.") && spec("headless")["clusterIP"] == "None");
    assert_eq!(scene.migrate(json!({})).succeeded().count("numOfUnchangedResources"), 3);

    scene.src.patch("Service", "plain", json!({"spec": {"type": "NodePort"}}));
    scene.src.delete("Service", "headless");
    scene.src.create("Service", "headless", service("web"));
    scene.migrate(json!({})).succeeded();
    assert_eq!([&spec("plain")["type"], &spec("plain")["clusterIP"]], [&json!("NodePort"), &address]);
    assert!(text(&spec("headless")["clusterIP"]).starts_with("10.97."));
}

#[test]
fn skip_service_update_keeps_addresses_for_that_run_alone() {
    let scene = Scene::new("keep-ip");
    let address = scene.src.create("Service", "web", service("web"))["spec"]["clusterIP"].clone();
    // The lab's two ranges differ, so the destination refuses the address that it is sent.
    scene
        .migrate(json!({"skipServiceUpdate": true}))
        .failed_only(&["Service/web"])
        .says("Service/web", &[text(&address)]);
    scene.migrate(json!({})).succeeded();
}

#[test]
fn hand_made_endpoints_move_and_generated_ones_do_not() {
    let scene = Scene::new("endpoints");
    scene.src.create("Service", "selecting", service("web"));
    scene.src.create("Service", "external", with(json!({"selector": null})));
    scene.src.create(
        "Endpoints",
        "external",
        json!({"subsets": [{"addresses": [{"ip": "192.0.2.7"}], "ports": [{"port": 80}]}]}),
    );
    let slice = json!({"addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.8"]}]});
    scene.src.create("EndpointSlice", "by-hand", labelled(slice, "kubernetes.io/service-name", "external"));
    until("generated slices", || scene.src.list("EndpointSlice").len() == 3);

    let moved = scene.migrate(json!({})).succeeded().with_status("Successful");
    assert_eq!(
        moved,
        ["EndpointSlice/by-hand", "Endpoints/external", "Service/external", "Service/selecting"]
    );
}
