//! Cutovers of real PostgreSQL, under a writing client.

use super::*;

#[test]
fn every_acknowledged_transaction_arrives() {
    let shop = Shop::open(Scene::new("postgres"), "standard");
    drover(&format!("migrate {} -p dst -n {ADMIN} --cutover --storage-class standard=late", shop.scene.name))
        .unwrap();
    let policy =
        shop.scene.dst.get("StatefulSet", "postgres")["spec"]["persistentVolumeClaimRetentionPolicy"].clone();
    assert_eq!(policy["whenScaled"], "Delete");
    shop.assert_nothing_lost();
}

#[test]
fn also_with_the_daemon_killed_at_each_step() {
    let shop = Shop::open(Scene::new("killed"), "standard");
    let scene = &shop.scene;
    let daemon = Daemon::start(scene, &[("FAULT_KILLS", "applied")]);
    let survive = |daemon, steps: &[&str]| {
        steps.iter().fold(daemon, |mut daemon: Daemon, step| {
            daemon.await_kill();
            daemon.kill_and_replace(scene, &[("FAULT_KILLS", step)])
        })
    };
    // Each is where the next daemon dies. A run stops the source at most twice.
    let first = scene.start(cutover(json!({})));
    let daemon = survive(daemon, &["warm", "quiesced", "parked", "copied", "stopped"]);
    first.end().failed(&["has been started again", "interrupted each time"]);
    shop.await_orders_on(0);

    let second = scene.start(cutover(json!({})));
    let _daemon = survive(daemon, &["switched", "marked", "started", "never"]);
    let ended = second.end().succeeded();
    assert!(ended.0["cutover"]["downtimeSeconds"].is_number() && ended.count("numOfMigratedResources") == 3);
    shop.assert_nothing_lost();
}
