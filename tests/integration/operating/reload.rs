//! Changing the settings of a daemon that is at work.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use tempfile::TempDir;

use crate::lab::*;

/// A file as the kubelet mounts a ConfigMap's key.
struct Mounted(TempDir);

impl Mounted {
    fn daemon(scene: &Scene, contents: &str) -> (Self, Daemon) {
        let mounted = Self(TempDir::new().unwrap());
        let file = mounted.0.path().join("drover.toml");
        symlink("..data/drover.toml", &file).unwrap();
        mounted.swap(contents);
        (mounted, Daemon::with_flags(scene, &["--config", file.to_str().unwrap()], &[]))
    }

    fn swap(&self, contents: impl AsRef<[u8]>) {
        let (version, link) =
            (self.0.path().join(fastrand::u64(..).to_string()), self.0.path().join("..next"));
        fs::create_dir(&version).unwrap();
        fs::write(version.join("drover.toml"), contents).unwrap();
        symlink(version, &link).and_then(|()| fs::rename(link, self.0.path().join("..data"))).unwrap();
    }
}

#[test]
fn limits_change_under_a_run_and_a_bad_file_changes_nothing() {
    let scene = Scene::new("reload");
    let (file, daemon) = Mounted::daemon(&scene, "limits.applies = 1");
    let hour = Duration::from_secs(3600);
    let proxy = Proxy::to(
        &DST,
        move |seen| if seen.creates("configmaps") { Fault::Delay(hour) } else { Fault::None },
    );
    scene.maps(8);
    let run = scene.start(proxy.pair(&scene));
    let sent = || proxy.seen(|seen| seen.creates("configmaps")).len();
    until("the first object", || sent() == 1);

    file.swap("[limits]\naplies = 4");
    daemon.says("line 2: unknown key \"limits.aplies\"; the nearest valid key is ");
    assert_eq!(
        [daemon.metric("drover_config_refused"), daemon.metric("drover_permits{limit=\"applies\"}")],
        [Some(1.0); 2]
    );

    let text = "\u{feff}admin_namespace = 'other'\r\nlimits.applies = 4\r\n";
    file.swap(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    until("three more", || sent() >= 4);
    assert_eq!(daemon.says("change only at a restart keys="), "\"admin_namespace\"");
    assert_eq!(
        [daemon.metric("drover_config_refused"), daemon.metric("drover_permits_in_use{limit=\"applies\"}")],
        [Some(0.0), Some(4.0)]
    );

    daemon.signal(Signal::HUP);
    until("a reload that changes nothing", || daemon.log().contains("changed=\"\""));
    proxy.cut();
    run.cancel();
}

#[test]
fn rates_retries_and_the_log_level_change_under_a_run() {
    let scene = Scene::new("rates");
    let (file, daemon) = Mounted::daemon(&scene, "limits.volume_bandwidth = '8Ki'");
    let contents = noise(16 << 20);
    scene.claim_with("data", &[("big", &contents)]);
    scene.maps(12);
    let proxy = Proxy::to(&DST, |seen| if seen.name == "map-0" { Fault::Refuse(503) } else { Fault::None });
    let run = scene.start(proxy.pair(&scene));
    run.wait(|status| status["volumes"][0]["reason"] == "Copying");

    assert!(!daemon.log().contains("DEBUG"));
    // At the old rate it would take half an hour.
    file.swap("limits.requests_per_second = 10\nlog.level = 'debug'\nretry.first_delay = '2s'");
    scene.dst.wait("ConfigMap", "map-11", |_| true);
    assert!(
        fs::read(scene.dst.volume("data").join("big")).unwrap() == contents && daemon.log().contains("DEBUG")
    );
    let tries = eventually("a retry", || {
        Some(proxy.seen(|seen| seen.name == "map-0")).filter(|tries| tries.len() > 1)
    });
    assert!(tries[1].start - tries[0].start >= Duration::from_secs(1));
    let creates = proxy.seen(|seen| seen.creates("configmaps"));
    assert!(creates[11].start - creates[0].start >= Duration::from_millis(500));
    run.cancel();
}
