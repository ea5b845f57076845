//! Movers under Pod Security.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use crate::copy::tree;
use crate::lab::*;

fn enforce(scene: &Scene, level: &str) {
    SRC.cluster().patch(
        "Namespace",
        &scene.name,
        labelled(json!({}), "pod-security.kubernetes.io/enforce", level),
    );
}

fn as_user(pod: Value) -> Value {
    merged(
        pod,
        json!({"spec": {"securityContext": {"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 2000}}}),
    )
}

#[test]
fn under_baseline_everything_is_kept_and_the_source_is_untouched() {
    let scene = Scene::new("baseline");
    enforce(&scene, "baseline");
    let source = scene.claim_with("data", &[]);
    crate::copy::exact::fill_with_one_of_everything(&source);
    scene.src.create("Deployment", "db", workload(0, as_user(pod_on("db", "data"))));
    let label = json!({"seLinuxOptions": {"level": "s0:c1,c2"}});
    scene.src.patch("Deployment", "db", json!({"spec": {"template": {"spec": {"securityContext": label}}}}));
    let (before, ctime) = (tree::describe(&source), || source.metadata().unwrap().ctime_nsec());
    let untouched = ctime();

    let run = scene.start(json!({"verify": true}));
    let sender = eventually("the sender", || scene.src.list("Pod").pop())["spec"].clone();
    assert_eq!(
        [&sender["securityContext"]["seLinuxOptions"], &sender["securityContext"]["fsGroup"]],
        [&label["seLinuxOptions"], &Value::Null]
    );
    run.end().succeeded();
    tree::assert_same(&before, &tree::describe(&scene.dst.volume("data")));
    tree::assert_same(&before, &tree::describe(&source));
    assert_eq!(ctime(), untouched);
}

#[test]
fn under_restricted_movers_run_as_the_workloads_user_or_say_what_they_need() {
    let scene = Scene::new("restricted");
    enforce(&scene, "restricted");
    let source = scene.claim_with("data", &[("own", b"kept")]);
    chown(source.join("own"), Some(1000), Some(2000)).unwrap();
    scene.migrate(json!({})).failed(&["runAsUser", "baseline"]);

    scene.src.create("Deployment", "db", workload(0, as_user(pod_on("db", "data"))));
    let before = tree::describe(&source);
    let ended = scene.migrate(json!({})).succeeded();
    assert_mentions(text(&ended.volume()["reason"]), &["the volume's root keeps its own owner"]);
    let copy = scene.dst.volume("data");
    assert_eq!(tree::describe(&copy)[std::path::Path::new("own")], before[std::path::Path::new("own")]);
    tree::assert_same(&before, &tree::describe(&source));

    fs::write(source.join("roots"), "not the user's").unwrap();
    scene.migrate(json!({})).failed(&["stored roots as 1000:", "run the mover as root"]);
    let waived = scene.migrate(json!({"waiveOwnership": true})).succeeded();
    assert_mentions(text(&waived.volume()["reason"]), &["roots: stored as 1000:"]);
}
