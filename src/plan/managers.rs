//! Who last wrote the parts of an object, by its `managedFields`.

use std::collections::HashSet;

use serde_json::Value;

use crate::api::Object;

/// The keys of one part of `metadata` that certain field managers last wrote.
pub fn managed(live: &Object, section: &str, is_wanted: impl Fn(&str) -> bool) -> HashSet<String> {
    let entries = live.items("/metadata/managedFields").iter().filter(|entry| is_wanted(manager(entry)));
    let sections =
        entries.filter_map(|entry| entry["fieldsV1"]["f:metadata"][format!("f:{section}")].as_object());
    sections.flat_map(|fields| fields.keys()).filter_map(|key| Some(key.get(2..)?.to_owned())).collect()
}

/// The annotations of managers that have written nothing else, as controllers do when they keep notes.
pub fn notes(live: &Object) -> HashSet<String> {
    let is_an_authors = |entry: &&Value| {
        let mut sections = entry["fieldsV1"].as_object().into_iter().flatten().map(|(section, _)| section);
        sections.any(|section| section != "f:metadata" && section != "f:status")
    };
    let authors: HashSet<_> =
        live.items("/metadata/managedFields").iter().filter(is_an_authors).map(manager).collect();
    let is_a_persons_tool = |manager: &str| manager.starts_with("kubectl") || manager == "helm";
    managed(live, "annotations", |one| {
        !authors.contains(one) && !is_a_migrator(one) && !is_a_persons_tool(one)
    })
}

/// Whether nothing but its status has been written by anybody else.
pub fn has_only_migrators(live: &Object) -> bool {
    let mut entries = live.items("/metadata/managedFields").iter();
    entries.all(|entry| is_a_migrator(manager(entry)) || entry["subresource"] == "status")
}

pub fn is_a_migrator(manager: &str) -> bool {
    manager.starts_with("drover") || manager.starts_with("stork")
}

fn manager(entry: &Value) -> &str {
    entry["manager"].as_str().unwrap_or_default()
}
