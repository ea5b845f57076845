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
fn with_no_room_to_stage_the_last_state_is_given_up_only_when_asked() {
    let scene = Scene::new("torn");
    scene.src.create(CLAIM, "data", claim_of("snapshots", "16Mi"));
    let fill = || in_volume(&scene.src, "data", "head -c 7000000 /dev/urandom > file; sha1sum file");
    let first = fill();
    scene.migrate(json!({})).succeeded();
    let second = fill();
    scene.migrate(staged(json!({}))).failed(&[
        "cannot be staged",
        "keeps its last whole state",
        "stageChanges",
    ]);
    assert_eq!(in_volume(&scene.dst, "data", "sha1sum file; ls -A"), first + "file\nlost+found\n");
    assert_eq!(copy_state(&scene, "data"), "Complete");
    scene.migrate(json!({"stageChanges": false})).succeeded();
    assert_eq!(in_volume(&scene.dst, "data", "sha1sum file"), second);
}

#[test]
fn a_schedule_never_commits_a_torn_copy_and_a_brief_stop_gives_it_a_whole_one() {
    let scene = database("busy", ":");
    let source = scene.src.volume("data");
    fs::write(source.join("file"), "first").unwrap();
    scene.src.create("ConfigMap", "settings", data("first"));
    let _daemon = Daemon::start(&scene, &[("DROVER_MIGRATION__MAX_PASSES", "3")]);
    let schedule = Schedule::new(&scene, ADMIN, json!({"verify": true})).established();
    let whole = schedule.get()["status"]["lastWholeState"].clone();

    scene.src.patch("ConfigMap", "settings", data("second"));
    while_writing(&[&source], || schedule.run_now().end().torn(&["keeps its last whole state"]));
    assert_eq!(schedule.says("kept changing")["status"]["lastWholeState"], whole);
    assert_eq!(in_volume(&scene.dst, "data", "ls -A; cat file"), "file\nlog\nfirst");
    assert_eq!(scene.dst.get("ConfigMap", "settings")["data"]["key"], "first");

    schedule.patch(json!({"spec": {"template": {"spec": {"briefStop": true}}}}));
    schedule.run_now().end().succeeded();
    assert_eq!(
        schedule.wait(|it| it["status"]["lastWholeState"] != whole)["status"]["consistency"],
        "Stopped"
    );
    await_log(&scene.src, "data", "start stop start");
    await_log(&scene.dst, "data", "start stop");
    assert_eq!(scene.dst.get("ConfigMap", "settings")["data"]["key"], "second");
}

#[test]
fn neither_a_plain_run_nor_a_new_busy_claim_costs_a_standby_its_last_whole_state() {
    let scene = database("kept", ":");
    let data = scene.src.volume("data");
    fs::write(data.join("file"), "first").unwrap();
    let _daemon = Daemon::start(&scene, &[("DROVER_MIGRATION__MAX_PASSES", "2")]);
    scene.migrate(staged(json!({}))).succeeded();
    let new = scene.claim_with("new", &[("file", b"first")]);
    scene.src.create("Pod", "new", pod_on("new", "new"));
    scene.src.running("new", 1);
    while_writing(&[&data, &new], || scene.migrate(json!({})).torn(&["keeps its last whole state"]));
    assert_mentions(&scene.activate().unwrap(), &["claim new has never arrived whole"]);
    assert_eq!((replicas(&scene.dst, "db"), &*in_volume(&scene.dst, "data", "cat file")), (1, "first"));
}

#[test]
fn nothing_is_committed_over_what_somebody_wrote_while_it_was_staged() {
    let scene = two_claims("by-hand");
    write_both(&scene, &noise(1 << 20));
    let run = scene.start(staged(json!({"bandwidthLimit": "512Ki"})));
    run.wait_for_bytes(0);
    fs::write(scene.dst.volume("one").join("file"), "precious").unwrap();
    run.end().failed(&["no migration put there", "overwriteStarted"]);
    assert_eq!(["one", "two"].map(|claim| in_volume(&scene.dst, claim, "cat file")), ["precious", "first"]);
}
