//! How a mover's process starts and ends.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{DROVER, assert_mentions};

fn keys() -> TempDir {
    let directory = TempDir::new().unwrap();
    let identity = rcgen::generate_simple_self_signed(["mover".to_owned()]).unwrap();
    fs::write(directory.path().join("tls.key"), identity.signing_key.serialize_pem()).unwrap();
    for name in ["tls.crt", "peer.crt"] {
        fs::write(directory.path().join(name), identity.cert.pem()).unwrap();
    }
    directory
}

fn mover(end: &str, volume: &Path, keys: &Path) -> Command {
    let mut command = Command::new(DROVER);
    command.args(["mover", end, "--data-address=127.0.0.1", "--data-port=0", "--control-port=0"]);
    command.arg("--path").arg(volume).arg("--keys").arg(keys);
    command
}

#[test]
fn sigterm_ends_a_mover_cleanly() {
    let keys = keys();
    let mut child = mover("receive", keys.path(), keys.path()).stdout(Stdio::piped()).spawn().unwrap();
    let ready = BufReader::new(child.stdout.take().unwrap()).lines().next();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(child.wait().unwrap().success());
    assert_mentions(&ready.unwrap().unwrap(), &["control on 127.0.0.1:"]);
}

#[test]
fn a_forgotten_mover_ends_by_itself() {
    let keys = keys();
    let output = mover("send", keys.path(), keys.path()).arg("--idle-exit=100ms").output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_missing_volume_or_key_is_one_line_on_stderr() {
    let keys = keys();
    let missing = keys.path().join("missing");
    for (volume, keys) in [(missing.as_path(), keys.path()), (keys.path(), &missing)] {
        let output = mover("send", volume, keys).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && errors.lines().count() == 1, "{errors}");
        assert_mentions(&errors, &["/missing"]);
    }
}
