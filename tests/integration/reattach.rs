//! `includeVolumes: false`, on volumes that both clusters could reach. No pod mounts them, since
//! the lab has no such storage: what is tested is what the two API servers then hold.

use crate::lab::*;

const VOLUME: &str = "PersistentVolume";

/// Binds the claim `data` to a new network volume, and gives that volume's name.
fn bind(scene: &Scene, suffix: &str) -> String {
    let name = format!("{}-{suffix}", scene.name);
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "persistentVolumeReclaimPolicy": "Delete",
        "storageClassName": scene.name,
        "csi": {"driver": "filer.drover.test", "volumeHandle": name},
    });
    scene.create_outside(&SRC.cluster(), VOLUME, &name, json!({"spec": spec}));
    scene.discard_later(&DST.cluster(), VOLUME, &name);
    scene.src.create(
        CLAIM,
        "data",
        merged(claim(), json!({"spec": {"storageClassName": scene.name, "volumeName": name}})),
    );
    scene.src.volume("data");
    name
}

fn reattaching(scene: &Scene, spec: Value) -> Value {
    merged(merged(scene.pair(json!({"sharedStorage": true})), json!({"includeVolumes": false})), spec)
}

fn policy(place: &Place, volume: &str) -> Value {
    place.side.cluster().get(VOLUME, volume)["spec"]["persistentVolumeReclaimPolicy"].clone()
}

fn idle_user() -> Value {
    merged(pod_on("db", "data"), json!({"spec": {"schedulerName": "nobody"}}))
}

#[test]
fn a_volume_goes_over_bound_and_retained_on_both_sides() {
    let scene = Scene::new("reattach");
    let (volume, renamed) = (bind(&scene, "a"), DST.within(&format!("{}-new", scene.name)));
    scene.create_outside(
        &SRC.cluster(),
        "StorageClass",
        &scene.name,
        json!({"provisioner": "filer.drover.test"}),
    );
    scene.discard_later(&DST.cluster(), "StorageClass", &scene.name);
    scene.discard_later(&DST.cluster(), "Namespace", &renamed.namespace);
    scene.src.create("ConfigMap", "settings", data("1"));
    let spec = reattaching(
        &scene,
        json!({"includeResources": false, "namespaceMapping": {&scene.name: renamed.namespace}}),
    );

    assert_eq!(scene.migrate(spec.clone()).succeeded().count("totalNumberOfResources"), 2);
    assert!(renamed.volume("data").ends_with(&volume) && DST.cluster().has("StorageClass", &scene.name));
    assert_eq!(renamed.get(CLAIM, "data")["spec"]["storageClassName"], scene.name);
    assert_eq!(
        annotation(&DST.cluster().get(VOLUME, &volume), "stork.libopenstorage.org/reclaimPolicy"),
        "Delete"
    );
    assert_eq!(scene.migrate(spec).succeeded().count("numOfUnchangedResources"), 2);

    SRC.cluster().discard("Namespace", &scene.name);
    SRC.cluster().wait(VOLUME, &volume, |volume| volume["status"]["phase"] == "Released");
    assert_eq!([policy(&scene.src, &volume), policy(&scene.dst, &volume)], ["Retain"; 2]);
}

#[test]
fn a_volume_that_the_destination_cannot_reach_fails_with_the_remedy() {
    let scene = Scene::new("unshared");
    let volume = bind(&scene, "a");
    scene.claim_with("local", &[]);
    let ended = scene
        .migrate(json!({"includeVolumes": false}))
        .failed_only(&["PersistentVolumeClaim/data", "PersistentVolumeClaim/local"]);
    ended.says("PersistentVolumeClaim/data", &["sharedStorage"]);
    assert_eq!(policy(&scene.src, &volume), "Delete");
    let ended = scene.migrate(reattaching(&scene, json!({}))).failed_only(&["PersistentVolumeClaim/local"]);
    ended.says("PersistentVolumeClaim/local", &["one node", "includeVolumes"]);
}

#[test]
fn nothing_starts_on_a_disk_that_the_source_still_mounts_unless_forced() {
    let scene = Scene::new("mounted");
    bind(&scene, "a");
    scene.src.create("Deployment", "db", workload(1, idle_user()));
    until("a source pod", || !scene.src.list("Pod").is_empty());
    let spec = reattaching(&scene, json!({"startApplications": true}));
    let replicas = || scene.dst.get("Deployment", "db")["spec"]["replicas"].clone();

    scene
        .migrate(spec.clone())
        .failed_only(&["Deployment/db"])
        .says("Deployment/db", &["still mounted", "forceStart"]);
    assert_mentions(&scene.activate().unwrap_err(), &["--source-context"]);
    let checked = format!("activate -n {} --context dst --source-context src", scene.name);
    assert_mentions(&drover(&format!("{checked} --skip-source")).unwrap_err(), &["still mounts it"]);
    assert_eq!(replicas(), 0);
    scene.migrate(merged(spec, json!({"forceStart": true}))).succeeded();
    assert_eq!(replicas(), 1);

    scene.deactivate().unwrap();
    scene.dst.patch(CLAIM, "data", annotated(json!({}), "drover.io/started", "true"));
    assert_mentions(&drover(&format!("{checked} --skip-source")).unwrap_err(), &["still mounts it"]);
    scene.src.delete("Deployment", "db");
    until("the source to stop", || scene.src.list("Pod").is_empty());
    drover(&checked).unwrap();
    assert_eq!(replicas(), 1);
}

#[test]
fn a_claim_is_replaced_only_when_unused_and_after_retain_is_confirmed() {
    let scene = Scene::new("replace");
    let old = bind(&scene, "a");
    let proxy = Proxy::to(&DST, |seen| {
        if seen.method == "PATCH" && seen.repeat == 0 { Fault::Refuse(403) } else { Fault::None }
    });
    let spec = merged(
        scene.pair_in(ADMIN, &proxy.kubeconfig, json!({"sharedStorage": true})),
        json!({"includeVolumes": false}),
    );
    scene.migrate(spec.clone()).succeeded();
    scene.dst.volume("data");
    DST.cluster().patch(VOLUME, &old, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    scene.dst.create("Pod", "user", idle_user());
    scene.src.delete(CLAIM, "data");
    let new = bind(&scene, "b");

    scene.migrate(spec.clone()).says("PersistentVolumeClaim/data", &["pod user uses it"]);
    scene.dst.delete("Pod", "user");
    scene.migrate(spec.clone()).says("PersistentVolumeClaim/data", &["injected"]);
    assert!(scene.dst.volume("data").ends_with(&old));
    scene.migrate(spec).succeeded();
    assert!(scene.dst.volume("data").ends_with(&new));
    assert_eq!(policy(&scene.dst, &old), "Retain");
}

#[test]
fn a_reattached_disk_is_never_copied_onto() {
    let scene = Scene::new("onto");
    bind(&scene, "a");
    scene.migrate(reattaching(&scene, json!({}))).succeeded();
    scene.dst.volume("data");
    let insisting = json!({"overwriteStarted": ["PersistentVolumeClaim/data"]});
    scene.migrate(insisting.clone()).failed(&["the source's own disk"]);
    // As Stork would have left it.
    scene.dst.patch(CLAIM, "data", json!({"metadata": {"annotations": {"drover.io/copy-state": null}}}));
    scene.migrate(insisting).failed(&["the source's own disk"]);
}

#[test]
fn a_resource_that_cannot_be_parked_stays_behind_while_the_source_mounts_its_disk() {
    let scene = Scene::new("operator");
    bind(&scene, "a");
    scene.define(&scene.src, &scene.kind("Database"), json!({}));
    let database = scene.src.create(&scene.kind("Database"), "db", json!({}));
    scene.src.create("StatefulSet", "db", controlled_by(workload(1, idle_user()), &database));
    until("a source pod", || !scene.src.list("Pod").is_empty());
    scene
        .migrate(reattaching(&scene, json!({})))
        .failed_only(&["Database/db"])
        .says("Database/db", &["still mounted"]);
    assert!(!scene.dst.has(&scene.kind("Database"), "db"));
}
