//! Whatever dies, and whenever, a request that the driver may be working on is seen through.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::*;

/// Spoils the write that follows so many others.
fn spoiling(earlier: usize, fault: impl Fn() -> Fault + Send + Sync + 'static) -> Proxy {
    let writes = AtomicUsize::new(0);
    Proxy::to(&SRC, move |seen| {
        let is_it = seen.method == "PATCH" && writes.fetch_add(1, Ordering::Relaxed) == earlier;
        if is_it { fault() } else { Fault::None }
    })
}

fn through(proxy: &Proxy, storage: &Storage) -> (Daemon, tempfile::NamedTempFile) {
    let (file, context) = (proxy.kubeconfig_file(), text(&proxy.kubeconfig["current-context"]));
    assert_eq!(context, "src");
    (storage.resizer(&format!("--kubeconfig={}", file.path().display())), file)
}

#[test]
fn a_kill_between_any_two_writes_loses_nothing() {
    let scene = Scene::new("killed");
    let storage = Storage::new(&scene);
    for (operation, landed) in
        ["modify", "expand"].into_iter().flat_map(|name| [0, 1, 2].map(|count| (name, count)))
    {
        let disk = storage.disk(&format!("{operation}-{landed}"), "a");
        let proxy = spoiling(landed, || Fault::Delay(Duration::from_secs(3600)));
        let resizer = through(&proxy, &storage);
        let wish = |class, size| if operation == "modify" { disk.ask(class) } else { disk.request(size) };
        wish("b", "2Gi");
        until("the write", || proxy.seen(|seen| seen.method == "PATCH").len() > landed);
        drop((resizer, proxy));

        let (volume, status) = (disk.volume()["spec"].clone(), disk.wait(|_| true));
        let has_changed = volume["capacity"]["storage"] == "2Gi"
            || volume["volumeAttributesClassName"] == storage.class("b");
        assert_eq!((has_changed, disk.calls().len()), (landed == 2, landed.min(1)));
        assert!(
            status["capacity"]["storage"] == "1Gi"
                && status["currentVolumeAttributesClassName"] == storage.class("a")
        );
        wish("c", "3Gi");
        let _resizer = storage.resizer("");
        let expected = if operation == "modify" {
            disk.settles_on("c");
            ["b", "b", "c"]
        } else {
            disk.grows_to("3Gi");
            ["2Gi", "2Gi", "3Gi"]
        };
        assert_eq!(disk.wishes(), expected[if landed == 0 { 2 } else { 0 }..]);
    }
}

#[test]
fn a_success_that_could_not_be_recorded_stays_pinned() {
    let scene = Scene::new("unrecorded");
    let storage = Storage::new(&scene);
    for landed in [1, 2] {
        let (disk, proxy) =
            (storage.disk(&format!("data-{landed}"), "a"), spoiling(landed, || Fault::Refuse(500)));
        let _resizer = through(&proxy, &storage);
        disk.script(&[Answer::Hang]).ask("b").await_calls(1).ask("c").script(&[Answer::Ok]).settles_on("c");
        assert_eq!(disk.wishes(), ["b", "b", "c"]);
    }
}

#[test]
fn a_stale_view_never_reaches_the_driver() {
    let scene = Scene::new("stale");
    let storage = Storage::new(&scene);
    let (disk, proxy) = (storage.disk("data", "a"), spoiling(0, || Fault::Delay(Duration::from_secs(4))));
    let _resizer = through(&proxy, &storage);
    disk.ask("b");
    until("the write", || !proxy.seen(|seen| seen.method == "PATCH").is_empty());
    disk.ask("c").settles_on("c");
    assert_eq!(disk.wishes(), ["c"]);
}

#[test]
fn a_driver_that_is_absent_drops_calls_hangs_or_restarts_moves_no_target() {
    let scene = Scene::new("flaky");
    let storage = Storage::new(&scene);
    let (disk, driver) = (storage.disk("data", "a"), &storage.driver);
    driver.stop();
    driver.set_ready(false);
    let resizer = storage.resizer("--timeout=3s --retry-interval-max=500ms");
    until("it to wait", || resizer.log().contains("waiting for the CSI driver"));
    driver.start();
    disk.script(&[Answer::Disconnect]).ask("b");
    assert!(!resizer.log().contains("found the driver"));
    driver.set_ready(true);

    let fails = |reason: &str, words: &str| {
        disk.wait(|status| {
            let error = condition(status, "ModifyVolumeError");
            error["reason"] == reason && text(&error["message"]).contains(words)
        })
    };
    fails("Unavailable", "no answer from");
    disk.ask("c").await_calls(disk.calls().len() + 3).script(&[Answer::Hang]);
    fails("DeadlineExceeded", "within 3s");
    disk.await_calls(disk.calls().len() + 1);
    driver.stop();
    fails("Unavailable", "refused");
    assert_eq!(disk.targets(), ["b"]);
    driver.start();
    disk.script(&[Answer::Ok]).settles_on("c");
}

#[test]
fn claims_on_which_the_driver_hangs_leave_workers_for_others() {
    let scene = Scene::new("hung");
    let storage = Storage::new(&scene);
    let _resizer = storage.resizer("--workers=2");
    let stuck = ["one", "two", "three"].map(|name| storage.disk(name, "a"));
    for disk in &stuck {
        disk.script(&[Answer::Refuse(Code::Aborted), Answer::Hang]).ask("b").await_calls(1);
    }
    stuck[0].await_calls(2);
    storage.disk("fresh", "a").ask("b").settles_on("b");

    // A claim that is deleted gives its turn up, and its successor inherits no pin.
    scene.src.delete(CLAIM, "one");
    stuck[1].await_calls(2);
    scene.src.side.cluster().delete(VOLUME, &stuck[0].volume);
    storage.disk("one", "a").script(&[Answer::Ok]).ask("c").settles_on("c");
}
