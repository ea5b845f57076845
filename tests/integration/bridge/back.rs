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
    let pod = place.running("client", 1).remove(0);
    place
        .exec(&pod, "main", &format!("wget -qO- http://web.{}.svc.cluster.local/", callee.name))
        .trim()
        .to_owned()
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
