//! A standby whose source is lost in the middle of a pass.

use super::*;

fn staged(extras: Value) -> Value {
    merged(json!({"stageChanges": true}), extras)
}

fn write_both(scene: &Scene, contents: &[u8]) {
    ["one", "two"]
        .into_iter()
        .for_each(|claim| fs::write(scene.src.volume(claim).join("file"), contents).unwrap());
}

#[track_caller]
fn assert_both_hold(scene: &Scene, contents: &[u8]) {
    for claim in ["one", "two"] {
        assert!(fs::read(scene.dst.volume(claim).join("file")).unwrap() == contents, "{claim} differs");
        assert_eq!(
            (in_volume(&scene.dst, claim, "ls -A").trim(), &*copy_state(scene, claim)),
            ("file", "Complete")
        );
    }
}

fn two_claims(stem: &str) -> Scene {
    let scene = Scene::new(stem);
    ["one", "two"].into_iter().for_each(|claim| drop(scene.claim_with(claim, &[("file", b"first")])));
    scene.migrate(json!({})).succeeded();
    scene
}

#[test]
fn until_every_claim_is_staged_the_last_state_stands() {
    let scene = two_claims("staging");
    write_both(&scene, &noise(3 << 20));
    let daemon = Daemon::start(&scene, &[]);
    let run = scene.start(staged(json!({"bandwidthLimit": "1Mi"})));
    run.wait(|status| {
        let volumes = items(&status["volumes"]);
        volumes.iter().any(|volume| volume["reason"] == "Staged")
            && volumes.iter().all(|volume| volume["bytesSent"] != 0)
    });
    drop(daemon);
    scene.activate().unwrap();
    assert_both_hold(&scene, b"first");
    assert!(scene.dst.movers().is_empty());

    let _daemon = Daemon::start(&scene, &[("DROVER_LEADER_ELECTION__ENABLED", "false")]);
    run.end().failed(&["has been started on the destination"]);
    assert_both_hold(&scene, b"first");
}

#[test]
fn a_claim_that_is_written_in_place_is_not_whole_before_its_neighbours() {
    let scene = two_claims("mixed");
    scene.claim_with("new", &[("file", b"second")]);
    fs::remove_file(scene.src.volume("one").join("file")).unwrap();
    fs::write(scene.src.volume("two").join("file"), "second").unwrap();
    scene.migrate(staged(json!({}))).failed(&["the source is empty"]);
    assert_eq!(fs::read(scene.dst.volume("two").join("file")).unwrap(), b"first");
    assert_eq!([copy_state(&scene, "two"), copy_state(&scene, "new")], ["Complete", "Incomplete"]);

    fs::write(scene.src.volume("one").join("file"), "second").unwrap();
    let action = json!({"type": "command", "value": "until [ -e /tmp/go ]; do sleep 0.1; done"});
    let rule = json!({"rules": [{"podSelector": {"app": "db"}, "actions": [action]}]});
    scene.src.create("Rule", "hold", rule);
    scene.src.create("Pod", "db", pod_on("db", "two"));
    scene.src.running("db", 1);
    let run = scene.start(staged(json!({"preExecRule": "hold"})));
    run.wait(|status| status["stage"] == "PreExecRule");
    assert_eq!(copy_state(&scene, "new"), "Incomplete");
    scene.src.exec("db", "main", "touch /tmp/go");
    run.end().succeeded();
    assert_both_hold(&scene, b"second");
    assert_eq!(
        [&*copy_state(&scene, "new"), annotation(&scene.dst.get(CLAIM, "two"), "drover.io/copy-consistency")],
        ["Complete", "Held"]
    );
}

#[test]
fn an_interrupted_commit_is_finished_by_the_next_run_or_with_no_source() {
    let scene = two_claims("commit");
    let interrupt = |contents: &[u8]| {
        write_both(&scene, contents);
        let mut daemon = Daemon::start(
            &scene,
            &[("FAULT_KILLS", "committing"), ("DROVER_LEADER_ELECTION__ENABLED", "false")],
        );
        let run = scene.start(staged(json!({})));
        daemon.await_kill();
        assert_eq!([copy_state(&scene, "one"), copy_state(&scene, "two")], ["Committing"; 2]);
        (run, daemon)
    };
    let (run, daemon) = interrupt(b"second");
    let daemon = daemon.kill_and_replace(&scene, &[]);
    run.end().succeeded();
    assert_both_hold(&scene, b"second");
    drop(daemon);

    let (run, daemon) = interrupt(b"third");
    // As if the daemon had died between marking the one and the other.
    scene.dst.patch(CLAIM, "two", annotated(json!({}), "drover.io/copy-state", "Complete"));
    scene.activate().unwrap();
    assert_both_hold(&scene, b"third");
    let _daemon = daemon.kill_and_replace(&scene, &[]);
    run.end().failed(&["has been started on the destination"]);
}

#[test]
fn with_no_room_to_stage_the_volume_is_torn_until_its_pass_ends() {
    let scene = Scene::new("torn");
    scene.src.create(CLAIM, "data", claim_of("snapshots", "16Mi"));
    let fill = || in_volume(&scene.src, "data", "head -c 7000000 /dev/urandom > file; sha1sum file");
    fill();
    scene.migrate(json!({})).succeeded();
    let sum = fill();
    let run = scene.start(staged(json!({"bandwidthLimit": "2Mi"})));
    run.wait(|status| text(&status["volumes"][0]["reason"]).contains("torn"));
    assert_mentions(&scene.activate().unwrap_err(), &["claim data", "torn", "--force"]);
    assert_mentions(text(&run.end().succeeded().volume()["reason"]), &["copied in place"]);
    assert_eq!(in_volume(&scene.dst, "data", "sha1sum file"), sum);
}
