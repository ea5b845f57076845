//! Movers fit in wherever the application does.

use std::fs;

use super::*;

#[test]
fn movers_meet_policies_limit_ranges_and_quotas_and_are_not_taken_for_the_application() {
    let scene = Scene::new("fits");
    scene.open(&scene.dst);
    let policy = "object.spec.securityContext.?runAsUser.orValue(0) != 0 && 'app' in object.metadata.labels \
                  && object.metadata.labels.?team.orValue('') == 'shop' && has(object.spec.containers[0].readinessProbe)";
    let (least, most) =
        (json!({"cpu": "100m", "memory": "100Mi"}), json!({"cpu": "200m", "memory": "200Mi"}));
    let range =
        json!({"type": "Container", "min": least, "max": most, "maxLimitRequestRatio": {"memory": "1"}});
    let file = scene.claim_with("data", &[("file", b"kept")]).join("file");
    std::os::unix::fs::chown(file, Some(1000), Some(1000)).unwrap();
    scene.src.create("LimitRange", "range", json!({"spec": {"limits": [range]}}));
    scene.src.create(
        "ResourceQuota",
        "quota",
        json!({"spec": {"hard": {"limits.cpu": "1", "limits.memory": "1Gi"}}}),
    );
    for place in [&scene.src, &scene.dst] {
        scene.forbid(place, "pods", policy, "'against the house rules'");
        let refusal =
            || place.submit("create --dry-run=server", &manifest("Pod", "probe", pod("probe"))).err();
        until("the policy", || refusal().is_some_and(|words| words.contains("house rules")));
    }
    plan(&scene, "").finds("Blocker", "Admission", &["would refuse its mover"]);

    let user = json!({"securityContext": {"runAsUser": 1000, "runAsGroup": 1000}});
    let mut web = workload(1, with_spec(server(pod_on("web", "data")), user));
    web["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] =
        json!({"exec": {"command": ["true"]}, "periodSeconds": 1});
    web["spec"]["template"]["metadata"]["labels"] = json!({"app": "web", "team": "shop", "tier": "front"});
    scene.src.create("Deployment", "web", web);
    scene.src.running("web", 1);
    let run = scene.start(json!({"cutover": true, "cutoverOptions": {"waitForGo": true}}));
    run.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    for mover in [scene.src.mover(), scene.dst.mover()] {
        let labels = &mover["metadata"]["labels"];
        assert_eq!(json!([labels["app"], labels["team"], labels["tier"]]), json!(["drover", "shop", null]));
        assert_eq!(mover["spec"]["nodeSelector"]["kubernetes.io/os"], "linux");
    }
    run.place.patch("Migration", &run.name, json!({"spec": {"cutoverOptions": {"waitForGo": false}}}));
    run.end().succeeded();
    assert_eq!(fs::read(scene.dst.volume("data").join("file")).unwrap(), b"kept");
}

#[test]
fn a_sender_reaches_an_idle_claim_on_a_tainted_node_and_one_on_no_node_is_a_blocker() {
    let scene = Scene::new("tainted");
    scene.src.create(CLAIM, "data", claim_of("late", "1Gi"));
    scene.src.create("Pod", "once", with_spec(pod_on("once", "data"), in_zone_b()));
    fs::write(scene.src.volume("data").join("file"), "kept").unwrap();
    scene.src.delete("Pod", "once");
    scene.migrate(json!({})).succeeded();
    assert_eq!(fs::read(scene.dst.volume("data").join("file")).unwrap(), b"kept");

    let lost = scene.sibling("stranded");
    let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["long-gone"]});
    let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}});
    lost.static_claim(&lost.src, json!({"local": {"path": "/mnt"}, "nodeAffinity": affinity}), json!({}));
    plan(&lost, &format!("--storage-class {}=standard", lost.name)).finds(
        "Blocker",
        "Volume",
        &["no ready Linux node"],
    );
}

#[test]
fn exclusive_a_sender_joins_its_application_on_a_cordoned_node_and_a_receiver_with_no_node_is_a_blocker() {
    let scene = Scene::alone("cordoned");
    scene.src.create(CLAIM, "data", claim_of("late", "1Gi"));
    scene.src.create("Deployment", "db", workload(1, with_spec(writer("db", "data", ":"), in_zone_b())));
    await_log(&scene.src, "data", "start");
    let _undo = SRC.change_node("kubectl cordon src-node-2", "kubectl uncordon src-node-2");
    scene.migrate(json!({})).succeeded();
    await_log(&scene.dst, "data", "start");

    let _daemon = Daemon::start(&scene, &[("DROVER_MOVER__ARCHITECTURE", "s390x")]);
    let report = scene.migrate(json!({"dryRun": true})).0["plan"].clone();
    Plan { code: 0, report }
        .finds("Blocker", "Volume", &["src-node-2", "mover.architecture is s390x"])
        .finds("Blocker", "Capacity", &["suits its mover"]);
}
