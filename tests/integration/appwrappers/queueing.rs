//! Who runs, and who waits.

use super::*;

#[track_caller]
fn assert_short(scene: &Scene, name: &str, condition: &str, amount: u32) {
    let message = format!("the cluster is short of {}={amount}", scene.resource());
    assert_eq!(scene.src.wrapper_is(name, "message", message)["queuejobstate"], condition);
}

#[test]
fn wrappers_run_by_priority_within_the_usable_capacity_and_a_restart_forgets_no_reservation() {
    let scene = Scene::new("queue");
    let daemon = Daemon::start(&scene, &[]);
    scene.supply(&scene.src, "src-node", 16);
    scene.supply(&scene.src, "src-node-2", 100);
    scene.src.create("Pod", "other", scene.asking(pod("other"), 3));
    let half_running = [item("Pod", "part", scene.asking(pod("part"), 2)), scene.reserving("rest", 6)];
    scene.wrap("holder", &half_running, json!({}));
    ["other", "part"].iter().for_each(|app| drop(scene.src.running(app, 1)));

    for (name, priority) in [("a-low", 1), ("b-high", 5)] {
        scene.wrap(name, &[scene.reserving(name, 8)], json!({"priority": priority}));
        assert_short(&scene, name, "Backoff", 3);
    }
    let listed = drover(&format!("get appwrappers -n {}", scene.name)).unwrap();
    let position = |name: &str| {
        listed
            .lines()
            .find(|line| line.starts_with(name))
            .unwrap()
            .split_whitespace()
            .nth(2)
            .unwrap()
            .parse::<u32>()
            .unwrap()
    };
    assert!(
        position("b-high") < position("a-low") && listed.contains(&format!("{}=8", scene.resource())),
        "{listed}"
    );

    let _daemon = daemon.kill_and_replace(&scene, &[]);
    scene.wrap("small", &[scene.reserving("small", 1)], json!({}));
    scene.src.wait("ConfigMap", "small", |_| true);
    assert!(!scene.src.has("ConfigMap", "b-high"));
    scene.src.delete(WRAPPER, "holder");
    scene.src.wrapper_is("b-high", "canrun", true);
    assert_eq!(scene.src.get(WRAPPER, "a-low")["status"]["state"], "Pending");

    let tolerant =
        merged(scene.asking(pod("big"), 50), json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
    scene.wrap("tolerant", &[item("Pod", "big", tolerant)], json!({}));
    scene.src.running("big", 1);
}

#[test]
fn a_head_of_line_lets_nobody_pass_while_it_holds() {
    let scene = Scene::new("head");
    let _daemon = Daemon::start(&scene, &[("DROVER_APPWRAPPERS__HEAD_OF_LINE_HOLD", "1h")]);
    scene.supply(&scene.src, "src-node", 4);
    scene.wrap("holder", &[scene.reserving("holder", 2)], json!({}));
    scene.src.wrapper_is("holder", "canrun", true);
    scene.wrap("large", &[scene.reserving("large", 4)], json!({}));
    assert_short(&scene, "large", "HeadOfLine", 2);
    scene.wrap("small", &[scene.reserving("small", 1)], json!({}));
    assert_mentions(
        text(&scene.src.wrapper_is("small", "queuejobstate", "Queueing")["message"]),
        &["behind", "/large"],
    );

    scene.src.delete(WRAPPER, "holder");
    scene.src.wrapper_is("large", "canrun", true);
    assert_short(&scene, "small", "HeadOfLine", 1);
}

#[test]
fn preemption_evicts_the_least_important_and_keeps_its_claims() {
    let scene = Scene::new("preempt");
    let _daemon = Daemon::start(&scene, &[("DROVER_APPWRAPPERS__PREEMPTION", "true")]);
    scene.supply(&scene.src, "src-node", 4);
    let template = merged(claim(), json!({"metadata": {"name": "state"}}));
    let set = json!({"spec": {"volumeClaimTemplates": [template], "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}});
    let low = [
        late_claim_item(),
        item("StatefulSet", "low", merged(workload(1, scene.asking(pod("low"), 2)), set)),
    ];
    scene.wrap("low", &low, json!({"priority": 1}));
    scene.wrap("middle", &[scene.reserving("middle", 2)], json!({"priority": 2}));
    scene.src.running("low", 1);
    let claims = || scene.src.list(CLAIM).iter().map(|claim| uid(claim).to_owned()).collect::<Vec<_>>();
    let before = claims();

    scene.wrap("high", &[item("Pod", "high", scene.asking(pod("high"), 2))], json!({"priority": 9}));
    scene.src.running("high", 1);
    let status = scene.src.wrapper_is("low", "state", "Pending");
    assert!(history(&status).contains(&"Backoff PreemptionTriggered".to_owned()), "{status:#}");
    assert_eq!(
        history(&scene.src.get(WRAPPER, "middle")["status"]),
        ["Init ", "Dispatched AppWrapperRunnable"]
    );
    scene.src.delete(WRAPPER, "high");
    scene.src.running("low", 1);
    assert_eq!((before.len(), claims()), (2, before));
}

#[test]
fn with_dynamic_priority_a_steep_wrapper_overtakes() {
    let scene = Scene::new("slope");
    let settings = [("DROVER_APPWRAPPERS__DYNAMIC_PRIORITY", "true"), ("DROVER_APPWRAPPERS__BACKOFF", "1s")];
    let _daemon = Daemon::start(&scene, &settings);
    scene.wrap("flat", &[scene.reserving("flat", 1)], json!({"priority": 5}));
    scene.wrap("steep", &[scene.reserving("steep", 1)], json!({"priorityslope": 2.5}));
    scene.src.wait(WRAPPER, "steep", |wrapper| wrapper["status"]["systempriority"].as_f64() > Some(5.0));
    scene.supply(&scene.src, "src-node", 1);
    scene.src.wrapper_is("steep", "canrun", true);
    assert_short(&scene, "flat", "Backoff", 1);
}

#[test]
fn declaring_less_than_the_template_is_warned_of() {
    let scene = Scene::new("understate");
    let modest = json!({"custompodresources": [{"replicas": 1, "requests": {"cpu": "1m"}}]});
    scene.wrap(
        "modest",
        &[merged(item("Pod", "greedy", scene.asking(idle_pod("greedy"), 3)), modest)],
        json!({}),
    );
    until("the warning", || {
        scene.src.events("modest").contains(&format!("below its template by {}=3", scene.resource()))
    });
}
