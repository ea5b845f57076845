//! The record, on a destination, of which of the source's objects have arrived there.
//!
//! An original bears no stamp. On the way back, only this shows that the other side has deleted it,
//! rather than never had it.

use std::collections::BTreeMap;

use serde_json::json;

use super::digest::Digest;
use crate::api::{Kind, Object, ObjectRef, keys, names};

const NAME: &str = "drover-arrivals";
/// As many as a ConfigMap holds. The originals of any more are never purged.
const MOST: usize = 38_000;

/// Both parts are hashed with the original's UID, so that those who may not read a Secret cannot test guesses at it.
#[derive(Default)]
pub struct Arrivals(BTreeMap<String, String>);

impl Arrivals {
    pub fn place(namespace: &str) -> ObjectRef {
        Kind::CONFIG_MAP.at(namespace, NAME)
    }

    pub fn of(stored: &Object) -> Self {
        let entries = stored.text("/data/objects").lines().filter_map(|line| line.split_once(' '));
        Self(entries.map(|(object, content)| (object.to_owned(), content.to_owned())).collect())
    }

    pub fn record(&mut self, uid: &str, digest: Digest) {
        self.0.insert(names::digest(&[uid]), content(uid, digest));
    }

    /// For a run that has brought only a part of its namespace.
    pub fn beside(self, mut earlier: Self) -> Self {
        earlier.0.extend(self.0);
        earlier
    }

    pub fn has(&self, uid: &str) -> bool {
        self.0.contains_key(&names::digest(&[uid]))
    }

    pub fn has_as_it_is(&self, uid: &str, digest: Digest) -> bool {
        self.0.get(&names::digest(&[uid])) == Some(&content(uid, digest))
    }

    pub fn to_object(&self, namespace: &str) -> Object {
        let lines: String =
            self.0.iter().take(MOST).flat_map(|(object, content)| [object, " ", content, "\n"]).collect();
        let body = json!({"metadata": {"labels": {keys::COMPONENT: "cutover"}}, "data": {"objects": lines}});
        Object::new(&Self::place(namespace), body)
    }
}

fn content(uid: &str, digest: Digest) -> String {
    names::digest(&[uid, &digest.to_string()])
}
