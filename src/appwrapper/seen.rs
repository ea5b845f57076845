//! A wrapper as the watch last showed it. Thousands are held, and each is seldom read again.

use serde_json::json;

use crate::api::{Object, Packed, WrapperState, keys};

#[derive(Clone)]
pub struct Seen {
    packed: Packed,
    /// Changes whenever what is asked of the wrapper does.
    pub asked: String,
    pub needs_reconciling: bool,
}

impl From<Object> for Seen {
    fn from(wrapper: Object) -> Self {
        let notes = [keys::HELD, keys::FINISHED, keys::FINISHED_ITEMS].map(|key| wrapper.annotation(key));
        Self {
            packed: wrapper.pack(),
            asked: json!([wrapper.at("/metadata/generation"), notes, wrapper.is_terminating()]).to_string(),
            needs_reconciling: needs_reconciling(&wrapper),
        }
    }
}

impl From<Seen> for Object {
    fn from(seen: Seen) -> Self {
        seen.packed.unpack()
    }
}

pub fn needs_reconciling(wrapper: &Object) -> bool {
    if wrapper.is_terminating() {
        return wrapper.has_finalizer(keys::REMOTE_FINALIZER);
    }
    !wrapper.parse::<WrapperState>("status/state").is_ok_and(WrapperState::is_final)
}
