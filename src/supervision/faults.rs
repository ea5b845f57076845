//! Panics and deaths on demand, so that tests can watch supervision work in a real daemon.
//! Release builds have none of this.

/// Panics if `FAULT_PANICS` asks for it. That holds entries such as `apply:NAME:2`, separated
/// by commas: the actor, the object that it works on, and how many times to panic.
#[cfg(debug_assertions)]
pub fn panic_if_asked(actor: &str, name: &str) {
    use std::collections::HashMap;
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicI64, Ordering};

    static REMAINING: LazyLock<HashMap<String, AtomicI64>> = LazyLock::new(|| {
        let entries = std::env::var("FAULT_PANICS").unwrap_or_default();
        let parse = |entry: &str| {
            let (target, times) = entry.rsplit_once(':')?;
            Some((target.to_owned(), AtomicI64::new(times.parse().ok()?)))
        };
        entries.split(',').filter_map(parse).collect()
    });
    if REMAINING.get(&format!("{actor}:{name}")).is_some_and(|left| left.fetch_sub(1, Ordering::Relaxed) > 0)
    {
        panic!("injected fault in the {actor} actor for {name}");
    }
}

#[cfg(not(debug_assertions))]
pub fn panic_if_asked(_actor: &str, _name: &str) {}

/// Dies as by `kill -9`, if `FAULT_KILLS` names this step of a cutover.
pub fn die_if_asked(step: &str) {
    if cfg!(debug_assertions) && std::env::var("FAULT_KILLS").is_ok_and(|asked| asked == step) {
        let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
