//! Faults between the daemon and the API servers, and inside the daemon.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use crate::lab::*;

#[test]
fn transient_faults_are_retried_and_a_permanent_one_fails_its_object_alone() {
    let scene = Scene::new("faults");
    let _daemon = Daemon::start(&scene, &[("DROVER_TIMEOUTS__REQUEST", "3s")]);
    let proxy = Proxy::to(&DST, |seen| match (seen.name.as_str(), seen.repeat) {
        ("throttled", 0) => Fault::Refuse(429),
        ("broken", 0..3) => Fault::Refuse(503),
        ("expired", 0) => Fault::Refuse(401),
        ("reset", 0) => Fault::Reset,
        ("landed", 0) => Fault::LoseReply,
        ("hung", 0) => Fault::Delay(Duration::from_secs(3600)),
        ("forbidden", _) => Fault::Refuse(403),
        _ => Fault::None,
    });
    let attempts = [
        ("throttled", 2),
        ("broken", 4),
        ("expired", 2),
        ("reset", 2),
        ("landed", 1),
        ("hung", 2),
        ("forbidden", 1),
    ];
    attempts.iter().for_each(|(name, _)| drop(scene.src.create("ConfigMap", name, data("1"))));

    let ended = scene.migrate(proxy.pair(&scene)).failed_only(&["ConfigMap/forbidden"]);
    assert_eq!(
        ended.says("ConfigMap/forbidden", &["Error applying resource: "]).count("numOfMigratedResources"),
        6
    );
    for (name, count) in attempts {
        assert_eq!(proxy.seen(|seen| seen.name == name).len(), count, "{name}");
    }
    let throttled = proxy.seen(|seen| seen.name == "throttled");
    assert!(throttled[1].start - throttled[0].start >= Duration::from_secs(2));
}

#[test]
fn a_run_outlasts_an_outage_of_its_destination() {
    let scene = Scene::new("outage");
    let (is_down, has_fallen) = (Arc::new(AtomicBool::new(false)), AtomicBool::new(false));
    let proxy = Proxy::to(&DST, {
        let is_down = is_down.clone();
        move |seen| {
            is_down.fetch_or(
                seen.name == "map-20" && !has_fallen.swap(true, Ordering::SeqCst),
                Ordering::SeqCst,
            );
            if is_down.load(Ordering::SeqCst) { Fault::Reset } else { Fault::None }
        }
    });
    scene.maps(50);
    let run = scene.start(proxy.pair(&scene));
    run.wait(|status| text(&status["reason"]).contains("unreachable"));
    is_down.store(false, Ordering::SeqCst);
    assert_eq!(run.end().succeeded().count("totalNumberOfResources"), 50);
}

#[test]
fn a_panic_restarts_that_actor_alone() {
    let scene = Scene::new("panics");
    let faults = format!(
        "apply:shaky:2,apply:doomed:999,volume:shaky-data:2,migration:{0}-0:1,migration:{0}-2:999",
        scene.name
    );
    let daemon = Daemon::start(&scene, &[("FAULT_PANICS", &faults), ("DROVER_RETRY__GIVE_UP_AFTER", "8s")]);
    let proxy = Proxy::to(&DST, |_| Fault::None);
    ["shaky-data", "steady-data"].iter().for_each(|name| drop(scene.claim_with(name, &[("file", b"kept")])));
    assert_eq!(scene.migrate(json!({})).succeeded().count("numOfMigratedVolumes"), 2);
    assert_eq!(daemon.log().matches("movers created").count(), 2);
    assert_mentions(&daemon.log(), &["injected fault in the migration actor"]);

    ["shaky", "steady", "doomed"]
        .iter()
        .for_each(|name| drop(scene.src.create("ConfigMap", name, data("1"))));
    let spec = merged(proxy.pair(&scene), json!({"excludeResourceTypes": [CLAIM]}));
    scene.migrate(spec).failed_only(&["ConfigMap/doomed"]).says("ConfigMap/doomed", &["panicked", "gave up"]);
    let created: Vec<_> =
        proxy.seen(|seen| seen.creates("configmaps")).into_iter().map(|seen| seen.name).collect();
    assert_eq!(created, ["steady", "shaky"]);
    assert_eq!(
        daemon.log().lines().filter(|line| line.contains("actor panicked") && line.contains("shaky")).count(),
        4
    );
    scene.migrate(json!({})).failed(&["panicked", "gave up"]);
}

#[test]
fn a_list_starts_over_when_its_token_expires_and_a_partial_one_purges_nothing() {
    let scene = Scene::new("pages");
    let (is_forbidden, has_expired) = (Arc::new(AtomicBool::new(false)), AtomicBool::new(false));
    let proxy = Proxy::to(&SRC, {
        let is_forbidden = is_forbidden.clone();
        move |seen| match seen.url.contains("/configmaps") && seen.url.contains("continue=") {
            true if !has_expired.swap(true, Ordering::SeqCst) => Fault::Refuse(410),
            true if is_forbidden.load(Ordering::SeqCst) => Fault::Refuse(403),
            _ => Fault::None,
        }
    });
    let kubeconfig = proxy.kubeconfig_file();
    let _daemon = Daemon::start(&scene, &[("KUBECONFIG", kubeconfig.path().to_str().unwrap())]);
    scene.maps(150);
    assert_eq!(scene.migrate(json!({})).succeeded().count("totalNumberOfResources"), 150);

    is_forbidden.store(true, Ordering::SeqCst);
    scene.src.delete("ConfigMap", "map-0");
    scene.migrate(json!({"purgeDeletedResources": true})).failed_only(&["ConfigMap/*"]);
    assert_eq!(scene.dst.list("ConfigMap").len(), 151);
}

#[test]
fn throttling_lowers_the_requests_in_flight() {
    let scene = Scene::new("throttled");
    let proxy = Proxy::to(&DST, |seen| match seen.creates("configmaps") {
        true if seen.repeat == 0 && seen.name.ends_with('0') => Fault::Refuse(429),
        true => Fault::Delay(Duration::from_millis(200)),
        false => Fault::None,
    });
    (100..220).for_each(|index| drop(scene.src.create("ConfigMap", &format!("map-{index}"), data("1"))));
    scene.migrate(proxy.pair(&scene)).succeeded();
    let later = proxy.seen(|seen| seen.creates("configmaps"))[80].start;
    let peak = proxy.peak(|seen| seen.creates("configmaps") && seen.start >= later);
    assert!(peak < 24, "{peak} of 32 were still in flight");
}

#[test]
fn slow_answers_lower_the_requests_in_flight_until_they_are_quick_again() {
    const SLOW: std::ops::Range<usize> = 64..160;
    let (scene, count) = (Scene::new("sluggish"), AtomicUsize::new(0));
    let proxy = Proxy::to(&DST, move |seen| match seen.creates("configmaps") {
        true if SLOW.contains(&count.fetch_add(1, Ordering::Relaxed)) => Fault::Delay(Duration::from_secs(3)),
        true => Fault::Delay(Duration::from_millis(200)),
        false => Fault::None,
    });
    scene.maps(420);
    scene.migrate(proxy.pair(&scene)).succeeded();
    let creates = proxy.seen(|seen| seen.creates("configmaps"));
    let peak = |part: std::ops::Range<usize>| {
        let during = creates[part.start].start..creates[part.end].start;
        proxy.peak(|seen| seen.creates("configmaps") && during.contains(&seen.start))
    };
    let (low, later) = (peak(SLOW.end..SLOW.end + 50), peak(SLOW.end + 50..creates.len() - 1));
    assert!(low < 28 && low < later, "{low} of 32 were in flight after the slowdown, and {later} later");
}

#[test]
fn a_late_service_account_is_no_blocker_and_a_mover_that_has_just_gone_is_made_again() {
    const LATE: &str =
        r#"{"kind": "Status", "code": 403, "message": "error looking up service account default"}"#;
    let scene = Scene::new("just-gone");
    scene.claim_with("data", &[("file", b"kept")]);
    let proxy = Proxy::to(&DST, |seen| match seen.repeat {
        0 if seen.name.starts_with("drover-probe-") && seen.creates("pods") => Fault::Page(403, LATE),
        0 if seen.url.contains("/portforward") => Fault::Refuse(404),
        _ => Fault::None,
    });
    let pair = scene.pair_in(ADMIN, &proxy.kubeconfig, json!({"transport": "Tunnel"}));
    scene.migrate(merged(pair, json!({"cutover": true}))).succeeded();
    assert!(proxy.seen(|seen| seen.name.starts_with("drover-probe-") && seen.creates("pods")).len() > 1);
    assert_eq!(std::fs::read(scene.dst.volume("data").join("file")).unwrap(), b"kept");
}

#[test]
fn a_busy_server_is_no_blocker_and_a_stray_fault_no_reason_to_stop_the_source_twice() {
    let scene = Scene::new("stray");
    let source = Proxy::to(&SRC, |seen| {
        // The status is written more than once while the source is stopped.
        if seen.url.contains("/migrations/") && seen.method == "PATCH" && seen.repeat % 2 == 0 {
            Fault::Refuse(503)
        } else {
            Fault::None
        }
    });
    let destination = Proxy::to(&DST, |seen| {
        let is_a_rehearsal = seen.url.contains("dryRun=") || seen.url.contains("/drover-probe-");
        if is_a_rehearsal && seen.repeat < 2 { Fault::Refuse(429) } else { Fault::None }
    });
    let kubeconfig = source.kubeconfig_file();
    let _daemon = Daemon::start(
        &scene,
        &[("KUBECONFIG", kubeconfig.path().to_str().unwrap()), ("DROVER_RETRY__GIVE_UP_AFTER", "2m")],
    );
    scene.claim_with("data", &[("file", b"kept")]);
    let ended = scene.migrate(merged(destination.pair(&scene), json!({"cutover": true}))).succeeded();
    assert_eq!(ended.0["cutover"]["stops"], 1);
}
