//! The three limits, as the destination sees them.

use std::time::Duration;

use crate::lab::*;

fn slow_writes() -> Proxy {
    Proxy::to(&DST, |seen| {
        if seen.creates("configmaps") { Fault::Delay(Duration::from_millis(200)) } else { Fault::None }
    })
}

fn with_objects(scene: &Scene, other: Scene, count: usize) -> Scene {
    other.daemon_label.replace(scene.daemon_label.borrow().clone());
    other.maps(count);
    other
}

#[test]
fn applies_are_limited_across_migrations_and_shared_fairly() {
    let scene = Scene::new("applies");
    let (_daemon, proxy) = (Daemon::start(&scene, &[("DROVER_LIMITS__APPLIES", "4")]), slow_writes());
    let (large, small) =
        (with_objects(&scene, scene.sibling("large"), 240), with_objects(&scene, scene.sibling("small"), 12));
    let pair = proxy.pair(&scene);
    let creates =
        |scene: &Scene| proxy.seen(|seen| seen.creates("configmaps") && seen.url.contains(&scene.name));

    let backlog = large.start(pair.clone());
    until("a backlog", || !creates(&large).is_empty());
    small.migrate(pair).succeeded();
    backlog.end().succeeded();

    assert_eq!(proxy.peak(|seen| seen.url.contains("/configmaps")), 4);
    let during = creates(&small)[0].start..creates(&small)[11].start;
    let overtakers = creates(&large).iter().filter(|seen| during.contains(&seen.start)).count();
    assert!(
        (4..=20).contains(&overtakers),
        "{overtakers} of the large run's objects went during the small one's 12"
    );
}

#[test]
fn migrations_are_limited_and_admitted_fairly_between_namespaces() {
    let scene = Scene::new("admit");
    let (_daemon, proxy) = (Daemon::start(&scene, &[("DROVER_LIMITS__MIGRATIONS", "1")]), slow_writes());
    let scenes: Vec<_> = (0..7).map(|_| with_objects(&scene, scene.sibling("queued"), 1)).collect();
    let (tenant, crowd) = scenes.split_last().unwrap();
    let (pair, own_pair) = (proxy.pair(&scene), tenant.pair_in(&tenant.name, &proxy.kubeconfig, json!({})));

    let mut runs: Vec<_> = crowd.iter().map(|scene| scene.start(pair.clone())).collect();
    runs.push(tenant.start_in(&tenant.name, own_pair));
    runs.iter().for_each(|run| drop(run.end().succeeded()));

    assert_eq!(proxy.peak(|seen| seen.creates("configmaps")), 1);
    let turn =
        proxy.seen(|seen| seen.creates("configmaps")).iter().position(|seen| seen.url.contains(&tenant.name));
    assert!(turn.is_some_and(|turn| turn < 5), "the tenant's turn was {turn:?}");
}

#[test]
fn volumes_are_limited_across_migrations() {
    let scene = Scene::new("passes");
    let _daemon = Daemon::start(&scene, &[("DROVER_LIMITS__VOLUMES", "2")]);
    let other = with_objects(&scene, scene.sibling("passes"), 0);
    for (scene, claim) in [(&scene, "a"), (&scene, "b"), (&other, "a"), (&other, "b")] {
        scene.claim_with(claim, &[("file", b"kept")]);
    }
    let (runs, mut peak) = ([scene.start(json!({})), other.start(json!({}))], 0);
    until("both runs to end", || {
        let is_at_work = |pod: &&Value| {
            let metadata = &pod["metadata"];
            [&scene.name, &other.name].iter().any(|name| metadata["namespace"] == **name)
                && metadata["deletionTimestamp"].is_null()
        };
        peak = peak.max(DST.cluster().list("Pod").iter().filter(is_at_work).count());
        runs.iter().all(|run| run.status()["stage"] == "Final")
    });
    runs.iter().for_each(|run| drop(run.end().succeeded()));
    assert_eq!(peak, 2);
}

#[test]
fn a_dead_destination_holds_no_permit_and_one_run_at_a_time_writes_to_a_namespace() {
    let scene = Scene::new("turns");
    let (_daemon, proxy) = (Daemon::start(&scene, &[("DROVER_LIMITS__MIGRATIONS", "2")]), slow_writes());
    let (shared, dead) =
        (with_objects(&scene, scene.sibling("shared"), 40), Proxy::to(&DST, |_| Fault::Reset));
    let stuck = [scene.start(dead.pair(&scene)), scene.start(dead.pair(&scene))];
    stuck[1].wait(|status| text(&status["reason"]).contains("will try again"));

    let pair = proxy.pair(&scene);
    [shared.start(pair.clone()), shared.start(pair)].iter().for_each(|run| drop(run.end().succeeded()));
    assert_eq!(proxy.seen(|seen| seen.creates("configmaps")).len(), 40);
    assert_ne!(stuck[0].status()["stage"], "Final");
    stuck.iter().for_each(Run::cancel);
}

#[test]
fn a_stalled_destination_leaves_permits_for_another() {
    let scene = Scene::new("stalled");
    let limits = [
        ("DROVER_LIMITS__MIGRATIONS", "4"),
        ("DROVER_LIMITS__APPLIES", "8"),
        ("DROVER_TIMEOUTS__REQUEST", "1h"),
    ];
    let _daemon = Daemon::start(&scene, &limits);
    // Its health checks pass, so nothing gives it up for dead.
    let stalled = Proxy::to(&DST, |seen| {
        if seen.creates("configmaps") { Fault::Delay(Duration::from_secs(3600)) } else { Fault::None }
    });
    scene.maps(3);
    scene.migrate(json!({})).succeeded();

    let pair = stalled.pair(&scene);
    let crowd: Vec<_> = (0..4).map(|_| with_objects(&scene, scene.sibling("stuck"), 10)).collect();
    let mut runs: Vec<_> = crowd[..2].iter().map(|scene| scene.start(pair.clone())).collect();
    until("it to hold all that it may", || stalled.seen(|seen| seen.creates("configmaps")).len() >= 6);
    // This one has as many reads of the source to make as there are permits.
    let empty: Vec<_> = (0..8).map(|_| scene.sibling("empty")).collect();
    let names: Vec<_> = empty.iter().map(|scene| &scene.name).collect();
    runs.push(scene.start(merged(pair.clone(), json!({"namespaces": names}))));
    runs[2].wait(|status| status["status"] == "InProgress");
    runs.extend(crowd[2..].iter().map(|scene| scene.start(pair.clone())));
    with_objects(&scene, scene.sibling("free"), 10).migrate(json!({})).succeeded();

    assert!(runs.iter().all(|run| run.status()["stage"] != "Final"));
    runs.iter().for_each(Run::cancel);
}

#[test]
fn a_run_that_is_too_large_is_refused_before_it_applies_anything() {
    let scene = Scene::new("large");
    let limits = [("DROVER_MIGRATION__MAX_NAMESPACES", "1"), ("DROVER_MIGRATION__MAX_OBJECTS", "10")];
    let (_daemon, other) = (Daemon::start(&scene, &limits), scene.sibling("large"));
    scene.maps(11);
    scene
        .migrate(json!({"namespaces": [scene.name, other.name]}))
        .failed(&["2 namespaces", "migration.max_namespaces"]);
    scene.migrate(json!({})).failed(&["configmaps in", "more than 10", "migration.max_objects"]);
    other.daemon_label.replace(scene.daemon_label.borrow().clone());
    other.maps(9);
    other.src.create("Service", "web", service("web"));
    other.migrate(json!({})).failed(&["more than 10 objects", "migration.max_objects"]);
    assert!(!scene.dst.has("ConfigMap", "map-0"));
}

#[test]
fn slow_copies_to_one_destination_leave_room_on_their_node_for_another() {
    let scene = Scene::new("node");
    let _daemon = Daemon::start(&scene, &[("DROVER_LIMITS__VOLUME_BANDWIDTH", "4Ki")]);
    let slow = Proxy::to(&DST, |_| Fault::None);
    let other = with_objects(&scene, scene.sibling("other"), 0);
    other.migrate(json!({})).succeeded();
    for (scene, claims, size) in [(&scene, "abcd", 4 << 20), (&other, "a", 1)] {
        let mut volumes = Vec::new();
        for name in claims.chars().map(String::from) {
            scene.claim_with(&name, &[("file", &noise(size))]);
            volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
        }
        scene.src.create("Pod", "db", merged(pod("db"), json!({"spec": {"volumes": volumes}})));
        scene.src.running("db", 1);
    }
    let crawl = scene.start(slow.pair(&scene));
    until("its copies", || {
        items(&crawl.status()["volumes"]).iter().filter(|volume| volume["status"] == "InProgress").count()
            >= 3
    });
    other.migrate(json!({})).succeeded();
    assert_eq!(crawl.status()["status"], "InProgress");
    drover(&format!("cancel {} -n {ADMIN}", crawl.name)).unwrap();
}
