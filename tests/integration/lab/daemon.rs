//! A daemon of a test's own, which it may configure, kill and read the log of.

use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::*;

pub struct Daemon {
    process: Child,
    log: NamedTempFile,
}

impl Daemon {
    /// From now on, the scene's Migrations are left to the daemons that this starts.
    pub fn start(scene: &Scene, environment: &[(&str, &str)]) -> Self {
        scene.daemon_label.replace(json!({"test-daemon": scene.name}));
        let log = NamedTempFile::new().unwrap();
        let process = Command::new(DROVER)
            .arg("daemon")
            .env("DROVER_WATCH_SELECTOR", format!("test-daemon={}", scene.name))
            .env("DROVER_APPWRAPPERS__SELECTOR", format!("test-daemon={}", scene.name))
            .env("DROVER_HTTP__LISTEN", "127.0.0.1:0")
            .env("DROVER_RETRY__GIVE_UP_AFTER", "30s")
            .envs(environment.iter().copied())
            .stderr(log.reopen().unwrap())
            .spawn()
            .unwrap();
        let mut daemon = Self { process, log };
        until("the daemon to be ready", || {
            let (exit, is_ready) = (daemon.process.try_wait().unwrap(), daemon.log().contains("ready"));
            assert!(is_ready || exit.is_none());
            is_ready
        });
        daemon
    }

    /// The next daemon for this scene, under a Lease of its own, so that it need not wait for this one's.
    pub fn kill_and_replace(self, scene: &Scene, environment: &[(&str, &str)]) -> Self {
        let selector = format!("test-daemon={},!after-{}", scene.name, self.process.id());
        drop(self);
        Self::start(
            scene,
            &[
                environment,
                &[("DROVER_WATCH_SELECTOR", &selector), ("DROVER_APPWRAPPERS__SELECTOR", &selector)],
            ]
            .concat(),
        )
    }

    /// Once `FAULT_KILLS` has had its way.
    #[track_caller]
    pub fn await_kill(&mut self) {
        assert_eq!(eventually("the daemon to die", || self.process.try_wait().unwrap()).code(), None);
    }

    /// One that has the destination for its own cluster.
    pub fn on_destination(scene: &Scene, environment: &[(&str, &str)]) -> Self {
        let kubeconfig = format!("{}/dst/kubeconfig", std::env::var("LAB_STATE").unwrap());
        Self::start(scene, &[environment, &[("KUBECONFIG", &kubeconfig)]].concat())
    }

    /// `drover resizer`, which may not have met its driver yet.
    pub fn resizer(flags: &str) -> Self {
        let (log, mut command) = (NamedTempFile::new().unwrap(), Command::new(DROVER));
        let process =
            command.arg("resizer").args(flags.split_whitespace()).stderr(log.reopen().unwrap()).spawn();
        Self { process: process.unwrap(), log }
    }

    pub fn terminate(&mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        self.process.wait().unwrap()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }
}

/// As `kill -9`.
impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        if std::thread::panicking() {
            eprintln!("The daemon's log:\n{}", self.log());
        }
    }
}
