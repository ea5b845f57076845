//! Growing volumes, with and without the kubelet.

use super::*;

const PRE_RESIZE: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";
const NOT_REQUIRED: &str = "volume.kubernetes.io/node-expansion-not-required";

fn is(state: &str) -> impl Fn(&Value) -> bool {
    move |status| status["allocatedResourceStatuses"]["storage"] == state
}

#[test]
fn a_volume_gets_the_size_that_its_driver_gives() {
    let scene = Scene::new("expand");
    let storage = Storage::new(&scene);
    let (disk, _resizer) = (storage.disk("data", ""), storage.resizer(""));
    let status =
        disk.script(&[Answer::Hang]).request("2Gi").await_calls(1).wait(is("ControllerResizeInProgress"));
    assert!(status["allocatedResources"]["storage"] == "2Gi" && condition(&status, "Resizing").is_object());
    disk.script(&[Answer::Grown(3 * GIB, false)]).grows_to("3Gi");
    assert_eq!(annotation(&scene.src.get(CLAIM, "data"), NOT_REQUIRED), "true");
    assert_mentions(&disk.await_event(&["Normal VolumeResizeSuccessful"]), &["Normal Resizing"]);

    disk.script(&[Answer::Grown(GIB, false), Answer::Grown(0, false)]).request("4Gi").grows_to("4Gi");
    disk.await_event(&["Warning VolumeResizeFailed", "success, but only 1Gi"]);
    assert_eq!(disk.wishes(), ["2Gi", "4Gi", "4Gi"]);
}

#[test]
fn the_driver_is_told_how_the_volume_is_used() {
    let scene = Scene::new("modes");
    let other = scene.sibling("writers");
    let (plain, counting) =
        (Storage::new(&scene), Storage::on(&other, &other.src, &[EXPANDS, COUNTS_WRITERS]));
    let _resizers = [plain.resizer(""), counting.resizer("")];
    let modes = [
        ("ReadWriteOnce", 1, 7),
        ("ReadWriteOncePod", 1, 6),
        ("ReadOnlyMany", 3, 3),
        ("ReadWriteMany", 5, 5),
    ];
    for (mode, usual, counted) in modes {
        let (name, mount) =
            (mode.to_lowercase(), json!({"spec": {"csi": {"fsType": "xfs"}, "mountOptions": ["noatime"]}}));
        let files = plain.disk_with(&name, "", mount, json!({"accessModes": [mode]}));
        let block =
            counting.disk_with(&name, "", json!({}), json!({"accessModes": [mode], "volumeMode": "Block"}));
        let told = [files, block].map(|disk| disk.request("2Gi").await_calls(1).calls()[0].capability());
        assert_eq!(told, [(usual, Some(["xfs".into(), "noatime".into()])), (counted, None)]);
    }
}

#[test]
fn the_kubelet_finishes_what_it_is_handed_even_with_no_resizer_running() {
    let scene = Scene::new("hand-over");
    let storage = Storage::new(&scene);
    let (disk, resizer) = (storage.disk("data", ""), storage.resizer(""));
    disk.request("2Gi").grows_to("2Gi");
    let status = disk.script(&[Answer::Grown(3 * GIB, true)]).request("3Gi").wait(is("NodeResizePending"));
    assert!(
        status["capacity"]["storage"] == "2Gi" && condition(&status, "FileSystemResizePending").is_object()
    );
    assert_eq!(annotation(&disk.volume(), PRE_RESIZE), "2Gi");
    assert_eq!(annotation(&scene.src.get(CLAIM, "data"), NOT_REQUIRED), "");
    disk.await_event(&["Normal FileSystemResizeRequired"]);

    drop(resizer);
    storage.driver.register();
    scene.src.create("Pod", "db", pod_on("db", "data"));
    disk.grows_to("3Gi");
    let _resizer = storage.resizer("");
    until("the annotation to go", || annotation(&disk.volume(), PRE_RESIZE).is_empty());
    assert_eq!(disk.wishes(), ["2Gi", "3Gi"]);
    scene.src.delete("Pod", "db");
}

#[test]
fn a_driver_that_expands_only_on_nodes_is_not_called() {
    let scene = Scene::new("node-only");
    let storage = Storage::on(&scene, &scene.src, &[]);
    let (disk, _resizer) = (storage.disk("data", ""), storage.resizer("--retry-interval-max=1s"));
    disk.request("2Gi").wait(is("NodeResizePending"));
    disk.patch_status(json!({"allocatedResourceStatuses": {"storage": "NodeResizeInfeasible"}}));
    disk.wait(is("NodeResizePending"));
    storage.driver.register();
    scene.src.create("Pod", "db", pod_on("db", "data"));
    disk.grows_to("2Gi");
    until("the annotation to go", || annotation(&disk.volume(), PRE_RESIZE).is_empty());
    assert!(disk.calls().is_empty());
    scene.src.delete("Pod", "db");
}

#[test]
fn a_size_that_was_too_large_can_be_lowered() {
    let scene = Scene::new("too-large");
    let storage = Storage::new(&scene);
    let _resizer = storage.resizer("");
    for code in [Code::InvalidArgument, Code::OutOfRange, Code::NotFound] {
        let disk = storage.disk(&format!("code-{}", code as i32), "");
        let status = disk
            .script(&[Answer::Refuse(code), Answer::Ok])
            .request("900Gi")
            .wait(is("ControllerResizeInfeasible"));
        assert_mentions(
            text(&condition(&status, "ControllerResizeError")["message"]),
            &["the driver says no"],
        );
        disk.await_event(&["Warning VolumeResizeFailed", "900Gi"]);
        assert_eq!(disk.request("2Gi").grows_to("2Gi")["allocatedResources"]["storage"], "2Gi");
        assert_eq!(disk.wishes(), ["900Gi", "2Gi"]);
    }
}

#[test]
fn a_size_is_pinned_until_the_driver_is_sure() {
    let scene = Scene::new("pinned");
    let storage = Storage::new(&scene);
    let (disk, _resizer) = (storage.disk("data", ""), storage.resizer("--retry-interval-max=400ms"));
    disk.script(&[Answer::Refuse(Code::Unavailable)]).request("9Gi").await_calls(1).request("2Gi");
    assert_eq!(disk.await_calls(disk.calls().len() + 3).targets(), ["9Gi"]);
    disk.script(&[Answer::Refuse(Code::Internal), Answer::Ok]).grows_to("2Gi");
    assert_eq!(disk.targets(), ["9Gi", "2Gi"]);
}

#[test]
fn a_volume_that_must_be_offline_waits_for_its_pods_to_go() {
    let scene = Scene::new("offline");
    let storage = Storage::new(&scene);
    let (disk, resizer) = (storage.disk("data", ""), storage.resizer(""));
    storage.driver.register();
    scene.src.create("Pod", "db", pod_on("db", "data"));
    scene.src.running("db", 1);
    let in_use = Answer::Refuse(Code::FailedPrecondition);
    disk.script(&[in_use.clone(), Answer::Ok]).request("2Gi").await_event(&["once no pod uses the claim"]);
    // Its class can change meanwhile.
    disk.ask("b").settles_on("b");
    let unused = storage.disk("unused", "");
    unused.script(std::slice::from_ref(&in_use)).request("2Gi").await_calls(4);
    assert_eq!(disk.wishes(), ["2Gi", "b"]);
    scene.src.delete("Pod", "db");
    disk.grows_to("2Gi");

    drop(resizer);
    let _resizer = storage.resizer("--handle-volume-inuse-error=false");
    scene.src.create("Pod", "db", pod_on("db", "data"));
    scene.src.running("db", 1);
    disk.script(&[in_use, Answer::Ok]).request("3Gi").grows_to("3Gi");
    scene.src.delete("Pod", "db");
}
