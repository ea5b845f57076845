//! Bridges between clusters that have no direct path.

use super::*;

#[test]
fn a_tenants_bridge_falls_back_on_it_and_an_activation_of_the_source_undoes_it() {
    let (scene, original) = site("tunnelled", "sleep 1");
    drover(&format!("pair dst --to dst -n {}", scene.name)).unwrap();
    scene.src.patch("ClusterPair", "dst", json!({"spec": {"direct": {"address": "127.0.0.1"}}}));
    let caller = Caller::start(node_port(&original));
    let ended = scene.start_in(&scene.name, bridged(json!({}))).end().succeeded();
    assert_mentions(
        &ended.0["plan"]["findings"].to_string(),
        &["only while both API servers and the daemon"],
    );
    caller.hears(NODES[1]);
    assert!(caller.failures().len() <= 1, "{:?}", caller.failures());
    assert_eq!(scene.src.bridges()[0]["isTunnelled"], true);

    scene.deactivate().unwrap();
    drover(&format!("activate -n {} --force --source-context dst", scene.name)).unwrap();
    caller.hears(NODES[0]);
    assert_restored(&scene, &original);
}

#[test]
fn a_local_runs_bridge_holds_its_calls_while_the_command_that_carries_it_is_away() {
    let (scene, original) = site("carried", "sleep 1");
    let mut carrier = Daemon::command("tunnel --to dst");
    let caller = Caller::start(node_port(&original));
    let flags = "--local --to dst --cutover --bridge --transport tunnel";
    assert_mentions(&drover(&format!("migrate -n {} {flags}", scene.name)).unwrap(), &["`drover tunnel`"]);
    caller.hears(NODES[1]);
    assert!(caller.failures().len() <= 1, "{:?}", caller.failures());
    caller.stop();

    carrier.terminate();
    until("the bridge to be down", || scene.src.bridges()[0]["state"] == "Down");
    let address = node_port(&original);
    let held = std::thread::spawn(move || call(&address, "/"));
    let _carrier = Daemon::command("tunnel --to dst");
    assert_eq!(held.join().unwrap().as_deref(), Ok(NODES[1]));

    drover(&format!("unbridge web -n {} --to dst --force", scene.name)).unwrap();
    assert_restored(&scene, &original);
}
