//! A schedule that keeps its movers between runs.

use super::*;

#[test]
fn kept_movers_serve_every_run_and_leave_for_a_suspension_a_failover_or_a_deleted_claim() {
    let scene = database("kept-movers", ":");
    let (source, copy) =
        (|name| scene.src.volume("data").join(name), |name| scene.dst.volume("data").join(name));
    let schedule = Schedule::new(&scene, ADMIN, json!({"keepMovers": true})).established();
    let movers = || [&scene.src, &scene.dst].map(|place| place.movers().iter().map(uid).collect::<String>());
    let first = movers();
    assert!(first.iter().all(|uids| !uids.is_empty()));

    let policy = json!({"policy": {"interval": {"intervalSeconds": 10}}});
    scene.create_outside(&schedule.here, "NamespacedSchedulePolicy", &scene.name, policy);
    schedule.patch(json!({"spec": {"schedulePolicyName": scene.name}}));
    for word in ["one", "two"] {
        fs::write(source("news"), word).unwrap();
        until("a run", || fs::read_to_string(copy("news")).is_ok_and(|found| found == word));
    }
    assert_eq!(movers(), first);

    schedule.patch(json!({"spec": {"suspend": true, "schedulePolicyName": null}}));
    until("the movers to leave", || movers() == ["", ""]);
    schedule.patch(json!({"spec": {"suspend": false}}));
    scene.claim_with("spare", &[("file", b"data")]);
    schedule.run_now().end().succeeded();
    assert_eq!(scene.src.names("Pod").iter().filter(|name| name.starts_with("drover-send")).count(), 2);
    scene.src.delete(CLAIM, "spare");

    scene.src.patch("Deployment", "db", json!({"spec": {"replicas": 0}}));
    scene.src.running("db", 0);
    scene.activate().unwrap();
    until("the movers to leave", || movers() == ["", ""]);
    await_log(&scene.dst, "data", "start start");
}

#[test]
fn kept_movers_follow_their_pairs_settings_and_leave_with_the_copys_claim() {
    let scene = Scene::new("kept-pair");
    scene.claim_with("data", &[("file", b"data")]);
    let pair = scene.pair(json!({"transport": "Tunnel"}));
    let pair = text(&pair["clusterPair"]);
    let schedule =
        Schedule::new(&scene, ADMIN, json!({"keepMovers": true, "clusterPair": pair})).established();
    let movers = || [&scene.src, &scene.dst].map(|place| place.movers().iter().map(uid).collect::<String>());
    let first = movers();

    schedule.here.patch("ClusterPair", pair, json!({"spec": {"transport": "Direct"}}));
    schedule.run_now().end().succeeded();
    assert!(movers().iter().zip(&first).all(|(new, old)| !new.is_empty() && new != old));

    scene.dst.delete(CLAIM, "data");
    until("the movers to leave", || movers() == ["", ""] && !scene.dst.has(CLAIM, "data"));
}
