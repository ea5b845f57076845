//! Each row of the two tables that govern a change of class.

use std::time::Duration;

use super::*;

#[test]
fn a_change_goes_through_in_progress_and_keeps_other_conditions() {
    let scene = Scene::new("modify");
    let storage = Storage::new(&scene);
    let (disk, idle, _resizer) = (storage.disk("data", ""), storage.disk("idle", "a"), storage.resizer(""));
    disk.script(&[Answer::Hang]).ask("b").await_calls(1);
    let status = disk.reaches("InProgress", "b");
    assert_mentions(
        text(&condition(&status, "ModifyingVolume")["message"]),
        &[&storage.class("b"), "under way"],
    );

    let theirs = json!({"type": "Theirs", "status": "True", "message": "written in mid-call"});
    disk.patch_status(json!({"conditions": [status["conditions"][0], theirs]}));
    let status = disk.script(&[Answer::Ok]).settles_on("b");
    assert_eq!(condition(&status, "Theirs")["message"], theirs["message"]);
    assert_eq!(disk.calls()[0].parameters().len(), 1);
    assert_mentions(&disk.await_event(&["Normal VolumeModifySuccessful"]), &["Normal VolumeModify:"]);
    let source = format!("external-resizer {}", storage.driver.name());
    assert!(scene.src.list("Event").iter().any(|event| event["source"]["component"] == source));
    assert_eq!((disk.wishes(), idle.calls().len()), (vec!["b".to_owned()], 0));
}

#[test]
fn a_change_made_in_mid_call_follows_it() {
    let scene = Scene::new("mid-call");
    let storage = Storage::new(&scene);
    let (disk, _resizer) = (storage.disk("data", "a"), storage.resizer(""));
    disk.script(&[Answer::Hang]).ask("b").await_calls(1).ask("c").script(&[Answer::Ok]).settles_on("c");
    assert_eq!(disk.wishes(), ["b", "c"]);
}

#[test]
fn a_non_final_failure_pins_the_target_and_a_final_one_does_not() {
    let scene = Scene::new("codes");
    let storage = Storage::new(&scene);
    let _resizer = storage.resizer("--retry-interval-max=400ms");
    let non_final = [
        (1, "Canceled"),
        (4, "DeadlineExceeded"),
        (8, "ResourceExhausted"),
        (10, "Aborted"),
        (14, "Unavailable"),
    ];
    let finals =
        [(2, "Unknown"), (5, "NotFound"), (9, "FailedPrecondition"), (11, "OutOfRange"), (13, "Internal")];
    for (code, reason) in [non_final, finals].concat() {
        let disk = storage.disk(&format!("code-{code}"), "a");
        disk.script(&[Answer::Refuse(Code::from(code))]).ask("b").await_calls(2).reaches("InProgress", "b");
        let error = disk.wait(|status| condition(status, "ModifyVolumeError")["reason"] == reason);
        assert_mentions(text(&condition(&error, "ModifyVolumeError")["message"]), &["the driver says no"]);
        disk.ask("c").await_calls(disk.calls().len() + 3);
        let is_pinned = non_final.contains(&(code, reason));
        assert_eq!(disk.targets(), if is_pinned { vec!["b"] } else { vec!["b", "c"] }, "{reason}");
        disk.script(&[Answer::Ok]).settles_on("c");
        disk.await_event(&["Warning VolumeModifyFailed", reason]);
    }
}

#[test]
fn a_final_failure_releases_a_pinned_target() {
    let scene = Scene::new("released");
    let storage = Storage::new(&scene);
    let (disk, _resizer) = (storage.disk("data", "a"), storage.resizer(""));
    disk.script(&[Answer::Hang]).ask("b").await_calls(1).ask("c");
    disk.script(&[Answer::Refuse(Code::Aborted), Answer::Refuse(Code::Internal), Answer::Ok]).settles_on("c");
    assert_eq!(disk.wishes(), ["b", "b", "c"]);
}

#[test]
fn an_infeasible_class_waits_until_the_spec_is_rolled_back() {
    let scene = Scene::new("infeasible");
    let storage = Storage::new(&scene);
    let (disk, other, _resizer) =
        (storage.disk("data", "a"), storage.disk("other", "a"), storage.resizer(""));
    let status =
        disk.script(&[Answer::Refuse(Code::InvalidArgument), Answer::Ok]).ask("b").reaches("Infeasible", "b");
    assert_eq!(condition(&status, "ModifyVolumeError")["reason"], "InvalidArgument");
    assert_mentions(text(&condition(&status, "ModifyingVolume")["message"]), &["awaits a retry"]);

    // Neither an unrelated update nor the time that several ordinary retries take brings a call.
    disk.patch(json!({"metadata": {"labels": {"touched": "yes"}}}));
    other.script(&[Answer::Refuse(Code::Internal)]).ask("b").await_calls(4);
    disk.ask("a").settles_on("a");
    assert_eq!(disk.wishes(), ["b", "a"]);
}

#[test]
fn an_infeasible_class_is_tried_again_slowly_and_after_a_restart() {
    let scene = Scene::new("slow");
    let storage = Storage::new(&scene);
    let (disk, resizer) = (storage.disk("data", "a"), storage.resizer(""));
    let first = disk.script(&[Answer::Refuse(Code::InvalidArgument)]).ask("b").reaches("Infeasible", "b");
    drop(resizer);
    let _resizer = storage.resizer("--retry-interval-max=1500ms");
    disk.await_calls(2).script(&[Answer::Hang]);
    let later = disk.await_calls(3).reaches("InProgress", "b");
    assert!(disk.calls()[2].at - disk.calls()[1].at >= Duration::from_millis(1500));
    let time = |status, name, time: &str| condition(status, name)[time].clone();
    for name in ["ModifyingVolume", "ModifyVolumeError"] {
        assert_eq!(time(&first, name, "lastTransitionTime"), time(&later, name, "lastTransitionTime"));
    }
    assert_ne!(
        time(&first, "ModifyingVolume", "lastProbeTime"),
        time(&later, "ModifyingVolume", "lastProbeTime")
    );
    disk.script(&[Answer::Ok]).settles_on("b");
}

#[test]
fn clearing_the_spec_cancels_what_is_not_in_progress() {
    let scene = Scene::new("cleared");
    let storage = Storage::new(&scene);
    let [refused, pending, busy] = ["refused", "pending", "busy"].map(|name| storage.disk(name, ""));
    let _resizer = storage.resizer("");

    refused.script(&[Answer::Refuse(Code::InvalidArgument)]).ask("b").reaches("Infeasible", "b");
    refused.ask("").await_event(&["Normal VolumeModifyCanceled"]);
    let status = refused.reaches("Infeasible", "b");
    assert!(
        condition(&status, "ModifyingVolume").is_null()
            && condition(&status, "ModifyVolumeError").is_object()
    );
    assert_eq!(refused.wishes(), ["b"]);

    pending.ask("missing").reaches("Pending", "");
    pending.ask("").settles_on("");

    busy.script(&[Answer::Hang]).ask("b").await_calls(1).ask("");
    busy.script(&[Answer::Refuse(Code::Internal), Answer::Ok]).settles_on("b");
    assert_eq!(busy.wishes(), ["b", "b"]);
}

#[test]
fn a_claim_waits_for_a_class_of_its_own_driver() {
    let scene = Scene::new("pending");
    let storage = Storage::new(&scene);
    let (disk, _resizer) = (storage.disk("data", "a"), storage.resizer(""));
    let before =
        disk.script(&[Answer::Refuse(Code::InvalidArgument), Answer::Ok]).ask("b").reaches("Infeasible", "b");
    assert_eq!(disk.ask("late").reaches("Pending", "b")["conditions"], before["conditions"]);
    disk.await_event(&["Warning VolumeModifyFailed", &storage.class("late"), "does not exist"]);
    storage.define("late", storage.driver.name());
    disk.settles_on("late");

    storage.define("foreign", "other.csi.test");
    disk.ask("foreign").reaches("Pending", "");
    disk.await_event(&["Warning VolumeModifyFailed", "is for driver other.csi.test"]);
    assert_eq!(disk.wishes(), ["b", "late"]);
}

#[test]
fn a_pinned_class_that_has_gone_is_waited_for() {
    let scene = Scene::new("gone");
    let storage = Storage::new(&scene);
    let (disk, _resizer) = (storage.disk("data", "a"), storage.resizer("--retry-interval-max=1s"));
    disk.script(&[Answer::Refuse(Code::Unavailable)]).ask("b").await_calls(1).ask("c");
    storage.undefine("b");
    disk.await_event(&["Warning VolumeModifyFailed", "does not exist", "must end before"]);
    disk.script(&[Answer::Ok]).reaches("InProgress", "b");
    storage.define("b", storage.driver.name());
    disk.settles_on("c");
    assert_eq!(disk.targets(), ["b", "c"]);
}

#[test]
fn secrets_and_metadata_reach_the_driver_and_nobody_else() {
    let scene = Scene::new("secrets");
    let storage = Storage::new(&scene);
    let key = "volume.kubernetes.io/controller-modify-secret";
    let fallback =
        json!({"spec": {"csi": {"controllerExpandSecretRef": {"namespace": scene.name, "name": "expand"}}}});
    let half_named = annotated(fallback, &format!("{key}-name"), "modify");
    let named = annotated(half_named.clone(), &format!("{key}-namespace"), &scene.name);
    let (own, shared) = (
        storage.disk_with("own", "a", named, json!({})),
        storage.disk_with("shared", "a", half_named, json!({})),
    );
    let resizer = storage.resizer("--extra-modify-metadata -v=9 --retry-interval-max=1s");

    own.script(&[Answer::Refuse(Code::InvalidArgument)]).ask("b");
    own.await_event(&["Warning VolumeModifyFailed", &format!("Secret {}/modify does not exist", scene.name)]);
    assert!(own.calls().is_empty());
    for name in ["modify", "expand"] {
        scene.src.create(
            "Secret",
            name,
            json!({"stringData": {"user": name, "key": format!("hunter2-{name}")}}),
        );
    }
    let status = own.reaches("Infeasible", "b");
    shared.ask("b").settles_on("b");
    shared.request("2Gi").grows_to("2Gi");
    let calls = [own.calls().remove(0)].into_iter().chain(shared.calls());
    let keys: Vec<_> = calls.map(|call| (call.secrets().len(), call.secrets()["key"].clone())).collect();
    assert_eq!(keys, ["hunter2-modify", "hunter2-expand", "hunter2-expand"].map(|key| (2, key.to_owned())));
    let metadata = ["pvc/name", "pvc/namespace", "pv/name"].map(|key| format!("csi.storage.k8s.io/{key}"));
    assert_eq!(
        metadata.map(|key| own.calls()[0].parameters()[&key].clone()),
        ["own", &scene.name, &own.volume]
    );
    let told = format!("{status} {} {}", own.await_event(&["[redacted]"]), resizer.log());
    assert!(!told.contains("hunter2"), "{told}");
}

#[test]
fn other_drivers_and_plain_volumes_are_left_alone() {
    let scene = Scene::new("others");
    let storage = Storage::new(&scene);
    let foreign =
        storage.disk_with("foreign", "", json!({"spec": {"csi": {"driver": "other.csi.test"}}}), json!({}));
    let plain = storage.disk_with(
        "plain",
        "",
        json!({"spec": {"csi": null, "hostPath": {"path": "/nowhere"}}}),
        json!({}),
    );
    let statuses = || [&foreign, &plain].map(|disk| disk.wait(|_| true));
    let (before, ours) = (statuses(), storage.disk("ours", ""));
    for disk in [&foreign, &plain, &ours] {
        disk.ask("b").request("2Gi");
    }
    let _resizer = storage.resizer("--workers=1");
    ours.wait(|status| status["capacity"]["storage"] == "2Gi");
    ours.settles_on("b");
    assert_eq!((statuses(), foreign.calls().len() + plain.calls().len()), (before, 0));
}
