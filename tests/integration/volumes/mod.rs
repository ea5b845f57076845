//! Copying the data of claims.

mod interruptions;
mod network;
mod placement;
mod privileges;
mod shapes;

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown, symlink};

use crate::copy::tree;
use crate::lab::*;

#[test]
fn a_running_application_moves_with_its_data_onto_another_class() {
    let scene = Scene::new("shop");
    let source = scene.claim_with("data", &[("big", &noise(8 << 20)), ("small", b"first")]);
    fs::create_dir(source.join("private")).unwrap();
    fs::hard_link(source.join("big"), source.join("private/twin")).unwrap();
    symlink("/nowhere", source.join("link")).unwrap();
    chown(source.join("private"), Some(1234), Some(5678)).unwrap();
    fs::set_permissions(source.join("private"), fs::Permissions::from_mode(0o2700)).unwrap();
    scene.src.create("Deployment", "db", workload(1, pod_on("db", "data")));
    scene.src.running("db", 1);
    let volume_name = |place: &Place| text(&place.get(CLAIM, "data")["spec"]["volumeName"]).to_owned();
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    SRC.cluster().patch("PersistentVolume", &volume_name(&scene.src), retain);
    let (before, spec) =
        (tree::describe(&source), json!({"storageClassMapping": {"standard": "late"}, "verify": true}));

    let run = scene.start(spec.clone());
    let first = run.end().succeeded();
    tree::assert_same(&before, &tree::describe(&scene.dst.volume("data")));
    tree::assert_same(&before, &tree::describe(&source));
    assert_eq!([&first.volume()["consistency"], &first.volume()["transport"]], ["Quiet", "Direct"]);
    assert!(first.count("totalBytesMigrated") >= 8 << 20 && first.volume()["bytesPerSecond"] != 0);
    assert_eq!([first.count("numOfMigratedVolumes"), first.count("totalNumberOfResources")], [1, 2]);
    assert_eq!(scene.dst.get(CLAIM, "data")["spec"]["storageClassName"], "late");
    let volume = DST.cluster().get("PersistentVolume", &volume_name(&scene.dst));
    assert_eq!(volume["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(scene.dst.get("Deployment", "db")["spec"]["replicas"], 0);
    scene.assert_no_movers();
    run.place.wait("Migration", &run.name, |migration| migration["metadata"]["finalizers"].is_null());
    until("the last event", || run.place.events(&run.name).contains("Migrated 1 volumes"));
    assert_mentions(
        &run.place.events(&run.name),
        &["Stage Volumes", "Stage Applications", "/data: Volume migrated"],
    );

    fs::write(source.join("small"), "later").unwrap();
    fs::remove_file(source.join("link")).unwrap();
    let second = scene.migrate(spec).succeeded();
    assert_eq!([second.count("totalBytesMigrated"), second.count("numOfUnchangedResources")], [5, 2]);
    tree::assert_same(&tree::describe(&source), &tree::describe(&scene.dst.volume("data")));

    assert_mentions(&scene.activate().unwrap(), &["Started Deployment"]);
    assert_eq!(scene.dst.exec(&scene.dst.running("db", 1)[0], "main", "cat /data/small"), "later");
}

#[test]
fn movers_are_confined_and_go_with_a_cancelled_run() {
    let scene = Scene::new("cancel");
    scene.claim_with("data", &[("big", &noise(16 << 20))]);
    scene.src.create("Pod", "user", pod_on("user", "data"));
    scene.src.running("user", 1);
    SRC.cluster().patch(
        "Namespace",
        &scene.name,
        labelled(json!({}), "pod-security.kubernetes.io/enforce", "baseline"),
    );

    let run = scene.start(json!({"bandwidthLimit": "128Ki"}));
    run.wait(|status| status["volumes"][0]["bytesTotal"].as_u64() > Some(0));
    let finalizers = &run.place.get("Migration", &run.name)["metadata"]["finalizers"];
    assert_eq!(finalizers, &json!(["stork.libopenstorage.org/finalizer-cleanup"]));
    let [sender, receiver] = [&scene.src, &scene.dst].map(|place| place.movers()[0]["spec"].clone());
    assert_eq!(
        [&sender["automountServiceAccountToken"], &receiver["automountServiceAccountToken"]],
        [false; 2]
    );
    assert_eq!(
        sender["containers"][0]["volumeMounts"][1],
        json!({"name": "volume", "mountPath": "/volume", "readOnly": true})
    );
    assert_mentions(&sender["affinity"].to_string(), &["src-node"]);

    run.cancel();
    scene.assert_no_movers();
    assert_mentions(&scene.activate().unwrap_err(), &["claim data is not complete"]);
    let resumed = scene.migrate(json!({})).succeeded();
    assert_eq!(resumed.volume()["bytesDone"], 16 << 20);
}

#[test]
fn an_idle_claim_is_copied_and_an_unbound_one_is_only_created() {
    let scene = Scene::new("idle");
    scene.claim_with("idle", &[("file", b"kept")]);
    scene.src.create(CLAIM, "unbound", merged(claim(), json!({"spec": {"storageClassName": "late"}})));
    scene.src.create("ConfigMap", "settings", data("1"));

    let spec = merged(scene.pair(json!({"transport": "Tunnel"})), json!({"includeResources": false}));
    let ended = scene.migrate(spec).succeeded();
    assert_eq!([&ended.volume()["consistency"], &ended.volume()["transport"]], ["Stopped", "Tunnel"]);
    assert_eq!(
        ended.with_status("Successful"),
        ["PersistentVolumeClaim/idle", "PersistentVolumeClaim/unbound"]
    );
    assert_eq!(ended.count("totalNumberOfVolumes"), 1);
    assert_eq!(fs::read(scene.dst.volume("idle").join("file")).unwrap(), b"kept");
}

#[test]
fn a_started_destination_is_overwritten_only_by_name() {
    let scene = Scene::new("started");
    scene.claim_with("data", &[("file", b"old")]);
    scene.src.create("Deployment", "db", workload(1, pod_on("db", "data")));
    scene.migrate(json!({})).succeeded();
    scene.dst.patch("Deployment", "db", json!({"spec": {"replicas": 1}}));
    scene.dst.exec(&scene.dst.running("db", 1)[0], "main", "printf newer > /data/file");
    let file = scene.dst.volume("data").join("file");

    scene.migrate(json!({})).failed(&[
        "started on the destination",
        "Deployment/db",
        "PersistentVolumeClaim/data",
    ]);
    scene.dst.patch("Deployment", "db", json!({"spec": {"replicas": 0}}));
    scene.dst.running("db", 0);
    scene.migrate(json!({})).failed(&["holds data that no migration put there", "file"]);
    assert_eq!(fs::read(&file).unwrap(), b"newer");
    scene.assert_no_movers();

    scene.activate().unwrap();
    scene.dst.running("db", 1);
    scene.migrate(json!({"overwriteStarted": ["deployment/db", "PersistentVolumeClaim/data"]})).succeeded();
    assert_eq!(fs::read(&file).unwrap(), b"old");
    scene.dst.running("db", 0);
}

#[test]
fn somebody_elses_claim_is_never_written() {
    let scene = Scene::new("foreign");
    scene.claim_with("data", &[("file", b"ours")]);
    scene.open(&scene.dst);
    scene.dst.create(CLAIM, "data", claim());
    let file = scene.dst.volume("data").join("file");
    fs::write(&file, "theirs").unwrap();

    scene.migrate(json!({})).failed(&["no migration put there", "onConflict"]);
    assert_eq!(scene.migrate(json!({"onConflict": "Skip"})).succeeded().volume()["status"], "Skipped");
    scene.src.create(
        "Deployment",
        "db",
        workload(1, merged(pod_on("db", "data"), json!({"spec": {"schedulerName": "nobody"}}))),
    );
    scene
        .migrate(json!({"onConflict": "Skip", "startApplications": true}))
        .says("Deployment/db", &["parked instead"]);
    scene.src.delete("Deployment", "db");
    until("its pod to go", || scene.src.list("Pod").is_empty());
    scene.migrate(json!({"onConflict": "Overwrite"})).failed(&["holds data", "may be somebody else's"]);
    assert_eq!(fs::read(&file).unwrap(), b"theirs");
}

#[test]
fn a_claim_whose_author_named_its_volume_is_copied_again_and_cut_over() {
    let scene = Scene::new("named-volume");
    scene.claim_with("data", &[("file", b"kept")]);
    let authored = json!({"metadata": {"annotations": {"pv.kubernetes.io/bound-by-controller": null}}});
    scene.src.patch(CLAIM, "data", authored);
    scene.migrate(json!({})).succeeded();
    scene.migrate(json!({"cutover": true})).succeeded();
    assert_eq!(std::fs::read_to_string(scene.dst.volume("data").join("file")).unwrap(), "kept");
}

#[test]
fn a_claim_bound_after_the_copy_is_never_created_empty() {
    let scene = Scene::new("late");
    scene.claim_with("early", &[("big", &noise(4 << 20))]);
    let run = scene.start(json!({"bandwidthLimit": "1Mi", "startApplications": true}));
    run.wait(|status| status["stage"] == "Volumes");
    scene.claim_with("late", &[("file", b"precious")]);
    scene.src.create("Deployment", "db", workload(1, pod_on("db", "late")));

    run.end()
        .failed_only(&["Deployment/db", "PersistentVolumeClaim/late"])
        .says("Deployment/db", &["parked instead"]);
    assert!(!scene.dst.has(CLAIM, "late"));
    assert_eq!(scene.dst.get("Deployment", "db")["spec"]["replicas"], 0);
}
