//! `drover reclass`: a new volume under a claim's name, within one cluster.

use std::fs;

use crate::lab::*;

const SET: &str = "StatefulSet";
const VOLUME: &str = "PersistentVolume";

fn reclass(scene: &Scene, arguments: &str) -> Result<String, String> {
    drover(&format!("reclass {arguments} -n {}", scene.name))
}

/// The StatefulSet `db`, which logs to its template `data`, and would delete its claims at any chance.
fn stateful_set(replicas: u32, templates: &[&str], class: &str) -> Value {
    let template = |name| merged(claim_of(class, "1Gi"), json!({"metadata": {"name": name}}));
    let pod = merged(writer("db", "data", ":"), json!({"spec": {"volumes": null}}));
    let spec = json!({
        "podManagementPolicy": "Parallel",
        "volumeClaimTemplates": templates.iter().map(template).collect::<Value>(),
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete", "whenDeleted": "Delete"},
    });
    manifest(SET, "db", merged(workload(replicas, pod), json!({"spec": spec})))
}

fn class(claim: &Value) -> &str {
    text(&claim["spec"]["storageClassName"])
}

/// It is deleted with the scene, though it may have become `Retain`.
fn volume(scene: &Scene, claim: &str) -> String {
    let name = text(&scene.src.get(CLAIM, claim)["spec"]["volumeName"]).to_owned();
    scene.discard_later(&SRC.cluster(), VOLUME, &name);
    name
}

/// Its phase and its reclaim policy. It must bear no trace of a stop or a swap.
#[track_caller]
fn state(volume: &str) -> String {
    let volume = SRC.cluster().get(VOLUME, volume);
    let notes = volume["metadata"]["annotations"].to_string();
    assert!(!notes.contains("drover.io/"), "{notes}");
    format!("{} {}", text(&volume["status"]["phase"]), text(&volume["spec"]["persistentVolumeReclaimPolicy"]))
}

#[test]
fn a_class_of_claims_moves_with_its_template_and_nothing_else_is_stopped() {
    let (scene, claims) = (Scene::new("reclass"), ["data-db-0", "data-db-1"]);
    let apply = |class| {
        let set = annotated(stateful_set(2, &["data"], class), "meta.helm.sh/release-name", "shop");
        scene.src.submit("apply --server-side --field-manager helm", &set)
    };
    apply("standard").unwrap();
    scene.src.create(CLAIM, "other", claim_of("late", "1Gi"));
    scene.src.create("Deployment", "web", workload(1, writer("web", "other", ":")));
    claims.into_iter().for_each(|claim| await_log(&scene.src, claim, "start"));
    scene.src.patch(CLAIM, claims[0], annotated(labelled(json!({}), "tier", "gold"), "note", "kept"));
    // Kubernetes keeps a claim for as long as even a finished pod names it.
    let mut backup = merged(pod_on("backup", claims[0]), json!({"spec": {"restartPolicy": "Never"}}));
    backup["spec"]["containers"][0]["command"] = json!(["true"]);
    scene.src.create("Pod", "backup", backup);
    scene.src.wait("Pod", "backup", |pod| pod["status"]["phase"] == "Succeeded");
    let (old, files) = (claims.map(|claim| volume(&scene, claim)), scene.src.volume(claims[0]));
    SRC.cluster().patch(VOLUME, &old[1], json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));

    reclass(&scene, "--from-class standard --to-class late --wait-for-go --no-wait --name move").unwrap();
    let run = Run { place: scene.src.clone(), name: "move".to_owned() };
    run.wait(|status| status["cutover"]["phase"] == "WaitingForGo");
    fs::write(files.join("late"), "written while it waited").unwrap();
    let printed = drover(&format!("proceed move -n {}", scene.name)).unwrap();
    assert_mentions(
        &printed,
        &["of downtime: StatefulSet/db", "Helm release shop", "kubectl patch pv", &old[0]],
    );

    let set = scene.src.get(SET, "db");
    assert_eq!(set["status"]["readyReplicas"], 2);
    assert_eq!(class(&set["spec"]["volumeClaimTemplates"][0]), "late");
    assert_eq!(set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"], "Delete");
    for name in claims {
        await_log(&scene.src, name, "start stop start");
        let is_adopted = |claim: &Value| claim["metadata"]["ownerReferences"][0]["uid"] == uid(&set);
        assert_eq!(class(&scene.src.wait(CLAIM, name, is_adopted)), "late");
    }
    let moved = scene.src.get(CLAIM, claims[0]);
    assert_eq!([text(&moved["metadata"]["labels"]["tier"]), annotation(&moved, "note")], ["gold", "kept"]);
    assert!(scene.src.volume(claims[0]).join("late").exists());
    assert_eq!(claims.map(|claim| state(&volume(&scene, claim))), ["Bound Delete", "Bound Retain"]);
    assert_eq!(old.map(|volume| state(&volume)), ["Released Retain"; 2]);
    assert_eq!(fs::read_to_string(files.join("log")).unwrap(), "start\nstop\n");
    await_log(&scene.src, "other", "start");
    assert!(scene.src.has("Pod", "backup") && scene.src.list(CLAIM).len() == 3);
    scene.assert_no_movers();

    // The field is still Helm's alone, so only its immutability stands in the way of the old value.
    apply("late").unwrap();
    assert_mentions(&apply("standard").unwrap_err(), &["Forbidden"]);
    assert_mentions(&reclass(&scene, "data-db-0 --to-class late").unwrap(), &["as asked already"]);

    scene.src.patch(SET, "db", json!({"spec": {"template": {"spec": {"nodeSelector": {"no": "such"}}}}}));
    scene.src.wait(SET, "db", |set| set["status"]["readyReplicas"] != 2);
    let mut repeat = std::process::Command::new(DROVER);
    repeat.args(["reclass", "data-db-0", "--to-class", "late", "--local", "-n", &scene.name]);
    let repeated = output(repeat.env("DROVER_CUTOVER__READY_TIMEOUT", "1s"));
    assert_mentions(&repeated.unwrap_err(), &["/db was not ready"]);
}

#[test]
fn its_page_of_the_manual_can_be_followed() {
    let scene = Scene::new("reclass-page");
    let set = annotated(stateful_set(1, &["data"], "standard"), "meta.helm.sh/release-name", &scene.name);
    scene.src.submit("create", &set).unwrap();
    await_log(&scene.src, "data-db-0", "start");
    volume(&scene, "data-db-0");
    follow("reclass.md", &scene, tempfile::tempdir().unwrap().path(), &[]);
    await_log(&scene.src, "data-db-0", "start stop start");
}

#[test]
fn with_no_daemon_a_claim_shrinks_beside_its_fellow_and_only_if_its_data_fits() {
    let (scene, contents) = (Scene::new("shrink"), noise(3 << 20));
    // Only the claim that stays will tie the pod to this node.
    let placed = annotated(claim_of("late", "1Gi"), "volume.kubernetes.io/selected-node", "src-node-2");
    let mut pod = writer("db", "data", ":");
    pod["spec"]["tolerations"] = json!([{"key": "lab.local/second", "operator": "Exists"}]);
    pod["spec"]["volumes"] = pod_on_all("db", &["data", "stays"])["spec"]["volumes"].clone();
    ["data", "stays"].into_iter().for_each(|name| drop(scene.src.create(CLAIM, name, placed.clone())));
    scene.src.create("Deployment", "db", workload(1, pod));
    await_log(&scene.src, "data", "start");
    fs::write(scene.src.volume("data").join("big"), &contents).unwrap();
    let old = volume(&scene, "data");
    scene.src.create("ResourceQuota", "three", json!({"spec": {"hard": {"persistentvolumeclaims": "3"}}}));
    let is_idle = |quota: &Value| quota["status"]["used"]["persistentvolumeclaims"] == "2";
    scene.src.wait("ResourceQuota", "three", is_idle);

    let settings = tempfile::NamedTempFile::new().unwrap();
    fs::write(&settings, "[cutover]\nschedule_timeout = \"2s\"").unwrap();
    let elsewhere = format!("data --to-class standard --local --config {}", settings.path().display());
    assert_mentions(&reclass(&scene, &elsewhere).unwrap_err(), &["would find no node", "was not stopped"]);
    scene.src.wait("ResourceQuota", "three", is_idle);

    let refusal = reclass(&scene, "data --size 2Mi --local").unwrap_err();
    assert_mentions(&refusal, &["does not fit in 2Mi", "was not stopped"]);
    scene.src.wait("ResourceQuota", "three", is_idle);

    let arguments = ["reclass", "data", "--size", "64Mi", "--local", "-o", "json", "-n", &scene.name];
    let printed = std::process::Command::new(DROVER).args(arguments).output().unwrap();
    assert!(printed.status.success(), "{printed:?}");
    let status = &serde_json::from_slice::<Value>(&printed.stdout).unwrap()["status"];
    let moved = json!({"class": "late", "size": "64Mi", "volume": volume(&scene, "data"), "oldVolume": old});
    assert_eq!(status["reclass"]["claims"], json!({"data": moved}));
    assert!(status["cutover"]["downtimeSeconds"].as_f64() > Some(0.0));
    assert_eq!(scene.src.get(CLAIM, "data")["status"]["capacity"]["storage"], "64Mi");
    assert!(fs::read(scene.src.volume("data").join("big")).unwrap() == contents);
    await_log(&scene.src, "data", "start stop start");
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_made() {
    let scene = Scene::new("no-reclass");
    scene.claim_with("data", &[]);
    scene.src.create(CLAIM, "unbound", claim_of("late", "1Gi"));
    let operated =
        json!({"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"name": "pg", "uid": "1"}});
    scene.src.create(CLAIM, "operated", controlled_by(claim(), &operated));
    let flux = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}});
    scene.src.create(CLAIM, "synced", merged(claim(), flux));
    ["operated", "synced"].into_iter().for_each(|claim| drop(scene.src.volume(claim)));
    for (arguments, words) in [
        ("data --to-class lat", "storage class lat does not exist (did you mean \"late\"?)"),
        ("date --to-class late", "claim date does not exist"),
        ("unbound --to-class standard", "has no volume"),
        ("--from-class clones --to-class late", "no bound claim of class clones"),
        ("data --size lots", "is not a quantity"),
        ("operated --to-class late", "the operator of Database pg"),
        ("synced --to-class late", "Kustomization apps manages it"),
    ] {
        assert_mentions(&reclass(&scene, arguments).unwrap_err(), &[words]);
    }
    // It writes with the daemon's own rights.
    let spec = json!({"clusterPair": null, "reclass": {"claims": ["data"], "toClass": "late"}});
    for (stray, words) in [
        (json!({"namespaceMapping": {&scene.name: "default"}}), "namespaceMapping has no place"),
        (json!({"namespaces": ["default"]}), "may migrate only"),
    ] {
        scene.start_in(&scene.name, merged(spec.clone(), stray)).end().failed(&[words]);
    }
    assert_eq!(scene.src.names(CLAIM), ["data", "operated", "synced", "unbound"]);
}

#[test]
fn no_stop_finishes_a_rollout_that_is_held_or_stuck() {
    let scene = Scene::new("canary");
    scene.src.create(SET, "db", stateful_set(1, &["data"], "standard"));
    scene.src.create("Deployment", "web", workload(1, pod("web")));
    ["db", "web"].into_iter().for_each(|app| drop(scene.src.running(app, 1)));
    let held = json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}, "template": annotated(json!({}), "v", "2")});
    scene.src.patch(SET, "db", json!({"spec": held}));
    scene.src.patch(
        "Deployment",
        "web",
        json!({"spec": {"template": {"spec": {"nodeSelector": {"no": "such"}}}}}),
    );
    scene.src.wait(SET, "db", |set| set["status"]["observedGeneration"] == 2);
    scene.src.wait("Deployment", "web", |web| web["status"]["replicas"] == 2);
    let found = plan(&scene, "--cutover");
    for workload in ["/db", "/web"] {
        found.finds("Blocker", "Rollout", &[workload, "earlier template"]);
    }
    assert_mentions(&reclass(&scene, "data-db-0 --to-class late").unwrap_err(), &["earlier template"]);
    await_log(&scene.src, "data-db-0", "start");
}

fn start(scene: &Scene) -> Run {
    let asked = json!({"claims": ["data-db-0", "wal-db-0"], "toClass": "late"});
    scene.start_in(&scene.name, json!({"clusterPair": null, "reclass": asked}))
}

fn two_claims(stem: &str) -> Scene {
    let scene = Scene::new(stem);
    scene.src.create(SET, "db", stateful_set(1, &["data", "wal"], "standard"));
    await_log(&scene.src, "data-db-0", "start");
    fs::write(scene.src.volume("wal-db-0").join("file"), "kept").unwrap();
    scene
}

#[track_caller]
fn assert_whole(scene: &Scene, wanted: &str, stops: usize) {
    await_log(&scene.src, "data-db-0", &format!("start{}", " stop start".repeat(stops)));
    assert_eq!(fs::read_to_string(scene.src.volume("wal-db-0").join("file")).unwrap(), "kept");
    let set = scene.src.get(SET, "db");
    for (index, claim) in ["data-db-0", "wal-db-0"].into_iter().enumerate() {
        let template = &set["spec"]["volumeClaimTemplates"][index];
        assert_eq!([class(&scene.src.get(CLAIM, claim)), class(template)], [wanted; 2]);
        assert_eq!(state(&volume(scene, claim)), "Bound Delete");
    }
}

#[test]
fn an_earlier_copy_goes_on_being_refreshed_and_can_be_cut_over_to() {
    let scene = two_claims("reclass-copied");
    scene.migrate(json!({"stageChanges": true})).succeeded();
    let copy = scene.dst.get(CLAIM, "wal-db-0");
    start(&scene).end().succeeded();
    fs::write(scene.src.volume("wal-db-0").join("file"), "next").unwrap();
    scene.migrate(json!({"stageChanges": true})).succeeded();
    assert_eq!(fs::read_to_string(scene.dst.volume("wal-db-0").join("file")).unwrap(), "next");

    scene.migrate(json!({"cutover": true})).succeeded();
    await_log(&scene.dst, "data-db-0", "start stop start stop start");
    assert_eq!(uid(&scene.dst.get(CLAIM, "wal-db-0")), uid(&copy));
    let flags = "--to dst --delete-volume wal-db-0 --dry-run";
    let shown = drover(&format!("retire {} {flags}", scene.name)).unwrap();
    assert!(shown.contains("Erase") && !shown.contains("MAY HAVE WRITES"), "{shown}");
}

#[test]
fn a_copy_that_has_taken_over_can_come_back_to_claims_that_were_reclassed_meanwhile() {
    let scene = two_claims("reclass-back");
    scene.migrate(json!({})).succeeded();
    start(&scene).end().succeeded();
    drover(&format!("deactivate -n {} --all", scene.name)).unwrap();
    drover(&format!("activate -n {} --context dst --source-context src", scene.name)).unwrap();
    await_log(&scene.dst, "data-db-0", "start start");
    let back = |flags| drover(&format!("migrate {} --context dst --to src --cutover{flags}", scene.name));
    assert_mentions(&back("").unwrap_err(), &["took writes after it was last copied"]);
    back(" --discard-stale-writes").unwrap();
    await_log(&scene.src, "data-db-0", "start start stop start");
    assert_eq!(class(&scene.src.get(CLAIM, "data-db-0")), "late");
}

#[test]
fn a_death_before_the_point_of_no_return_is_undone_by_a_cancel_or_a_deletion() {
    let scene = two_claims("swap-back");
    let cancel =
        |run: &Run| drop(drover(&format!("cancel {} -n {} --no-wait", run.name, scene.name)).unwrap());
    let mut daemon = Daemon::start(&scene, &[("FAULT_KILLS", "recorded")]);
    let run = start(&scene);
    daemon.await_kill();
    cancel(&run);
    daemon = daemon.kill_and_replace(&scene, &[("FAULT_KILLS", "orphaned")]);
    let ended = run.end().failed(&["has been started again", "cancelled"]);
    assert_eq!(items(&ended.0["reclass"]["copies"]).len(), 2);
    assert_whole(&scene, "standard", 1);

    let run = start(&scene);
    daemon.await_kill();
    assert!(!scene.src.has(SET, "db"));
    scene.src.discard("Migration", &run.name);
    daemon = daemon.kill_and_replace(&scene, &[("FAULT_KILLS", "deleted")]);
    run.cancel();
    assert_whole(&scene, "standard", 2);

    // Nothing is started on a claim that somebody has made anew.
    let run = start(&scene);
    daemon.await_kill();
    scene.src.delete(CLAIM, "data-db-0");
    scene.claim_with("data-db-0", &[]);
    cancel(&run);
    let _daemon = daemon.kill_and_replace(&scene, &[]);
    run.wait(|status| text(&status["reason"]).contains("anew, without its data"));
    assert!(!scene.src.has(SET, "db"));
    scene.src.discard(CLAIM, "data-db-0");
    run.end().failed(&["cancelled"]);
    assert_whole(&scene, "standard", 3);
    assert_eq!(scene.src.list(CLAIM).len(), 2);
}

#[test]
fn a_death_after_it_is_finished_by_the_next_daemon() {
    let scene = two_claims("swap-on");
    let old = ["data-db-0", "wal-db-0"].map(|claim| volume(&scene, claim));
    let mut daemon = Daemon::start(&scene, &[("FAULT_KILLS", "reserved")]);
    let run = start(&scene);
    for step in ["rebound", "concluded", ""] {
        daemon.await_kill();
        daemon = daemon.kill_and_replace(&scene, &[("FAULT_KILLS", step)]);
    }
    assert_eq!(run.end().succeeded().0["reclass"]["workloads"], json!(["StatefulSet/db"]));
    // The first death left one claim on each side of that point, so the other has taken a second stop.
    assert_whole(&scene, "late", 2);
    assert_eq!(old.map(|volume| state(&volume)), ["Released Retain"; 2]);
    assert_eq!(scene.src.list(CLAIM).len(), 2);
    scene.assert_no_movers();
}
