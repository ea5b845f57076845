//! The ways across.

use crate::lab::*;

/// Drops whatever a cluster's pods send to the other, but for calls to its API server.
const WALL: &str = "nft 'add table ip wall; add chain ip wall forward { type filter hook forward priority -1; }; \
                    add rule ip wall forward oifname wan tcp dport != 6443 drop'";

fn with_data(scene: Scene) -> Scene {
    scene.claim_with("data", &[("big", &noise(4 << 20))]);
    scene
}

#[track_caller]
fn assert_arrived(scene: &Scene, run: &Run, path: &str) {
    assert_eq!(run.end().succeeded().volume()["transport"], path);
    assert!(std::fs::read(scene.dst.volume("data").join("big")).unwrap() == noise(4 << 20));
    scene.assert_no_movers();
}

fn service_in(place: &Place) -> Value {
    eventually("a Service", || place.list("Service").pop())
}

#[test]
fn exclusive_with_no_route_auto_takes_the_tunnel_and_direct_fails() {
    let scene = with_data(Scene::alone("walled"));
    let direct = with_data(scene.sibling("direct"));
    let _walls = [&*SRC, &*DST].map(|side| side.change_node(WALL, "nft delete table ip wall"));
    let in_daemon = |verb: &str, rule: &str| {
        format!("nsenter --net --target $(pgrep --full '^drover daemon') iptables --{verb} INPUT {rule}")
    };
    let from_senders = |action: &str| {
        let rule = format!("--protocol tcp --source-port 7470 --jump {action}");
        SRC.change_node(&in_daemon("insert", &rule), &in_daemon("delete", &rule))
    };
    let _counter = from_senders("ACCEPT");
    let (auto, insistent) =
        (scene.start(json!({})), direct.start(direct.pair(json!({"transport": "Direct"}))));
    assert_arrived(&scene, &auto, "Tunnel");
    let counted = SRC.on_node(&in_daemon("list", "1 --verbose --exact"));
    let bytes: u64 = counted.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(bytes > 4 << 20, "the source's API server was not spared: {counted}");

    // As a network policy would.
    let (_policy, shut_in) = (from_senders("DROP"), with_data(scene.sibling("shut-in")));
    assert_arrived(&shut_in, &shut_in.start(shut_in.pair(json!({"transport": "Tunnel"}))), "Tunnel");
    insistent.end().failed(&["no address of the other mover answered", "10.77.0.2:", "tunnel"]);
    direct.assert_no_movers();
}

#[test]
fn the_source_may_listen() {
    let scene = with_data(Scene::new("listen"));
    let run = scene.start(scene.pair(json!({"transport": "Direct", "direct": {"listener": "Source"}})));
    assert_eq!(service_in(&scene.src)["spec"]["type"], "NodePort");
    assert!(scene.dst.list("Service").is_empty());
    assert_arrived(&scene, &run, "Direct");
}

#[test]
fn a_load_balancer_is_waited_for() {
    let scene = with_data(Scene::new("balancer"));
    let direct =
        json!({"serviceType": "LoadBalancer", "serviceAnnotations": {"example.com/internal": "true"}});
    let run = scene.start(scene.pair(json!({"transport": "Direct", "direct": direct})));
    let service = service_in(&scene.dst);
    assert_eq!(annotation(&service, "example.com/internal"), "true");
    scene.dst.mover();
    // The lab has no cloud, but kube-proxy serves whatever address the status gives.
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "10.78.2.2"}]}}});
    scene.dst.patch("Service", &format!("{}/status", text(&service["metadata"]["name"])), status);
    assert_arrived(&scene, &run, "Direct");
}

#[test]
fn a_configured_address_is_the_one_dialled() {
    let scene = with_data(Scene::new("address"));
    let through = |address: &str| scene.start(scene.pair(json!({"direct": {"address": address}})));
    assert_arrived(&scene, &through("10.78.2.2"), "Direct");
    assert_arrived(&scene, &through("127.0.0.1"), "Tunnel");
}
