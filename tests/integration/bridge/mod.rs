//! Bridges, as their callers see them.

mod back;
mod guards;
mod policies;
mod tiers;
mod tunnel;

use crate::lab::*;

fn bridged(extras: Value) -> Value {
    merged(json!({"cutover": true, "bridge": true}), extras)
}

fn server_pod(app: &str, on_stop: &str) -> Value {
    merged(pod(app), json!({"spec": {"terminationGracePeriodSeconds": 60, "containers": [server(on_stop)]}}))
}

/// A Deployment and a Service `web`. The Service has been applied as a GitOps controller would.
fn site(stem: &str, on_stop: &str) -> (Scene, Value) {
    site_in(Scene::new(stem), on_stop)
}

fn site_in(scene: Scene, on_stop: &str) -> (Scene, Value) {
    scene.src.create("Deployment", "web", workload(1, server_pod("web", on_stop)));
    scene.src.submit("apply --server-side", &manifest("Service", "web", node_port_for("web"))).unwrap();
    let service = scene.src.get("Service", "web");
    until("the site", || call(&node_port(&service), "/").is_ok());
    (scene, service)
}

#[track_caller]
fn assert_restored(scene: &Scene, original: &Value) {
    let essence = |service: Value| merged(service, json!({"metadata": {"resourceVersion": null}}));
    assert_eq!(essence(scene.src.get("Service", "web")), essence(original.clone()));
    assert_eq!([scene.src.bridge_parts(), scene.dst.bridge_parts()].concat(), [""; 0]);
}

/// Ingress controllers and some load balancers call a Service's endpoints, and not its address.
fn as_an_ingress_calls(place: &Place, service: &str) -> Vec<String> {
    let mut slices = place.list("EndpointSlice");
    slices.retain(|slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == service);
    let answers = slices.iter().flat_map(|slice| {
        items(&slice["endpoints"]).iter().map(|endpoint| {
            call(&format!("{}:{}", text(&endpoint["addresses"][0]), slice["ports"][0]["port"]), "/").unwrap()
        })
    });
    answers.collect()
}

fn restart_relays(place: &Place) {
    place
        .kubectl(&["delete", "pods", "--selector", "drover.io/bridge", "--grace-period=1", "--wait=false"])
        .unwrap();
}

#[test]
fn callers_follow_a_service_that_moves_until_its_bridge_is_removed() {
    let (scene, original) = site("forward", "sleep 1");
    let mut daemon = Daemon::start(&scene, &[("DROVER_BRIDGE__CERTIFICATE_LIFETIME", "6s")]);
    let caller = Caller::start(node_port(&original));
    scene.migrate(bridged(json!({}))).succeeded();
    caller.hears(NODES[1]);
    assert!(caller.failures().len() <= 1, "{:?}", caller.failures());
    assert_eq!(caller.answerers(), NODES);
    let apart_from_its_selector =
        |service: &Value| merged(service["spec"].clone(), json!({"selector": null}));
    assert_eq!(apart_from_its_selector(&scene.src.get("Service", "web")), apart_from_its_selector(&original));
    assert_eq!(scene.dst.get("Service", "web")["spec"]["selector"], original["spec"]["selector"]);
    assert_eq!(scene.dst.names("Deployment").len(), 2, "the application and the exit");

    assert_eq!(as_an_ingress_calls(&scene.src, "web"), [NODES[1]; 2]);

    until("the held calls to have gone through", || scene.src.bridges()[0]["held"].as_u64() < Some(2));
    let health = scene.src.bridges().remove(0);
    assert_eq!([&health["state"], &health["relays"]], [&json!("Ready"), &json!(2)], "{health:#}");
    assert!(health["total"].as_u64() > Some(5) && health["lastUsed"].is_string());
    assert_mentions(
        &drover(&format!("get bridges -n {}", scene.name)).unwrap(),
        &["web", "Entrance", "Ready", "ago"],
    );
    let series = format!(
        r#"drover_bridge_up{{namespace="{}",service="web",end="Entrance",id={}}}"#,
        scene.name, health["id"]
    );
    until("the metric", || daemon.metric(&series) == Some(1.0));
    assert_mentions(&fetch(&daemon.url("/"), &[]).unwrap(), &["Bridges", "Forward, Entrance"]);

    daemon.terminate();
    for place in [&scene.dst, &scene.src] {
        let old: Vec<_> = place
            .list("Pod")
            .into_iter()
            .filter(|pod| pod["metadata"]["labels"]["drover.io/bridge"].is_string())
            .collect();
        restart_relays(place);
        until("new relays", || old.iter().all(|pod| !place.has("Pod", text(&pod["metadata"]["name"]))));
        caller.hears(NODES[1]);
    }
    let link = scene
        .dst
        .list("Service")
        .into_iter()
        .find(|one| text(&one["metadata"]["name"]).contains("-link-"))
        .unwrap();
    let rule = format!("PREROUTING -p tcp --dport {} -j DROP", link["spec"]["ports"][0]["nodePort"]);
    let cut = DST.change_node(
        &format!("iptables --wait -t raw -I {rule}"),
        &format!("iptables --wait -t raw -D {rule}"),
    );
    until("the cut to show", || scene.src.bridges()[0]["state"] == "Down");
    drop(cut);
    caller.hears(NODES[1]);

    let unbridge = |flags: &str| drover(&format!("unbridge web -n {} {flags}", scene.name));
    assert_mentions(&unbridge("--idle 5m").unwrap_err(), &["was not removed", "--force"]);
    let retired = drover(&format!("retire {} --to dst --yes", scene.name));
    assert_mentions(&retired.unwrap_err(), &["the bridge of", "cannot go"]);
    caller.stop();
    until("it to be idle", || unbridge("--idle 2s").is_ok());
    assert_restored(&scene, &original);
}

#[test]
fn calls_are_held_through_a_rollback_and_then_go_to_the_source() {
    let (scene, original) = site("returned", "sleep 5");
    let caller = Caller::start(node_port(&original));
    let run = scene.start(bridged(json!({})));
    run.wait(|status| status["cutover"]["phase"] == "Stopping");
    drover(&format!("cancel {} -n {ADMIN}", run.name)).unwrap();
    run.end().failed(&["has been started again"]);
    caller.hears(NODES[0]);
    assert!(caller.failures().len() <= 1, "{:?}", caller.failures());
    assert_eq!(caller.answerers(), NODES[..1]);
    assert_restored(&scene, &original);
}

#[test]
fn exclusive_the_stop_waits_for_a_node_whose_proxy_is_behind() {
    let (scene, original) = site_in(Scene::alone("lagging"), ":");
    let caller = Caller::start(node_port(&original));
    let run = scene.start(bridged(json!({"cutoverOptions": {"waitForGo": true}})));
    run.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    let frozen = SRC.freeze("kube-proxy");
    drover(&format!("proceed {} -n {ADMIN} --no-wait", run.name)).unwrap();
    scene.src.wait("Service", "web", |service| service["spec"]["selector"] != original["spec"]["selector"]);
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!(replicas(&scene.src, "web"), 1);
    drop(frozen);
    run.end().succeeded();
    caller.hears(NODES[1]);
    assert!(caller.failures().len() <= 1, "{:?}", caller.failures());
}

#[test]
fn calls_that_a_busy_server_has_yet_to_answer_are_not_cut_by_the_stop() {
    let (scene, original) = site("slow", ":");
    let script = "#!/bin/sh\nsleep 1; printf \"Content-Type: text/plain\\r\\n\\r\\nanswered\"";
    let install =
        format!("mkdir /tmp/www/cgi-bin; cd /tmp/www/cgi-bin; echo '{script}' >slow; chmod +x slow");
    scene.src.exec(&scene.src.running("web", 1)[0], "server", &install);
    let caller = Caller::asking(node_port(&original), "/cgi-bin/slow");
    caller.hears("answered");
    scene.migrate(bridged(json!({}))).succeeded();
    // The destination's pod has no such page, and says so.
    let mut failures = caller.stop();
    failures.retain(|reply| reply.as_ref().is_err_and(|why| !why.contains("404 Not Found")));
    assert_eq!(failures, []);
}

#[test]
fn pods_keep_their_names_and_a_cutover_back_undoes_the_bridges_with_no_daemon() {
    let (scene, original) = site("names", "sleep 1");
    scene.src.create(
        "StatefulSet",
        "db",
        merged(workload(2, server_pod("db", ":")), json!({"spec": {"serviceName": "db"}})),
    );
    let headless =
        json!({"spec": {"clusterIP": "None", "selector": {"app": "db"}, "ports": [{"port": 8080}]}});
    let headless = scene.src.create("Service", "db", headless);
    let outside = scene.sibling("outside");
    outside.src.create("Pod", "client", pod("client"));
    outside.src.running("client", 1);
    let are_on = |node: &str| {
        let ask = |pod: &str| {
            format!(
                "for path in name ''; do timeout 5 wget -qO- http://{pod}.db.{}.svc.cluster.local:8080/$path; done; ",
                scene.name
            )
        };
        let expected = format!("db-0 {node} db-1 {node}");
        until(&expected, || {
            outside
                .src
                .exec("client", "main", &(ask("db-0") + &ask("db-1") + ":"))
                .split_whitespace()
                .eq(expected.split(' '))
        });
    };
    are_on(NODES[0]);
    let caller = Caller::start(node_port(&original));
    let cut_over = |from, to| {
        drover(&format!("migrate -n {} --local --context {from} --to {to} --cutover --bridge", scene.name))
            .unwrap()
    };
    cut_over("src", "dst");
    are_on(NODES[1]);

    cut_over("dst", "src");
    are_on(NODES[0]);
    caller.hears(NODES[0]);
    assert!(caller.failures().len() <= 2, "{:?}", caller.failures());
    assert_eq!(caller.answerers(), [NODES[0], NODES[1], NODES[0]]);
    for (name, before) in [("web", original), ("db", headless)] {
        assert_eq!(scene.src.get("Service", name)["spec"], before["spec"]);
    }
    let ends = |place: &Place| Vec::from_iter(place.bridges().iter().map(|one| text(&one["end"]).to_owned()));
    assert_eq!([ends(&scene.src), ends(&scene.dst)], [["Exit"; 2], ["Entrance"; 2]]);
}

#[test]
fn a_service_that_keeps_calls_on_their_node_has_a_relay_wherever_it_had_a_pod() {
    let scene = Scene::new("node-local");
    scene.src.create("Deployment", "web", workload(1, server_pod("web", ":")));
    let spec = json!({"spec": {"externalTrafficPolicy": "Local", "publishNotReadyAddresses": true}});
    let original = scene.src.create("Service", "web", merged(node_port_for("web"), spec));
    let node = scene.src.get("Pod", &scene.src.running("web", 1)[0])["spec"]["nodeName"].clone();
    scene.migrate(bridged(json!({}))).succeeded();

    let mut pinned = scene.src.list("Pod");
    pinned.retain(|pod| pod["metadata"]["labels"]["drover.io/bridge-target"] == "nodes");
    assert_eq!(Vec::from_iter(pinned.iter().map(|pod| &pod["spec"]["nodeName"])), [&node]);
    assert_eq!(as_an_ingress_calls(&scene.src, "web"), [NODES[1]; 3]);
    let publishes_all =
        |place: &Place| place.get("Service", "web")["spec"]["publishNotReadyAddresses"] == true;
    assert_eq!([&scene.src, &scene.dst].map(publishes_all), [false, true]);
    drover(&format!("unbridge web -n {} --force", scene.name)).unwrap();
    assert_restored(&scene, &original);
}
