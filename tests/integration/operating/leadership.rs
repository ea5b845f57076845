//! Leaders that have been replaced.

use std::time::Duration;

use crate::lab::*;

/// A run of many slow writes, one at a time, once the first has been sent.
fn crawl(scene: &Scene) -> (Daemon, Proxy, Run) {
    let daemon = Daemon::start(scene, &[("DROVER_LIMITS__APPLIES", "1")]);
    let proxy = Proxy::to(&DST, |seen| {
        Fault::Delay(Duration::from_millis(if seen.creates("configmaps") { 500 } else { 0 }))
    });
    scene.maps(30);
    let run = scene.start(proxy.pair(scene));
    until("the leader to work", || created(&proxy) > 0);
    (daemon, proxy, run)
}

fn created(proxy: &Proxy) -> usize {
    proxy.seen(|seen| seen.creates("configmaps")).len()
}

#[test]
fn a_leader_whose_lease_is_taken_stops_and_takes_the_run_up_when_it_is_free() {
    let scene = Scene::new("deposed");
    let (daemon, proxy, run) = crawl(&scene);
    let lease =
        format!("drover-migrations-{}", daemon.says("leading lease=\"drover-migrations-").replace('"', ""));
    let hand_to = |holder: &str| {
        SRC.within(ADMIN).patch(
            "Lease",
            &lease,
            json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": 600}}),
        )
    };
    hand_to("another");
    daemon.says("no longer leading ");
    assert_eq!(
        [
            daemon.metric(&format!("drover_leader{{lease=\"{lease}")),
            daemon.metric("drover_actors{actor=\"apply\"}")
        ],
        [Some(0.0), None]
    );
    assert!(created(&proxy) < 30);
    hand_to("");
    run.end().succeeded();
}

#[test]
fn a_leader_that_was_frozen_sends_nothing_when_it_wakes() {
    let scene = Scene::new("frozen");
    let (frozen, proxy, run) = crawl(&scene);
    frozen.signal(Signal::STOP);
    let _successor = Daemon::start(&scene, &[]);
    let (ended, writes) = (run.end().succeeded(), proxy.seen(Seen::writes).len());
    frozen.signal(Signal::CONT);
    frozen.says("no longer leading ");
    assert_eq!((run.status(), proxy.seen(Seen::writes).len()), (ended.0, writes));
}
