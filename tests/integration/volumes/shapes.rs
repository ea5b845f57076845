//! Sizes, access modes, block devices, and data that is on no claim.

use std::fs;
use std::process::Command;

use crate::lab::*;

fn sized(size: &str) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": size}}}})
}

#[test]
fn a_claim_is_sized_from_real_usage_and_follows_its_source() {
    let scene = Scene::new("size");
    scene.src.create(CLAIM, "data", merged(claim(), sized("4Mi")));
    let source = scene.src.volume("data");
    fs::write(source.join("big"), noise(9 << 20)).unwrap();
    fs::hard_link(source.join("big"), source.join("twin")).unwrap();
    fs::File::create(source.join("sparse")).unwrap().set_len(1 << 30).unwrap();
    let capacity = || scene.dst.get(CLAIM, "data")["status"]["capacity"]["storage"].clone();

    scene.migrate(json!({})).succeeded();
    assert_eq!(capacity(), "10Mi");
    scene.src.patch(CLAIM, "data", sized("2Gi"));
    scene.migrate(json!({})).succeeded();
    assert_eq!(capacity(), "2Gi");
}

#[test]
fn a_full_disk_fails_its_volume_by_name() {
    let scene = Scene::new("full");
    let class = json!({"provisioner": "lab.local/volumes", "parameters": {"capped": "true"}});
    scene.create_outside(&DST.cluster(), "StorageClass", &scene.name, class);
    scene.src.create(CLAIM, "data", merged(claim(), sized("16Mi")));
    let file = scene.src.volume("data").join("big");
    fs::write(&file, noise(20 << 20)).unwrap();
    let spec = json!({"storageClassMapping": {"standard": scene.name}});

    scene.migrate(spec.clone()).failed(&["/data", "big on the destination", "out of space"]);
    fs::write(&file, noise(10 << 20)).unwrap();
    scene.migrate(spec).succeeded();
    let copy = scene.dst.volume("data").file_name().unwrap().to_str().unwrap().to_owned();
    assert_eq!(DST.on_node(&format!("ls /var/lib/volumes/{copy}")), "big\nlost+found\n");
}

#[test]
fn a_claim_that_no_mover_could_use_is_refused_before_anything_is_written() {
    let scene = Scene::new("modes");
    let with_mode = |mode: &str| merged(claim(), json!({"spec": {"accessModes": [mode]}}));
    scene.src.create(CLAIM, "shared", with_mode("ReadOnlyMany"));
    scene.src.volume("shared");
    scene.migrate(json!({})).failed(&["shared: it is ReadOnlyMany"]);
    scene.src.delete(CLAIM, "shared");

    scene.src.create(CLAIM, "data", with_mode("ReadWriteOncePod"));
    scene.src.create("Pod", "db", pod_on("db", "data"));
    scene.src.running("db", 1);
    scene.migrate(json!({})).failed(&["ReadWriteOncePod", "pod db", "downtime"]);
    assert!(!DST.cluster().has("Namespace", &scene.name));
    scene.src.delete("Pod", "db");
    scene.migrate(json!({})).succeeded();
}

#[test]
fn data_that_is_on_no_claim_is_reported() {
    let scene = Scene::new("unmoved");
    let volumes =
        json!([{"name": "cache", "emptyDir": {}}, {"name": "logs", "hostPath": {"path": "/var/log"}}]);
    scene.src.create(
        "Deployment",
        "web",
        workload(0, merged(pod("web"), json!({"spec": {"volumes": volumes}}))),
    );
    scene
        .migrate(json!({}))
        .succeeded()
        .says("Deployment/web", &["emptyDir cache and hostPath logs does not move"]);
}

/// A loop device, which the kernel frees once this is dropped and no pod has it.
struct Device(String);

impl Device {
    fn holding(contents: &[u8]) -> Self {
        let image = tempfile::NamedTempFile::new().unwrap();
        fs::write(&image, contents).unwrap();
        Self(
            output(Command::new("losetup").args(["--find", "--show"]).arg(image.path()))
                .unwrap()
                .trim()
                .to_owned(),
        )
    }

    fn source(&self, node: &str) -> Value {
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        json!({"local": {"path": self.0}, "volumeMode": "Block", "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}})
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let _ = Command::new("losetup").args(["--detach", &self.0]).status();
    }
}

#[test]
fn a_block_volume_is_copied_over_old_data_and_a_filesystem_in_its_place_is_refused() {
    let scene = Scene::new("block");
    let contents = [noise(2 << 20), vec![0; 2 << 20]].concat();
    let (source, destination) =
        (Device::holding(&contents), Device::holding(&[vec![0; 1 << 20], noise(3 << 20)].concat()));
    scene.static_claim(&scene.src, source.source("src-node"), json!({"volumeMode": "Block"}));
    scene.open(&scene.dst);
    scene.create_outside(
        &DST.cluster(),
        "StorageClass",
        &scene.name,
        json!({"provisioner": "kubernetes.io/no-provisioner"}),
    );
    scene.dst.create(CLAIM, "data", merged(claim(), json!({"spec": {"storageClassName": scene.name}})));
    scene.migrate(json!({"onConflict": "Overwrite"})).failed(&["volumeMode", "Block"]);
    scene.dst.delete(CLAIM, "data");

    scene.static_volume(&scene.dst, destination.source("dst-node"));
    scene.migrate(json!({"verify": true})).succeeded();
    assert!(fs::read(&destination.0).unwrap() == contents);
    crate::copy::write_unseen(source.0.as_ref(), 100_000, b"changed");
    assert_eq!(scene.migrate(json!({})).succeeded().count("totalBytesMigrated"), 8192);
}

#[test]
fn a_new_device_may_hold_noise_and_a_half_written_one_that_was_started_is_spared() {
    let scene = Scene::new("noise");
    let (source, destination) = (Device::holding(&noise(4 << 20)), Device::holding(&noise(5 << 20)));
    scene.static_claim(&scene.src, source.source("src-node"), json!({"volumeMode": "Block"}));
    let user = merged(idle_pod("db"), json!({"spec": {"volumes": pod_on("db", "data")["spec"]["volumes"]}}));
    scene.src.create("Deployment", "db", workload(0, user));
    scene.create_outside(&DST.cluster(), "StorageClass", &scene.name, json!({"provisioner": "test/by-hand"}));

    let run = scene.start(json!({}));
    let claim = scene.dst.wait(CLAIM, "data", |_| true);
    let volume = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": scene.name});
    let spec = merged(volume, destination.source("dst-node"));
    scene.create_outside(
        &DST.cluster(),
        "PersistentVolume",
        &format!("pvc-{}", uid(&claim)),
        json!({"spec": spec}),
    );
    run.end().succeeded();
    assert!(fs::read(&destination.0).unwrap().starts_with(&noise(4 << 20)));

    scene.dst.patch(CLAIM, "data", annotated(json!({}), "drover.io/copy-state", "Incomplete"));
    for replicas in [1, 0] {
        scene.dst.patch("Deployment", "db", json!({"spec": {"replicas": replicas}}));
    }
    until("its pod to go", || scene.dst.names("Pod").iter().all(|pod| !pod.starts_with("db-")));
    scene.migrate(json!({})).failed(&["db has been started on it by hand", "overwriteStarted"]);
}
