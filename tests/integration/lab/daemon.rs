//! A daemon of a test's own, which it may configure, kill and read the log of.

use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::*;

pub struct Daemon {
    process: Child,
    log: NamedTempFile,
    /// Of those that it replaced.
    earlier_logs: String,
}

impl Daemon {
    /// From now on, the scene's Migrations are left to the daemons that this starts.
    pub fn start(scene: &Scene, environment: &[(&str, &str)]) -> Self {
        Self::with_flags(scene, &[], environment)
    }

    pub fn with_flags(scene: &Scene, flags: &[&str], environment: &[(&str, &str)]) -> Self {
        scene.daemon_label.replace(json!({"test-daemon": scene.name}));
        let log = NamedTempFile::new().unwrap();
        let process = Command::new(DROVER)
            .arg("daemon")
            .args(flags)
            .env("DROVER_WATCH_SELECTOR", format!("test-daemon={}", scene.name))
            .env("DROVER_APPWRAPPERS__SELECTOR", format!("test-daemon={}", scene.name))
            .env("DROVER_HTTP__LISTEN", "127.0.0.1:0")
            .env("DROVER_RETRY__GIVE_UP_AFTER", "30s")
            .envs(environment.iter().copied())
            .stderr(log.reopen().unwrap())
            .spawn()
            .unwrap();
        let mut daemon = Self { process, log, earlier_logs: String::new() };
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
        let earlier = self.earlier_logs.clone() + &self.log();
        drop(self);
        let mut successor = Self::start(
            scene,
            &[
                environment,
                &[("DROVER_WATCH_SELECTOR", &selector), ("DROVER_APPWRAPPERS__SELECTOR", &selector)],
            ]
            .concat(),
        );
        successor.earlier_logs = earlier + "(killed)\n";
        successor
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
        Self::command(&format!("resizer {flags}"))
    }

    /// Any command that takes its time. Its log is all that it prints.
    pub fn command(arguments: &str) -> Self {
        Self::command_with(arguments, &[])
    }

    pub fn command_with(arguments: &str, environment: &[(&str, &str)]) -> Self {
        let (log, mut command) = (NamedTempFile::new().unwrap(), Command::new("env"));
        // The tests may themselves be under `nohup`.
        command.args(["--default-signal=HUP", DROVER]).envs(environment.iter().copied());
        let output = log.reopen().unwrap();
        let process = command
            .args(arguments.split_whitespace())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn();
        Self { process: process.unwrap(), log, earlier_logs: String::new() }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exit()
    }

    #[track_caller]
    pub fn exit(&mut self) -> ExitStatus {
        eventually("the process to end", || self.process.try_wait().unwrap())
    }

    /// The word that follows these in its log, once they are there.
    #[track_caller]
    pub fn says(&self, words: &str) -> String {
        eventually(words, || {
            Some(
                self.log()
                    .split_once(words)?
                    .1
                    .split_inclusive(char::is_whitespace)
                    .next()?
                    .trim()
                    .to_owned(),
            )
        })
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.says("listening address="))
    }

    /// The value of the series whose line begins so.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let metrics = fetch(&self.url("/metrics"), &[]).unwrap();
        metrics
            .lines()
            .find(|line| line.starts_with(series))
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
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
            eprintln!("The daemon's log:\n{}{}", self.earlier_logs, self.log());
        }
    }
}
