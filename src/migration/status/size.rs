//! Keeping a status small.

use serde::Serialize;

/// More entries than could fit in a list.
pub const KEPT_PER_RANK: usize = 1500;

const LONGEST_REASON: usize = 1000;

pub fn brief(mut reason: String) -> String {
    if reason.len() > LONGEST_REASON {
        reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
        reason.push('…');
    }
    reason
}

pub fn fitting<'a, T: Serialize + Clone + 'a>(
    entries: impl IntoIterator<Item = &'a T>,
    room: usize,
) -> Vec<T> {
    let mut used = 0;
    let fits = |entry: &&T| {
        // The API server writes each of these as a six-byte escape.
        let json = serde_json::to_string(entry).unwrap_or_default();
        used += json.len() + 1 + 5 * json.matches(['<', '>', '&']).count();
        used <= room
    };
    entries.into_iter().take_while(fits).cloned().collect()
}
