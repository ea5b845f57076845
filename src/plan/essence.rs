//! An object without what servers and Drover write on it only for their records.

use crate::api::{Object, keys};

/// Set by the server, or written by Drover only to say when.
const BOOKKEEPING: [&str; 6] =
    ["managedFields", "generation", "creationTimestamp", "selfLink", "resourceVersion", "uid"];
const SIGNATURE: [&str; 4] =
    [keys::MIGRATION_NAME, keys::MIGRATION_NAMESPACE, keys::MIGRATION_TIME, keys::DIGEST];

pub(super) fn essence(object: &Object, wanted: &Object) -> Object {
    let mut object = object.clone();
    object.retain_keys("/metadata", |key| !BOOKKEEPING.contains(&key));
    object.retain_keys("/metadata/annotations", |key| !SIGNATURE.contains(&key));
    if wanted.at("/status").is_null() {
        object.remove("/status");
    }
    object
}
