//! Movers that no run will remove.

use crate::lab::*;

#[test]
fn movers_of_a_run_that_has_vanished_are_swept_from_both_clusters_and_no_others() {
    let scene = Scene::new("vanished");
    let (alive, daemon) = (scene.sibling("alive"), Daemon::start(&scene, &[]));
    let [_, run] = [&alive, &scene].map(|scene| {
        scene.claim_with("data", &[("big", &noise(4 << 20))]);
        (scene.start(json!({"bandwidthLimit": "16Ki"})), scene.src.mover(), scene.dst.mover())
    });
    let mut foreign = json!({"metadata": {"labels": run.2["metadata"]["labels"]}});
    foreign["metadata"]["labels"]["drover.io/source-cluster"] = "another".into();
    scene.dst.create("Secret", "foreign", foreign);
    let spared = [alive.src.movers(), alive.dst.movers()].concat().len();

    drop(daemon);
    run.0.place.patch("Migration", &run.0.name, json!({"metadata": {"finalizers": null}}));
    run.0.cancel();
    // With no election it does the shared work too, as the leader of that would.
    let _daemon = Daemon::start(
        &scene,
        &[("DROVER_LEADER_ELECTION__ENABLED", "false"), ("DROVER_STANDBY__ENABLED", "false")],
    );
    until("the sweep", || scene.src.movers().is_empty() && scene.dst.movers().len() == 1);
    assert!(scene.dst.has("Secret", "foreign") && scene.dst.has(CLAIM, "data"));
    assert_eq!([alive.src.movers(), alive.dst.movers()].concat().len(), spared);
}
