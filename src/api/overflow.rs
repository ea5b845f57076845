//! Drover's annotations, on an object whose own leave no room for them.
//!
//! A server allows 256 KiB of annotations, and `kubectl apply` keeps a whole manifest in one. Labels have no
//! such total, so Drover's are stored there in pieces. Whoever reads the object sees them as annotations again.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::{Object, keys};

const ANNOTATIONS: &str = "/metadata/annotations";
/// Short of the server's limit, so that the author's own may still grow.
const ROOM: usize = 248 << 10;
/// A label's value has up to 63 characters, and needs a letter at each end.
const PIECE: usize = 45;

/// The object as it is to be stored.
pub fn spill(object: &Object) -> Cow<'_, Object> {
    let sizes =
        object.entries(ANNOTATIONS).map(|(key, value)| key.len() + value.as_str().map_or(0, str::len));
    if sizes.sum::<usize>() <= ROOM {
        return Cow::Borrowed(object);
    }
    let ours: BTreeMap<_, _> =
        object.entries(ANNOTATIONS).filter(|(key, _)| keys::is_a_migrators(key)).collect();
    let mut stored = object.clone();
    stored.retain_keys(ANNOTATIONS, |key| !keys::is_a_migrators(key));
    let json = if ours.is_empty() { Vec::new() } else { serde_json::to_vec(&ours).unwrap_or_default() };
    for (index, piece) in json.chunks(PIECE).enumerate() {
        let key = format!("{}{index}", keys::OVERFLOW_PREFIX);
        stored.set_label(&key, &format!("x{}x", BASE64_URL_SAFE_NO_PAD.encode(piece)));
    }
    Cow::Owned(stored)
}

/// Undoes [`spill`]. An annotation that has been set since is the newer.
pub fn gather(stored: &mut Object) {
    let piece = |index: usize| {
        let text = stored.label(&format!("{}{index}", keys::OVERFLOW_PREFIX))?;
        BASE64_URL_SAFE_NO_PAD.decode(text.strip_prefix('x')?.strip_suffix('x')?).ok()
    };
    let json: Vec<u8> = (0..).map_while(piece).flatten().collect();
    if json.is_empty() {
        return;
    }
    stored.retain_keys("/metadata/labels", |key| !key.starts_with(keys::OVERFLOW_PREFIX));
    for (key, value) in serde_json::from_slice::<BTreeMap<String, String>>(&json).unwrap_or_default() {
        if keys::is_a_migrators(&key) && stored.annotation(&key).is_none() {
            stored.annotate(&key, &value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_take_no_room_from_a_full_object_and_are_read_back() {
        let mut object = Object::default();
        object.annotate(keys::PARKED, r#"{"/spec/replicas":"é"}"#);
        assert_eq!(*spill(&object), object);
        object.annotate("manifest", &"x".repeat((256 << 10) - 8));
        let mut stored = spill(&object).into_owned();
        assert_eq!(stored.entries(ANNOTATIONS).count(), 1);
        assert!(stored.entries("/metadata/labels").all(|(_, value)| value.as_str().unwrap().len() <= 63));
        gather(&mut stored);
        assert_eq!(stored, object);
    }
}
