//! How a dispatch ends.

use super::*;

const AWAIT_GO: &str = "until [ -e /tmp/go ]; do sleep 0.1; done";

fn release(place: &Place, app: &str) {
    // The container may end before the command has.
    let _ = place.kubectl(&["exec", &place.running(app, 1)[0], "--", "touch", "/tmp/go"]);
}

#[test]
fn a_wrapper_runs_until_all_its_items_are_done_and_its_pods_have_gone() {
    let scene = Scene::new("complete");
    let twin = scene.sibling("complete");
    twin.wrap("train", &[item("Pod", "idle", idle_pod("idle"))], json!({}));
    let fleeting = merged(
        job_item("quick", "true"),
        json!({"completionstatus": " completed ,", "generictemplate": {"spec": {"ttlSecondsAfterFinished": 0}}}),
    );
    let failing = merged(
        job_item("slow", &format!("{AWAIT_GO}; false")),
        json!({"completionstatus": "Complete,Failed"}),
    );
    scene.wrap("train", &[fleeting, failing, item("Pod", "helper", pod("helper"))], json!({}));

    scene.src.wait(WRAPPER, "train", |wrapper| {
        history(&wrapper["status"]).contains(&"Running ItemCompleted".to_owned())
    });
    assert_eq!(scene.src.wrapper_is("train", "running", 2)["state"], "Running");
    release(&scene.src, "slow");
    scene.src.wrapper_is("train", "state", "RunningHoldCompletion");
    scene.src.delete("Pod", "helper");
    let status = scene.src.wrapper_is("train", "state", "Completed");
    assert_eq!(
        [&status["canrun"], &status["failed"], &status["pending"]],
        [&json!(false), &json!(1), &json!(0)]
    );
    assert_eq!(history(&status).last().unwrap(), "Completed PodsCompleted");
    assert!(scene.src.has("Job", "slow"));
}

#[test]
fn a_condition_must_be_true_and_match_as_a_whole() {
    let scene = Scene::new("conditions");
    let kind = scene.kind("Task");
    let resource = scene.define(&scene.src, &kind, json!({}));
    let _daemon = Daemon::start(&scene, &[("DROVER_APPWRAPPERS__EXTRA_KINDS", &resource)]);
    let task = |name| merged(item(&kind, name, json!({})), json!({"completionstatus": "Complete,"}));
    scene.wrap("tasks", &[task("first"), task("second")], json!({}));
    let report = |name, conditions: &[(&str, &str)]| {
        scene.src.wait(&kind, name, |_| true);
        let conditions: Value =
            conditions.iter().map(|(kind, status)| json!({"type": kind, "status": status})).collect();
        scene.src.patch(&kind, name, json!({"status": {"conditions": conditions}}));
    };
    report("first", &[("Complete", "False"), ("Incomplete", "True")]);
    report("second", &[("COMPLETE", "True")]);
    let status = scene
        .src
        .wait(WRAPPER, "tasks", |wrapper| wrapper["status"].to_string().contains("Task/second"))["status"]
        .clone();
    assert!(status["state"] == "Running" && !status.to_string().contains("Task/first"), "{status:#}");
    report("first", &[("Complete", "True")]);
    scene.src.wrapper_is("tasks", "state", "Completed");
}

#[test]
fn a_requeue_spares_claims_finished_items_and_other_peoples_objects_until_its_limit() {
    let scene = Scene::new("requeue");
    let unschedulable = merged(pod("stuck"), json!({"spec": {"nodeSelector": {"no": "where"}}}));
    let stuck = merged(item("Job", "stuck", job(unschedulable)), json!({"completionstatus": "Complete"}));
    let items = [late_claim_item(), job_item("done", "true"), stuck];
    let requeuing = json!({"timeInSeconds": 12, "maxTimeInSeconds": 13, "maxNumRequeuings": 1});
    scene.wrap("gang", &items, json!({"schedulingSpec": {"minAvailable": 3, "requeuing": requeuing}}));
    let first = scene.src.wait("Job", "stuck", |_| true);
    let kept =
        || [scene.src.get(CLAIM, "data"), scene.src.get("Job", "done")].map(|object| uid(&object).to_owned());
    let before = kept();
    let waiting =
        scene.src.wait(WRAPPER, "gang", |wrapper| wrapper["status"]["pendingpodconditions"].is_array());
    assert_mentions(&waiting["status"]["pendingpodconditions"].to_string(), &["stuck-", "Unschedulable"]);

    scene.src.wait("Job", "stuck", |job| uid(job) != uid(&first));
    assert_eq!(scene.src.wrapper_is("gang", "numberOfRequeueings", 1)["requeueingTimeInSeconds"], 13);
    scene.src.delete("Job", "stuck");
    let theirs = scene.src.create("Job", "stuck", job(idle_pod("theirs")));

    let status = scene.src.wrapper_is("gang", "state", "Deleted");
    assert!(history(&status).contains(&"PreemptCandidate PodsFailedScheduling".to_owned()), "{status:#}");
    assert_eq!((kept(), uid(&scene.src.get("Job", "stuck"))), (before, uid(&theirs)));
}

#[test]
fn what_ends_while_no_daemon_runs_is_neither_missed_nor_run_again() {
    let scene = Scene::new("absence");
    let daemon = Daemon::start(&scene, &[]);
    for name in ["seen", "held"] {
        scene.wrap(name, &[job_item(name, AWAIT_GO)], json!({}));
        scene.src.running(name, 1);
    }
    scene.src.create("Secret", "taken", json!({}));
    scene.wrap("failed", &[item("Secret", "taken", json!({}))], json!({}));
    scene.src.wrapper_fails("failed", &["somebody else"]);
    drop(daemon);
    for name in ["seen", "held"] {
        release(&scene.src, name);
        scene.src.wait("Job", name, |job| job["status"]["completionTime"].is_string());
    }
    let job = scene.src.get("Job", "held");
    scene.src.patch(WRAPPER, "held", annotated(json!({}), "drover.io/held", "true"));
    scene.src.delete("Secret", "taken");

    let _daemon = Daemon::start(
        &scene,
        &[("DROVER_APPWRAPPERS__SELECTOR", &format!("test-daemon in ({})", scene.name))],
    );
    scene.src.wrapper_is("seen", "state", "Completed");
    scene.src.wrapper_is("held", "state", "Pending");
    scene.src.patch(WRAPPER, "held", annotated(json!({}), "drover.io/held", "false"));
    scene.src.wrapper_is("held", "state", "Completed");
    assert!(uid(&scene.src.get("Job", "held")) == uid(&job) && !scene.src.has("Secret", "taken"));
}

#[test]
fn a_bad_edit_does_not_abandon_a_running_wrapper() {
    let scene = Scene::new("edit");
    scene.wrap("train", &[job_item("work", AWAIT_GO)], json!({}));
    scene.src.running("work", 1);
    scene.src.patch(WRAPPER, "train", json!({"spec": {"resources": {"GenericItems": []}}}));
    let wrapper = scene
        .src
        .wait(WRAPPER, "train", |wrapper| text(&wrapper["status"]["message"]).contains("it wraps nothing"));
    assert_eq!(wrapper["status"]["canrun"], true);
    let (work, running) = (job_item("work", AWAIT_GO), scene.src.get("Job", "work"));
    let edit = |items: Value| {
        scene.src.patch(WRAPPER, "train", json!({"spec": {"resources": {"GenericItems": items}}}))
    };
    let says = |words: &str| {
        scene.src.wait(WRAPPER, "train", |wrapper| text(&wrapper["status"]["message"]).contains(words));
    };
    edit(json!([
        work,
        item("ConfigMap", "fine", json!({})),
        item("ConfigMap", "odd", json!({"data": {"bad key": ""}}))
    ]));
    says("bad key");
    assert!(!scene.src.has("ConfigMap", "fine"));
    scene.src.create("Secret", "taken", json!({}));
    edit(json!([work, item("Secret", "taken", json!({}))]));
    says("somebody else");
    edit(json!([work]));
    scene.src.wait(WRAPPER, "train", |wrapper| text(&wrapper["status"]["message"]).is_empty());
    assert_eq!(uid(&scene.src.get("Job", "work")), uid(&running));
    release(&scene.src, "work");
    scene.src.wrapper_is("train", "state", "Completed");
}
