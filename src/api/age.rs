//! Lengths of time, for people.

use std::time::Duration;

use jiff::Timestamp;

/// Roughly, as kubectl shows ages.
pub fn roughly(length: Duration) -> String {
    match length.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Between two timestamps. With no end, until now.
pub fn between(start: &str, end: &str) -> Option<Duration> {
    let length = end.parse().unwrap_or(Timestamp::now()).duration_since(start.parse().ok()?);
    Some(length.try_into().unwrap_or_default())
}

/// Empty if there is no start.
pub fn roughly_between(start: &str, end: &str) -> String {
    between(start, end).map(roughly).unwrap_or_default()
}
