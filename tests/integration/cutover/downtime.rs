//! What a stop has left to do follows what has changed, and one that would take too long is not begun.

use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use super::late_changes::{go, waiting};
use super::*;

/// Every volume gets a journal, and no other test's takes its place on the node.
fn journalling(scene: &Scene) -> Daemon {
    Daemon::start(scene, &[("DROVER_MOVER__JOURNAL_FROM_FILES", "0")])
}

#[test]
fn a_final_pass_goes_by_the_journal_and_renames_or_else_says_why_it_looked_at_everything() {
    let scene = database("journal", "mv /data/large /data/rotated");
    let _daemon = journalling(&scene);
    fs::write(scene.src.volume("data").join("large"), noise(3 << 20)).unwrap();
    let run = waiting(&scene, json!({}));
    let expected = run.status()["cutover"]["expectedDowntimeSeconds"].as_f64().unwrap();
    assert_mentions(
        &drover(&format!("describe {} -n {ADMIN}", run.name)).unwrap(),
        &[&format!("about {expected} s")],
    );
    let inode = |name| fs::metadata(scene.dst.volume("data").join(name)).unwrap().ino();
    let before = inode("large");
    let ended = go(&run).succeeded();
    assert_eq!(ended.volume()["reason"], "Volume migrated successfully");
    assert!(inode("rotated") == before && ended.count("totalBytesMigrated") < 4 << 20);
    await_log(&scene.dst, "data", "start stop start");
    scene.assert_no_movers();

    let scene = database("unjournalled", "mkdir /data/new; echo last > /data/new/words");
    let _daemon = journalling(&scene);
    let ended = scene.migrate(cutover(json!({}))).succeeded();
    assert_mentions(text(&ended.volume()["reason"]), &["looked at every file", "directory new was made"]);
    assert_eq!(fs::read_to_string(scene.dst.volume("data").join("new/words")).unwrap(), "last\n");
}

#[test]
fn of_many_objects_only_those_that_change_during_the_stop_are_read_or_written_then() {
    let scene = database("few", "until rm /data/go; do sleep 0.1; done");
    let proxy = Proxy::to(&DST, |_| Fault::None);
    scene.maps(80);
    let owner = scene.src.get("ConfigMap", "map-0");
    scene.src.create("ConfigMap", "owned", owned_by(data("mine"), &owner));
    let run = scene.start(cutover(proxy.pair(&scene)));
    scene.src.wait("Deployment", "db", |db| db["spec"]["replicas"] == 0);
    let stopped = Instant::now();
    scene.src.patch("ConfigMap", "map-7", data("changed"));
    scene.src.create("ConfigMap", "new", data("new"));
    scene.src.delete("ConfigMap", "map-8");
    scene.dst.delete("ConfigMap", "map-6");
    fs::write(scene.src.volume("data").join("go"), "").unwrap();
    run.end().succeeded();
    assert_eq!(
        ["map-7", "new"].map(|name| scene.dst.get("ConfigMap", name)["data"]["key"].clone()),
        ["changed", "new"]
    );
    assert_eq!(["map-6", "map-8"].map(|name| scene.dst.has("ConfigMap", name)), [true, false]);
    let was_asked_about = |name: &str| {
        !proxy
            .seen(|seen| seen.start > stopped && seen.url.contains(&format!("/configmaps/{name}")))
            .is_empty()
    };
    assert_eq!(["map-7", "map-9", "owned"].map(was_asked_about), [true, false, false]);
    fs::write(scene.dst.volume("data").join("go"), "").unwrap();
}

#[test]
fn a_source_is_not_stopped_for_longer_than_its_limit_by_the_estimate() {
    let scene = database("estimate", ":");
    let ended = scene.migrate(cutover(json!({"cutoverOptions": {"downtimeLimit": "1s"}})));
    assert_eq!(ended.0["cutover"]["stops"], 0);
    ended.failed(&["the source was not touched", "over the downtime limit of 1s"]);
    await_log(&scene.src, "data", "start");
}

#[test]
fn a_writer_on_another_node_rules_the_journal_out() {
    let scene = Scene::new("two-writers");
    let _daemon = journalling(&scene);
    let (disk, shared) =
        (tempfile::tempdir_in("/var/tmp").unwrap(), json!({"accessModes": ["ReadWriteMany"]}));
    scene.static_claim(
        &scene.src,
        merged(json!({"hostPath": {"path": disk.path()}}), shared.clone()),
        shared.clone(),
    );
    let theirs = tempfile::tempdir_in("/var/tmp").unwrap();
    scene.static_volume(&scene.dst, merged(json!({"hostPath": {"path": theirs.path()}}), shared));
    for zone in ["a", "b"] {
        let place = json!({"nodeSelector": {"topology.kubernetes.io/zone": zone}, "tolerations": [{"operator": "Exists"}]});
        scene.src.create(
            "Deployment",
            zone,
            workload(1, merged(writer(zone, "data", ":"), json!({"spec": place}))),
        );
        scene.src.running(zone, 1);
    }
    let ended = scene.migrate(cutover(json!({}))).succeeded();
    assert_eq!(fs::read_to_string(theirs.path().join("log")).unwrap().matches("stop").count(), 2);
    assert_mentions(text(&ended.volume()["reason"]), &["looked at every file", "had it on another node"]);
}
