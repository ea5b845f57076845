//! `--local`: the same run, with no daemon.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, kill_process};

use crate::lab::*;

fn migrate(scene: &Scene, flags: &str) -> String {
    format!("migrate {} --local --to dst --name here {flags}", scene.name).trim().to_owned()
}

fn await_status(scene: &Scene, holds: impl Fn(&Value) -> bool) {
    let status = |record: &Value| text(&record["data"]["status"]).parse().unwrap_or_default();
    scene.src.wait("ConfigMap", "drover-migration-here", |record| holds(&status(record)));
}

#[test]
fn it_needs_no_crd_and_logs_in_through_a_plugin() {
    let scene = Scene::new("local");
    let directory = tempfile::tempdir().unwrap();
    let plugin = directory.path().join("login");
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "from-plugin"}});
    fs::write(&plugin, format!("#!/bin/sh\necho '{credential}'\n")).unwrap();
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755)).unwrap();
    let [near, far] = [&SRC, &DST].map(|side| {
        let mut proxy = Proxy::to(side, |seen| match seen.token.as_str() {
            _ if seen.url.contains("/stork.libopenstorage.org/") => Fault::Page(404, "404 page not found"),
            "from-plugin" => Fault::None,
            _ => Fault::Refuse(401),
        });
        let exec =
            json!({"apiVersion": credential["apiVersion"], "command": plugin, "interactiveMode": "Never"});
        proxy.kubeconfig["users"][0]["user"] = json!({"exec": exec});
        (proxy.kubeconfig_file(), proxy)
    });
    scene.claim_with("data", &[("file", b"kept")]);
    scene.maps(2);

    let flags = format!(
        "--transport tunnel --kubeconfig {} --to-kubeconfig {}",
        near.0.path().display(),
        far.0.path().display()
    );
    let plan =
        drover(&format!("plan {} --local --to dst {flags}", scene.name)).unwrap_or_else(|warnings| warnings);
    assert_mentions(&plan, &["3 to create", "Blockers: 0"]);
    let printed = drover(&migrate(&scene, &flags)).unwrap();
    assert!(
        printed.contains("Successful: 1 of 1 volumes, 3 of 3 objects") && !printed.contains("WARN"),
        "{printed}"
    );
    assert_eq!(fs::read(scene.dst.volume("data").join("file")).unwrap(), b"kept");
    assert!(!scene.dst.has("ConfigMap", "drover-migration-here") && scene.src.list("Lease").is_empty());
    assert_mentions(
        &drover(&format!("describe here -n {}", scene.name)).unwrap(),
        &["Successful", "drover rehearse"],
    );
    scene.assert_no_movers();
}

#[test]
fn ctrl_c_cleans_up_and_the_next_run_goes_on_from_what_has_arrived() {
    let (scene, contents) = (Scene::new("ctrl-c"), noise(24 << 20));
    scene.claim_with("data", &[("big", &contents)]);
    let mut first = Daemon::command(&migrate(&scene, "--bandwidth-limit 2Mi"));
    await_status(&scene, |status| status["volumes"][0]["bytesDone"].as_u64() > Some(10 << 20));
    assert_mentions(&drover(&migrate(&scene, "")).unwrap_err(), &["other flags", "drover cancel here"]);
    first.signal(Signal::INT);
    assert_eq!(first.exit().code(), Some(1));
    assert_mentions(&first.log(), &["Cleaning up", "run the same command"]);
    scene.assert_no_movers();

    drover(&migrate(&scene, "")).unwrap();
    await_status(&scene, |status| {
        status["summary"]["totalBytesMigrated"].as_u64().is_some_and(|bytes| bytes < 18 << 20)
    });
    assert!(fs::read(scene.dst.volume("data").join("big")).unwrap() == contents);
}

#[test]
fn a_cutover_is_brought_back_by_a_hang_up_and_is_finished_after_kill_9() {
    let scene = database("local-cutover", "until [ -e /data/go ]; do sleep 0.2; done");
    let (command, go) = (migrate(&scene, "--cutover --wait-for-go"), scene.src.volume("data").join("go"));
    let stop_the_source = || {
        let process = Daemon::command(&command);
        process.says("waiting for `drover proceed ");
        drover(&format!("proceed here -n {} --no-wait", scene.name)).unwrap();
        until("the source to be parked", || replicas(&scene.src, "db") == 0);
        process
    };
    let mut first = stop_the_source();
    first.signal(Signal::HUP);
    assert!(!first.exit().success());
    assert_mentions(&first.log(), &["has been started again"]);
    fs::write(&go, "").unwrap();
    until("the old pod to go", || scene.src.list("Pod").len() == 1);
    scene.src.running("db", 1);
    fs::remove_file(&go).unwrap();

    drop(stop_the_source());
    fs::write(&go, "").unwrap();
    assert_mentions(&drover(&command).unwrap(), &["Resuming", "was down for"]);
    assert_eq!([replicas(&scene.src, "db"), replicas(&scene.dst, "db")], [0, 1]);
    let log = |place: &Place| fs::read_to_string(place.volume("data").join("log")).unwrap();
    until("its start", || log(&scene.dst) == log(&scene.src) + "start\n");
    assert_mentions(&drover(&command).unwrap_err(), &["has already cut"]);
    await_status(&scene, |status| status["status"] == "Successful");
    scene.assert_no_movers();
}

#[test]
fn a_run_whose_process_has_died_says_so_and_is_undone_by_cancel() {
    let scene = database("local-dead", "until [ -e /data/go ]; do sleep 0.2; done");
    let home = scene.sibling("home");
    let command = migrate(&scene, &format!("--cutover -n {}", home.name));
    let process = Daemon::command(&command);
    until("the source to be parked", || replicas(&scene.src, "db") == 0);
    drop(process);
    fs::write(scene.src.volume("data").join("go"), "").unwrap();
    assert_mentions(&drover(&format!("{command} --wait-for-go")).unwrap_err(), &["other flags"]);

    // Its Lease has yet to run out, so these two begin by following it.
    let mut proceed = Daemon::command(&format!("proceed here -n {}", home.name));
    let kubeconfig = format!("{}/dst/kubeconfig", std::env::var("LAB_STATE").unwrap());
    let cancel = format!("cancel here -n {} --to-kubeconfig {kubeconfig}", home.name);
    assert_mentions(&drover(&cancel).unwrap_err(), &["has gone", &format!("--also {}", scene.name)]);
    assert!(!proceed.exit().success());
    assert_mentions(&proceed.log(), &["has gone", "repeat its command"]);
    assert_mentions(&drover(&format!("describe here -n {}", home.name)).unwrap(), &["APPLICATION IS DOWN"]);
    assert_mentions(
        &drover(&format!("{cancel} --also {}", scene.name)).unwrap(),
        &["has been started again"],
    );
    assert_eq!([replicas(&scene.src, "db"), replicas(&scene.dst, "db")], [1, 0]);
    scene.assert_no_movers();
}

#[test]
fn a_run_that_was_not_to_wait_is_not_resumed_by_a_command_that_asks_it_to() {
    let scene = database("local-no-wait", "sleep 20");
    let manifest = tempfile::NamedTempFile::new().unwrap();
    let spec = json!({"namespaces": [scene.name], "cutover": true, "cutoverOptions": {"waitForGo": false}});
    let write = |spec: &Value| {
        let metadata = json!({"name": "here", "namespace": scene.name});
        let whole = json!({"apiVersion": identify("Migration").0, "kind": "Migration", "metadata": metadata, "spec": spec});
        fs::write(&manifest, whole.to_string()).unwrap();
    };
    let command = format!("migrate --local --to dst -f {}", manifest.path().display());
    write(&spec);
    let mut first = Daemon::command(&command);
    await_status(&scene, |status| status["status"] == "InProgress");
    write(&merged(spec, json!({"cutoverOptions": {"waitForGo": true}})));
    assert_mentions(&drover(&command).unwrap_err(), &["other flags"]);
    first.terminate();
}

#[test]
fn a_late_mover_is_explained_and_ctrl_c_needs_neither_a_reader_nor_the_destination() {
    let (scene, is_down) = (Scene::new("local-tee"), Arc::new(AtomicBool::new(false)));
    let far = Proxy::to(&DST, {
        let is_down = is_down.clone();
        move |_| if is_down.load(Ordering::Relaxed) { Fault::Reset } else { Fault::None }
    });
    let kubeconfig = far.kubeconfig_file();
    scene.claim_with("data", &[]);
    let flags = format!("--mover-image lab.local/absent:1 --to-kubeconfig {}", kubeconfig.path().display());
    let mut process = Command::new(DROVER)
        .args(migrate(&scene, &flags).split(' '))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(process.stderr.take());
    await_status(&scene, |status| {
        text(&status["volumes"][0]["reason"]).contains("absent:1, cannot be pulled")
    });

    is_down.store(true, Ordering::Relaxed);
    kill_process(Pid::from_child(&process), Signal::INT).unwrap();
    assert_eq!(process.wait().unwrap().code(), Some(1));
    assert_eq!(scene.src.movers(), [Value::Null; 0]);
    assert_mentions(&scene.src.events("drover-migration-here"), &["MoversLeft"]);
}

#[test]
fn kubeconfigs_may_come_through_a_pipe_and_may_be_missing_from_the_list() {
    let scene = Scene::new("local-pipe");
    let script = format!(
        "{DROVER} {} --kubeconfig <(cat $KUBECONFIG) && KUBECONFIG=/absent:$KUBECONFIG {DROVER} get pairs -A",
        migrate(&scene, "")
    );
    assert_mentions(&output(Command::new("bash").args(["-c", &script])).unwrap(), &["Successful", "STORAGE"]);
}
