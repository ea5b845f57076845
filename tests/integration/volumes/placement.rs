//! Where movers run, and where new volumes are made.

use crate::lab::*;

const ZONE: &str = "topology.kubernetes.io/zone";

fn tolerant(pod: Value) -> Value {
    merged(pod, json!({"spec": {"tolerations": [{"key": "lab.local/second", "operator": "Exists"}]}}))
}

fn in_zone(pod: Value, zone: &str) -> Value {
    merged(tolerant(pod), json!({"spec": {"nodeSelector": {ZONE: zone}}}))
}

fn late_claim() -> Value {
    merged(claim(), json!({"spec": {"storageClassName": "late"}}))
}

fn node_of(place: &Place, claim: &str) -> String {
    annotation(&place.get(CLAIM, claim), "volume.kubernetes.io/selected-node").to_owned()
}

#[test]
fn a_volume_on_a_tainted_node_is_read_there_and_made_where_its_workload_will_run() {
    let scene = Scene::new("tainted");
    scene.src.create(CLAIM, "data", late_claim());
    scene.src.create("Deployment", "db", workload(1, in_zone(pod_on("db", "data"), "b")));
    scene.src.exec(&scene.src.running("db", 1)[0], "main", "printf kept > /data/file");
    scene.migrate(json!({})).succeeded();
    assert_eq!(node_of(&scene.dst, "data"), "dst-node-2");

    drover(&format!("deactivate --all -n {}", scene.name)).unwrap();
    assert_eq!(scene.migrate(json!({})).succeeded().volume()["consistency"], "Stopped");
    scene.activate().unwrap();
    assert_eq!(scene.dst.exec(&scene.dst.running("db", 1)[0], "main", "cat /data/file"), "kept");
}

#[test]
fn the_claims_of_a_pod_stay_together_and_replicas_stay_apart() {
    let scene = Scene::new("spread");
    let apart = json!([{"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "db"}}}]);
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    let templates = ["data", "log"].map(|name| merged(late_claim(), json!({"metadata": {"name": name}})));
    let set = workload(2, merged(tolerant(pod("db")), json!({"spec": {"affinity": affinity}})));
    scene.src.create("StatefulSet", "db", merged(set, json!({"spec": {"volumeClaimTemplates": templates}})));
    scene.claim_with("data-db-2", &[("file", b"left over")]);
    scene.src.running("db", 2);

    assert_eq!(scene.migrate(json!({})).succeeded().count("numOfMigratedVolumes"), 5);
    let nodes = |ordinal| ["data", "log"].map(|name| node_of(&scene.dst, &format!("{name}-db-{ordinal}")));
    let ([data_0, log_0], [data_1, log_1]) = (nodes(0), nodes(1));
    assert!(data_0 == log_0 && data_1 == log_1 && data_0 != data_1, "{data_0} {log_0} {data_1} {log_1}");
    scene.assert_no_movers();
    scene.activate().unwrap();
    scene.dst.running("db", 2);
}

#[test]
fn a_workload_that_fits_no_node_fails_with_the_schedulers_reason() {
    let scene = Scene::new("unfit");
    let _daemon = Daemon::start(&scene, &[("DROVER_TIMEOUTS__MOVER_START", "5s")]);
    scene.claim_with("data", &[]);
    scene.src.create("Deployment", "db", workload(0, in_zone(pod_on("db", "data"), "c")));
    scene
        .migrate(json!({"storageClassMapping": {"standard": "late"}}))
        .failed(&["suits its workload", "node affinity/selector"]);
    scene.assert_no_movers();
}

#[test]
fn the_sender_follows_a_pod_to_another_node() {
    let scene = Scene::new("follow");
    // Every node of the lab sees this directory, as it would a network disk.
    let disk = tempfile::tempdir_in("/var/tmp").unwrap();
    std::fs::write(disk.path().join("big"), noise(12 << 20)).unwrap();
    scene.static_claim(&scene.src, json!({"hostPath": {"path": disk.path()}}), json!({}));
    scene.src.create("Pod", "first", in_zone(pod_on("db", "data"), "b"));
    scene.src.running("db", 1);

    let run = scene.start(json!({"bandwidthLimit": "1Mi", "storageClassMapping": {&scene.name: "standard"}, "includeResources": false}));
    run.wait_for_bytes(0);
    assert_eq!(scene.src.mover()["spec"]["nodeName"], "src-node-2");
    scene.src.delete("Pod", "first");
    scene.src.create("Pod", "second", in_zone(pod_on("db", "data"), "a"));
    until("the sender to follow", || scene.src.mover()["spec"]["nodeName"] == "src-node");
    run.end().succeeded();
    assert!(std::fs::read(scene.dst.volume("data").join("big")).unwrap() == noise(12 << 20));
}

#[test]
fn claims_take_turns_on_a_destination_that_has_room_for_one_mover() {
    let scene = Scene::new("slot");
    let resource = format!("test/{}", scene.name);
    for (context, node, room) in
        [("src", "src-node", "9"), ("src", "src-node-2", "9"), ("dst", "dst-node", "1")]
    {
        let patch = json!({"status": {"capacity": {&resource: room}, "allocatable": {&resource: room}}});
        let arguments =
            ["--context", context, "patch", "node", node, "--subresource=status", "--type=merge", "-p"];
        output(std::process::Command::new("kubectl").args(arguments).arg(patch.to_string())).unwrap();
    }
    let _daemon = Daemon::start(&scene, &[("DROVER_MOVER__LIMITS", &format!("{{ '{resource}' = '1' }}"))]);
    ["a", "b"].iter().for_each(|name| drop(scene.claim_with(name, &[("file", b"kept")])));
    for cutover in [false, true] {
        assert_eq!(scene.migrate(json!({"cutover": cutover})).succeeded().count("numOfMigratedVolumes"), 2);
    }
}

#[test]
fn movers_take_their_settings_and_are_capped_on_each_node() {
    let scene = Scene::new("settings");
    [&SRC, &DST].iter().for_each(|side| {
        drop(scene.create_outside(&side.cluster(), "PriorityClass", &scene.name, json!({"value": 5})))
    });
    let _daemon = Daemon::start(
        &scene,
        &[
            ("DROVER_MOVER__PER_NODE", "1"),
            ("DROVER_MOVER__LABELS", "{ team = 'platform' }"),
            ("DROVER_MOVER__PRIORITY_CLASS", &scene.name),
            ("DROVER_MOVER__LIMITS", "{ memory = '300Mi' }"),
            ("DROVER_MOVER__IMAGE_PULL_SECRETS", "registry"),
        ],
    );
    scene.src.create("Secret", "registry", json!({}));
    for name in ["a", "b"] {
        scene.claim_with(name, &[]);
        scene.src.create("Pod", name, pod_on("db", name));
    }
    scene.src.running("db", 2);

    let (run, mut peak) = (scene.start(json!({})), 0);
    let mover = eventually("a mover", || scene.dst.list("Pod").pop());
    assert!(scene.dst.has("Secret", "registry"));
    let (labels, spec) = (&mover["metadata"]["labels"], &mover["spec"]);
    assert_eq!([&labels["team"], &labels["sidecar.istio.io/inject"]], ["platform", "false"]);
    assert_eq!(
        [&spec["priorityClassName"], &spec["imagePullSecrets"][0]["name"]],
        [scene.name.as_str(), "registry"]
    );
    assert_eq!(spec["containers"][0]["resources"]["limits"], json!({"memory": "300Mi"}));
    until("the end", || {
        peak = peak.max(
            scene.dst.list("Pod").iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).count(),
        );
        run.status()["stage"] == "Final"
    });
    run.end().succeeded();
    assert_eq!(peak, 1);
}
