//! What the tests need to work with the lab.

mod api;
mod browser;
mod caller;
mod daemon;
mod driver;
mod fixtures;
mod helm;
mod page;
mod plan;
mod proxy;
mod run;
mod scene;
mod shop;
mod writer;

use std::process::Command;
use std::time::{Duration, Instant};

pub use api::{CALM, DST, Place, SRC, identify, plural};
pub use browser::Browser;
pub use caller::*;
pub use daemon::Daemon;
pub use driver::*;
pub use fixtures::*;
pub use helm::Chart;
pub use page::follow;
pub use plan::{Plan, plan};
pub use proxy::{Fault, Proxy, Seen};
pub use run::{Ended, Run};
pub use rustix::process::Signal;
pub use scene::Scene;
pub use serde_json::{Value, json};
pub use shop::{Shop, load_postgres};
pub use writer::*;

pub const DROVER: &str = env!("CARGO_BIN_EXE_drover");
pub const ADMIN: &str = "kube-system";

/// Only a hang should ever reach this.
const PATIENCE: Duration = Duration::from_secs(180);

#[track_caller]
pub fn eventually<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        // Asking costs the API servers, which are what the tests mostly wait for.
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_millis(400)),
        );
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Everything that a command printed, as an error if it failed.
pub fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

pub fn drover(arguments: &str) -> Result<String, String> {
    output(Command::new(DROVER).args(arguments.split(' ')))
}

pub fn fetch(url: &str, flags: &[&str]) -> Result<String, String> {
    output(
        Command::new("curl")
            .args(["--silent", "--show-error", "--fail-with-body", "--noproxy", "*", url])
            .args(flags),
    )
}

/// Of the loopback, for a program that cannot choose its own.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A file of the project.
pub fn project(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "expected {words:?} in: {text}");
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(changes)) = (base.as_object_mut(), &patch) else { return patch };
    for (key, change) in changes {
        let old = fields.remove(key).unwrap_or_default();
        fields.extend((!change.is_null()).then(|| (key.clone(), merged(old, change.clone()))));
    }
    base
}
