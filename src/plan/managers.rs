//! Who last wrote the parts of an object, by its `managedFields`.

use std::collections::HashSet;

use serde_json::Value;

use crate::api::Object;

pub const ENTRIES: &str = "/metadata/managedFields";

/// The keys of one part of `metadata` that certain entries have.
pub fn managed(live: &Object, section: &str, is_wanted: impl Fn(&Value) -> bool) -> HashSet<String> {
    let entries = live.items(ENTRIES).iter().filter(|entry| is_wanted(entry));
    let sections =
        entries.filter_map(|entry| entry["fieldsV1"]["f:metadata"][format!("f:{section}")].as_object());
    let keys = sections.flat_map(|fields| fields.keys());
    keys.filter_map(|key| Some(key.get(2..)?.trim_matches('"').to_owned())).collect()
}

/// The annotations of managers that have written nothing else, as controllers do when they keep notes.
pub fn notes(live: &Object) -> HashSet<String> {
    managed(live, "annotations", |entry| !is_an_authors(live, entry))
}

/// Whether an entry's manager says what the object is to be, and does not merely react to it.
fn is_an_authors(live: &Object, entry: &Value) -> bool {
    let has_content = |entry: &Value| {
        let mut sections = entry["fieldsV1"].as_object().into_iter().flatten().map(|(section, _)| section);
        sections.any(|section| section != "f:metadata" && section != "f:status")
    };
    let mut its_own = live.items(ENTRIES).iter().filter(|other| manager(other) == manager(entry));
    is_a_migrators(entry) || is_a_persons_tool(entry) || its_own.any(has_content)
}

/// The entries that have the field at a pointer through maps.
pub fn owners_of<'a>(live: &'a Object, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    let path = pointer.replace('/', "/f:");
    live.items(ENTRIES).iter().filter(move |entry| entry["fieldsV1"].pointer(&path).is_some())
}

/// Whether nothing but its status has been written by anybody else.
pub fn has_only_migrators(live: &Object) -> bool {
    live.items(ENTRIES).iter().all(|entry| is_a_migrators(entry) || entry["subresource"] == "status")
}

/// Whether it is for what Drover or Stork has written.
pub fn is_a_migrators(entry: &Value) -> bool {
    is_drovers(entry) || manager(entry).starts_with("stork")
}

/// Whether it is for what Drover has written, in its own name or in a source's manager's.
pub fn is_drovers(entry: &Value) -> bool {
    manager(entry) == "drover" || is_carried(entry)
}

/// Drover carries an entry with no time, and the server gives it one when its manager writes.
pub fn is_carried(entry: &Value) -> bool {
    entry["time"].is_null()
}

pub fn is_a_persons_tool(entry: &Value) -> bool {
    manager(entry).starts_with("kubectl") || manager(entry) == "helm"
}

pub fn manager(entry: &Value) -> &str {
    entry["manager"].as_str().unwrap_or_default()
}
