//! Bridges to Services that stay behind.

use super::*;

/// A namespace whose pod names the Service `web` of another in a Secret.
fn client_of(callee: &Scene, stem: &str) -> Scene {
    let scene = callee.sibling(stem);
    scene.src.create(
        "Secret",
        "settings",
        json!({"stringData": {"url": format!("http://me:hunter2@web.{}:80/", callee.name)}}),
    );
    scene.src.create("Deployment", "client", workload(1, pod("client")));
    scene
}

fn answer(place: &Place, callee: &Scene) -> String {
    answer_at(place, callee, ("web", 80))
}

fn answer_at(place: &Place, callee: &Scene, (host, port): (&str, u16)) -> String {
    let pod = place.running("client", 1).remove(0);
    let script = format!("timeout 10 wget -qO- http://{host}.{}.svc.cluster.local:{port}/ || :", callee.name);
    place.exec(&pod, "main", &script).trim().to_owned()
}

#[test]
fn two_callers_share_one_which_goes_when_both_have_come_back() {
    let (callee, original) = site("callee", ":");
    let callers = ["first", "second"].map(|stem| client_of(&callee, stem));
    let from_clients = json!({"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "client"}}});
    callee.src.create(
        "NetworkPolicy",
        "clients",
        json!({"spec": {"podSelector": {}, "ingress": [{"from": [from_clients]}]}}),
    );
    let report = plan(&callers[0], "--cutover --bridge").report;
    let evidence = format!("Secret {}/settings .data.url", callers[0].name);
    assert_eq!(
        report["bridges"],
        json!([{"service": format!("{}/web", callee.name), "direction": "Back", "evidence": evidence}])
    );
    assert!(!report.to_string().contains("hunter2"));

    let from_the_source = callers[0].pair(json!({"direct": {"listener": "Source"}}));
    callers[0].migrate(bridged(from_the_source)).succeeded();
    callers[1].migrate(bridged(json!({}))).succeeded();
    assert_eq!(callers.each_ref().map(|one| answer(&one.dst, &callee)), [NODES[0]; 2]);
    assert_eq!(callee.dst.get("Service", "web")["spec"]["type"], "ClusterIP");
    let rules =
        callee.dst.list("NetworkPolicy").into_iter().flat_map(|one| items(&one["spec"]["ingress"]).to_vec());
    let mut admitted: Vec<_> = rules
        .flat_map(|rule| items(&rule["from"]).to_vec())
        .filter(|peer| peer["namespaceSelector"].is_object())
        .collect();
    admitted.sort_by_key(Value::to_string);
    let only = |one: &Scene| {
        merged(
            from_clients.clone(),
            json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": one.name}}}),
        )
    };
    assert_eq!(admitted, callers.each_ref().map(only));
    // The bridge's own policies must not keep the callee from following.
    let findings = plan(&callee, "--cutover --bridge").report["findings"].to_string();
    assert!(!findings.contains("NetworkPolicy"), "{findings}");

    let come_back = |one: &Scene| {
        drover(&format!("migrate -n {} --local --context dst --to src --cutover", one.name)).unwrap()
    };
    come_back(&callers[0]);
    assert_eq!(answer(&callers[1].dst, &callee), NODES[0]);
    come_back(&callers[1]);
    assert_restored(&callee, &original);
    assert!(!callee.dst.has("Service", "web"));
}

#[test]
fn a_run_that_is_cancelled_leaves_none() {
    let (callee, original) = site("unneeded", ":");
    let scene = callee.sibling("silent");
    let options = json!({"cutoverOptions": {"waitForGo": true}, "bridgeOptions": {"include": [format!("{}/web", callee.name)]}});
    let run = scene.start(bridged(options));
    run.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    assert_eq!(callee.dst.bridges()[0]["state"], "Ready");
    drover(&format!("cancel {} -n {ADMIN}", run.name)).unwrap();
    run.end();
    assert_restored(&callee, &original);
    assert!(!callee.dst.has("Service", "web"));
}

#[test]
fn one_follows_a_service_that_has_gained_ports_and_pods_since() {
    let (callee, _) = site("grown", ":");
    callee.src.create(
        "StatefulSet",
        "db",
        merged(workload(1, server_pod("db", ":")), json!({"spec": {"serviceName": "db"}})),
    );
    callee.src.create("Service", "db", json!({"spec": {"clusterIP": "None", "selector": {"app": "db"}}}));
    callee.src.running("db", 1);
    let [first, second] = ["early", "late"].map(|stem| client_of(&callee, stem));
    let with_db = || bridged(json!({"bridgeOptions": {"include": [format!("{}/db", callee.name)]}}));
    first.migrate(with_db()).succeeded();

    let moved_port = server(":").to_string().replace("8080", "9090");
    let containers =
        json!({"spec": {"template": {"spec": {"containers": [moved_port.parse::<Value>().unwrap()]}}}});
    callee.src.patch("Deployment", "web", containers);
    let ports = json!([{"name": "web", "port": 80, "targetPort": 9090}, {"name": "more", "port": 81, "targetPort": 9090}]);
    callee.src.patch("Service", "web", json!({"spec": {"ports": ports}}));
    callee.src.patch("StatefulSet", "db", json!({"spec": {"replicas": 2}}));
    callee.src.running("db", 2);
    until("the new port", || answer_at(&second.src, &callee, ("web", 81)) == NODES[0]);
    second.migrate(with_db()).succeeded();
    for address in [("web", 80), ("web", 81), ("db-0.db", 8080), ("db-1.db", 8080)] {
        until(&format!("{address:?}"), || answer_at(&second.dst, &callee, address) == NODES[0]);
    }

    let third = json!([{"name": "web", "port": 80, "targetPort": 7}, ports[1]]);
    callee.src.patch("Service", "web", json!({"spec": {"ports": third}}));
    callee.migrate(json!({})).succeeded();
    assert_eq!(callee.dst.get("Service", "web")["spec"]["ports"][0]["targetPort"], "web");
    callee.src.patch("Service", "web", json!({"spec": {"ports": ports}}));
    callee.migrate(json!({"cutover": true})).succeeded();
    assert_eq!(callee.dst.get("Service", "web")["spec"]["ports"][0]["targetPort"], 9090);
    assert_eq!(answer(&first.dst, &callee), NODES[1]);
}

#[test]
fn a_service_that_is_applied_over_a_placeholder_outlives_the_bridge() {
    let (callee, original) = site("replaced", ":");
    client_of(&callee, "loyal").migrate(bridged(json!({}))).succeeded();
    callee.dst.submit("apply", &manifest("Service", "web", node_port_for("web"))).unwrap();
    assert_eq!(callee.dst.bridges()[0]["state"], "Bypassed");

    let unbridge =
        |to: &str| drover(&format!("unbridge web -n {} --context dst --to {to} --idle 0s", callee.name));
    assert_mentions(&unbridge("dst").unwrap_err(), &["does not have it", "--to"]);
    unbridge("src").unwrap();
    assert_eq!(callee.dst.get("Service", "web")["spec"]["selector"], original["spec"]["selector"]);
    assert_restored(&callee, &original);
}

#[test]
fn a_parked_copy_leads_back_until_it_starts() {
    let (callee, original) = site("warmed", ":");
    let waiting = callee.start(bridged(json!({"cutoverOptions": {"waitForGo": true}})));
    waiting.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    let caller = client_of(&callee, "ahead");
    caller.migrate(bridged(json!({}))).succeeded();
    assert_eq!(answer(&caller.dst, &callee), NODES[0]);

    waiting.place.patch(
        "Migration",
        &waiting.name,
        json!({"spec": {"cutoverOptions": {"waitForGo": false}}}),
    );
    waiting.end().succeeded();
    assert_eq!(answer(&caller.dst, &callee), NODES[1]);
    assert_eq!(callee.dst.get("Service", "web")["spec"]["selector"], original["spec"]["selector"]);
    assert_eq!([callee.src.bridges().len(), callee.dst.bridges().len()], [1, 1], "only the bridge forward");
}
