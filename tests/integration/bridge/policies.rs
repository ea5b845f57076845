//! Who gets through a bridge, on a network that enforces NetworkPolicies.

use super::*;

fn enforce(place: &Place) {
    let label = labelled(json!({}), "lab.local/enforced", "true");
    place.side.cluster().patch("Namespace", &place.namespace, label);
}

/// A namespace with the pods `friend` and `stranger`. Each names the callee.
fn neighbour(callee: &Scene, stem: &str) -> Scene {
    let scene = callee.sibling(stem);
    enforce(&scene.src);
    scene.src.create("ConfigMap", "settings", data(&format!("web.{}.svc", callee.name)));
    for app in ["friend", "stranger"] {
        scene.src.create("Deployment", app, workload(1, pod(app)));
    }
    scene
}

/// Empty if nobody answers.
fn answer(place: &Place, app: &str, host: &str) -> String {
    let script = format!("exec 2>/dev/null; timeout 3 wget -qO- http://{host}/ || :");
    place.exec(&place.running(app, 1)[0], "main", &script).trim().to_owned()
}

#[test]
fn exclusive_callers_that_a_policy_kept_out_stay_out_and_the_others_get_through_both_ways() {
    // The firewall is costly, and rewrites the node's rules under the other tests' calls.
    let callee = Scene::alone("guarded");
    callee.src.create("Deployment", "web", workload(1, server_pod("web", ":")));
    callee.src.create("Service", "web", node_port_for("web"));
    enforce(&callee.src);
    let [mover, stayer] = ["mover", "stayer"].map(|stem| neighbour(&callee, stem));
    let app = |name: &str| json!({"matchLabels": {"app": name}});
    let from_friends = json!({"from": [{"namespaceSelector": {}, "podSelector": app("friend")}], "ports": [{"port": "web"}]});
    let closed = json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]});
    let its_home = json!({"matchLabels": {"kubernetes.io/metadata.name": callee.name}});
    let to_web = json!({"to": [{"namespaceSelector": its_home, "podSelector": app("web")}], "ports": [{"port": 8080}]});
    let policies = [
        (&callee, "closed", closed),
        (&callee, "friends", json!({"podSelector": app("web"), "ingress": [from_friends]})),
        (
            &stayer,
            "web-only",
            json!({"podSelector": app("friend"), "policyTypes": ["Egress"], "egress": [to_web]}),
        ),
    ];
    for (scene, name, spec) in policies {
        scene.src.create("NetworkPolicy", name, json!({"spec": spec}));
    }
    let host = format!("web.{}.svc.cluster.local", callee.name);
    let only_friends_hear = |place: &Place, node: &str| {
        until("the friend to get through", || answer(place, "friend", &host) == node);
        // A new pod is open for a moment, as with many plugins.
        until("the stranger to be kept out", || answer(place, "stranger", &host).is_empty());
        assert_eq!(answer(place, "friend", &host), node);
    };
    only_friends_hear(&stayer.src, NODES[0]);

    mover.migrate(bridged(json!({}))).succeeded();
    [&mover.dst, &callee.dst].into_iter().for_each(enforce);
    only_friends_hear(&mover.dst, NODES[0]);
    for relay in callee.dst.list("Pod") {
        for port in items(&relay["spec"]["containers"][0]["ports"]) {
            let address = format!("{}:{}", text(&relay["status"]["podIP"]), port["containerPort"]);
            assert_ne!(answer(&mover.dst, "stranger", &address), NODES[0], "by way of {address}");
        }
    }

    callee.migrate(bridged(json!({}))).succeeded();
    only_friends_hear(&stayer.src, NODES[1]);
    only_friends_hear(&mover.dst, NODES[1]);
}

#[test]
fn a_callers_namespace_that_is_being_deleted_does_not_hold_a_bridge_up() {
    let (callee, _) = site("outliving", ":");
    let leaver = callee.sibling("leaver");
    let its_home = json!({"matchLabels": {"kubernetes.io/metadata.name": callee.name}});
    let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"to": [{"namespaceSelector": its_home}]}]});
    let held = json!({"metadata": {"finalizers": ["example.com/held"]}, "spec": spec});
    leaver.src.create("NetworkPolicy", "out", held);
    SRC.cluster().discard("Namespace", &leaver.name);
    let ended = callee.migrate(bridged(json!({})));
    leaver.src.patch("NetworkPolicy", "out", json!({"metadata": {"finalizers": null}}));
    ended.succeeded();
    assert_eq!(callee.src.bridges()[0]["state"], "Ready");
}
