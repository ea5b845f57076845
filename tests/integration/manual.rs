//! The manual's page for each job, followed to the letter.

use std::fs;

use tempfile::tempdir;

use crate::lab::*;

#[test]
fn an_application_is_planned_copied_audited_rehearsed_cut_over_and_retired() {
    let scene = database("manual", ":");
    SRC.cluster().patch("Namespace", &scene.name, labelled(json!({}), "lab.local/enforced", "true"));
    let volume = scene.src.volume("data");
    follow(
        "move-an-application.md",
        &scene,
        tempdir().unwrap().path(),
        &[("pg_isready", "test -s /data/log")],
    );
    await_log(&scene.dst, "data", "start stop start");
    assert_eq!(fs::read_to_string(volume.join("log")).unwrap(), "start\nstop\n");
    scene.discard_later(&SRC.cluster(), "PersistentVolume", volume.file_name().unwrap().to_str().unwrap());
}

#[test]
fn a_helm_release_is_moved_and_upgraded() {
    let scene = Scene::new("released");
    let claim = manifest(CLAIM, "data", claim_of("{{ .Values.storageClass }}", "1Gi"));
    let db = manifest("Deployment", "db", workload(1, writer("db", "data", ":")));
    let chart = Chart::new("helm", &format!("{claim}\n---\n{db}\n"));
    chart.helm(&scene.src, &format!("install {} . --set storageClass=standard", scene.name));
    await_log(&scene.src, "data", "start");
    let changes = [("./chart", chart.path())];
    follow("move-a-helm-release.md", &scene, tempdir().unwrap().path(), &changes);
    await_log(&scene.dst, "data", "start stop start");
}

#[test]
fn a_cluster_is_surveyed_planned_and_moved() {
    let scene = database("estate", ":");
    let blog = scene.sibling("blog");
    blog.src.create("Deployment", "web", workload(1, pod("web")));
    for one in [&scene, &blog] {
        SRC.cluster().patch("Namespace", &one.name, labelled(json!({}), "estate", &scene.name));
    }
    let selector = format!("-l estate={} -n {0}", scene.name);
    let changes = [("blog", &*blog.name), ("survey -A", &format!("survey {selector}"))];
    follow("move-a-cluster.md", &scene, tempdir().unwrap().path(), &changes);
    await_log(&scene.dst, "data", "start stop start");
    blog.dst.running("web", 1);
}

#[test]
fn a_standby_is_kept_failed_over_to_and_back_from() {
    let scene = database("spare", ":");
    let _daemons = [
        Daemon::start(&scene, &[]),
        Daemon::on_destination(&scene, &[("DROVER_LEADER_ELECTION__ENABLED", "false")]),
    ];
    let (own, labelled) = (
        format!("namespace: {}}}", scene.name),
        format!("namespace: {}, labels: {}}}", scene.name, scene.daemon_label.borrow()),
    );
    follow("keep-a-standby.md", &scene, tempdir().unwrap().path(), &[(&own, &labelled)]);
    await_log(&scene.src, "data", "start stop start stop start");
}
