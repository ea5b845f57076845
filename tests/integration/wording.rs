//! What a run tells a newcomer.

use crate::lab::*;

#[test]
fn a_run_names_its_destination_counts_what_it_wrote_and_says_what_comes_next() {
    let scene = database("plain", ":");
    scene.claim_with("logs", &[]);
    scene.src.create("Deployment", "web", workload(1, pod_on("web", "logs")));
    scene.src.create("Deployment", "idle", workload(1, pod("idle")));
    scene.maps(3);
    let migrate = |flags: &str| drover(&format!("migrate {} --to dst {flags}", scene.name));
    let copied = migrate("--storage-class standard=late").unwrap();
    let next = format!("Next: `drover rehearse {} --storage-class standard=late --to dst`", scene.name);
    assert_mentions(
        &copied,
        &["The destination is context dst (https://", "is parked", "Left behind: ", &next],
    );
    assert!(!copied.contains("unchanged") && !copied.to_lowercase().contains("pair"), "{copied}");

    scene.activate().unwrap();
    await_log(&scene.dst, "data", "start start");
    let refused = migrate("--storage-class standard=late").unwrap_err();
    let entries = refused.split("add --overwrite-started ").nth(1).and_then(|rest| rest.lines().next());
    let entries = entries.unwrap_or_else(|| panic!("{refused}"));
    assert_eq!(entries.split(',').count(), 5, "{entries}");
    migrate(&format!("--storage-class standard=late --overwrite-started {entries}")).unwrap();
}

#[test]
fn a_first_cutover_calls_nothing_unchanged_and_its_failure_quotes_the_pod() {
    let scene = Scene::new("crashing");
    let _daemon = Daemon::start(&scene, &[("DROVER_CUTOVER__READY_TIMEOUT", "10s")]);
    let mut crashing = pod("web");
    crashing["spec"]["containers"][0]["command"] = json!(["sh", "-c", "exit 3"]);
    crashing["spec"]["containers"][0]["readinessProbe"] = json!({"tcpSocket": {"port": 1}});
    scene.src.create("Deployment", "web", workload(1, crashing));
    scene.maps(3);
    let ended = scene.migrate(json!({"cutover": true})).failed(&["pod web-", "container main exited with 3"]);
    assert_eq!([ended.count("numOfMigratedResources"), ended.count("numOfUnchangedResources")], [4, 0]);
}
