//! Panics and deaths on demand, so that tests can watch supervision work in a real daemon.
//! Without the cargo feature `faults`, these do nothing.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};

const ARE_BUILT_IN: bool = cfg!(feature = "faults");

/// Panics if `FAULT_PANICS` asks for it. That holds entries such as `apply:NAME:2`, separated
/// by commas: the actor, the object that it works on, and how many times to panic.
pub fn panic_if_asked(actor: &str, name: &str) {
    static REMAINING: LazyLock<HashMap<String, AtomicI64>> = LazyLock::new(|| {
        let entries = std::env::var("FAULT_PANICS").unwrap_or_default();
        let parse = |entry: &str| {
            let (target, times) = entry.rsplit_once(':')?;
            Some((target.to_owned(), AtomicI64::new(times.parse().ok()?)))
        };
        entries.split(',').filter_map(parse).collect()
    });
    let is_due = |left: &AtomicI64| left.fetch_sub(1, Ordering::Relaxed) > 0;
    if ARE_BUILT_IN && REMAINING.get(&format!("{actor}:{name}")).is_some_and(is_due) {
        panic!("injected fault in the {actor} actor for {name}");
    }
}

/// Dies as by `kill -9`, if `FAULT_KILLS` names this step of a cutover.
pub fn die_if_asked(step: &str) {
    if ARE_BUILT_IN && std::env::var("FAULT_KILLS").is_ok_and(|asked| asked == step) {
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
