//! A schedule that tries its standby out.

use super::*;

#[test]
fn a_schedule_rehearses_through_a_kill_and_its_metric_tells_of_the_last_good_one() {
    let scene = database("drilled", ":");
    let mut daemon = Daemon::start(&scene, &[("FAULT_KILLS", "rehearsed")]);
    let schedule = Schedule::new(&scene, ADMIN, json!({})).established();
    schedule.patch(json!({"spec": {"rehearsals": {"every": "soon"}}}));
    schedule.says("rehearsals.every");
    let spec = json!({"connected": true, "check": ["sh", "-c", "grep -q start /data/log"]});
    schedule.patch(json!({"spec": {"rehearsals": {"every": "24h", "spec": spec}}}));
    daemon.await_kill();
    let daemon = daemon.kill_and_replace(&scene, &[]);

    let status =
        schedule.wait(|schedule| schedule["status"]["lastGoodRehearsal"].is_string())["status"].take();
    let time: jiff::Timestamp = text(&status["lastGoodRehearsal"]).parse().unwrap();
    let labels = format!(r#"{{namespace="{ADMIN}",name="{}"}}"#, scene.name);
    let series = format!("drover_standby_last_good_rehearsal_timestamp_seconds{labels}");
    until("the metric", || daemon.metric(&series) == Some(time.as_second() as f64));
    let mut namespaces = DST.cluster().names("Namespace");
    namespaces.retain(|name| name.contains(&scene.name));
    assert_eq!(namespaces, [&*scene.name]);
    await_log(&scene.dst, "data", "start");
}
