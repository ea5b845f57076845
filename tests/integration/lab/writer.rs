//! An application that logs its starts and stops on its claim.

use std::fs;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::*;

pub const MARK: &str = "drover-active-side";

/// Logs its start and its stop on the claim, and runs `on_stop` first when it is told to.
pub fn writer(app: &str, claim: &str, on_stop: &str) -> Value {
    let script = format!(
        "trap '{on_stop}; echo stop >> /data/log; exit' TERM; echo start >> /data/log; while :; do sleep 1 & wait; done"
    );
    let mut pod = merged(pod_on(app, claim), json!({"spec": {"terminationGracePeriodSeconds": 60}}));
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    pod
}

/// A running Deployment `db`, on the claim `data`.
pub fn database(stem: &str, on_stop: &str) -> Scene {
    let scene = Scene::new(stem);
    scene.claim_with("data", &[]);
    scene.src.create("Deployment", "db", workload(1, writer("db", "data", on_stop)));
    await_log(&scene.src, "data", "start");
    scene
}

#[track_caller]
pub fn await_log(place: &Place, claim: &str, words: &str) {
    let path = place.volume(claim).join("log");
    let read =
        || fs::read_to_string(&path).unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
    let log = eventually("the log", || Some(read()).filter(|log| log.len() >= words.len()));
    assert_eq!(log, words);
}

/// Keeps rewriting `file` in each of these directories, for as long as `work` takes.
pub fn while_writing<T>(directories: &[&Path], work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_until_dropped, end) = channel::<()>();
        scope.spawn(move || {
            while end.recv_timeout(Duration::from_millis(2)) == Err(RecvTimeoutError::Timeout) {
                for directory in directories {
                    let file = fs::File::options().write(true).open(directory.join("file")).unwrap();
                    std::os::unix::fs::FileExt::write_all_at(&file, &fastrand::u64(..).to_le_bytes(), 0)
                        .unwrap();
                }
            }
        });
        work()
    })
}

pub fn replicas(place: &Place, name: &str) -> u64 {
    place.get("Deployment", name)["spec"]["replicas"].as_u64().unwrap()
}
