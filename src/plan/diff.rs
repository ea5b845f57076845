//! The fields that an update would change, or that a server has dropped, in a form that is safe to show.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::essence::essence;
use super::hold;
use crate::api::{FieldChange, Kind, Object, keys};

const MOST_FIELDS: usize = 20;
const LONGEST_VALUE: usize = 100;
const MASK: &str = "(hidden)";

pub fn between(kind: &Kind, live: &Object, updated: &Object) -> Vec<FieldChange> {
    // A holder may hold a Secret, and a Secret's annotations often repeat its data.
    let is_secret = kind.is(&Kind::SECRET) || hold::is_holder(live) || hold::is_holder(updated);
    let [before, after] = [live, updated].map(|object| {
        let mut object = essence(object, &Object::default());
        [keys::SOURCE_DIGEST, keys::NOTES, keys::LENT_FIELDS, keys::NEEDED_CLAIMS]
            .into_iter()
            .for_each(|key| object.remove_annotation(key));
        object
    });
    let (mut changes, mut pending) = (Vec::new(), vec![(String::new(), before.at(""), after.at(""))]);
    while let Some((path, old, new)) = pending.pop() {
        match (old, new) {
            _ if old == new => {}
            (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
                let maps = [old, new].into_iter().filter_map(Value::as_object);
                let keys: BTreeSet<_> = maps.flat_map(|map| map.keys()).collect();
                pending.extend(
                    keys.into_iter().rev().map(|key| (format!("{path}.{key}"), &old[key], &new[key])),
                );
            }
            (Value::Array(olds), Value::Array(news)) if olds.len() == news.len() => {
                let indices = (0..olds.len()).rev();
                pending.extend(indices.map(|index| (format!("{path}[{index}]"), &olds[index], &news[index])));
            }
            _ => {
                let is_masked = is_secret && !path.starts_with(".metadata.labels.");
                changes.push(FieldChange { from: show(old, is_masked), to: show(new, is_masked), path });
            }
        }
    }
    if changes.len() > MOST_FIELDS {
        let path = format!("and {} more", changes.split_off(MOST_FIELDS).len());
        changes.push(FieldChange { path, from: String::new(), to: String::new() });
    }
    changes
}

/// The paths of the fields that were sent and not stored. A server drops without a word those whose feature is off.
pub fn dropped(sent: &Object, stored: &Object) -> Vec<String> {
    let mut found = Vec::new();
    for (key, value) in sent.entries("").filter(|(key, _)| !["status", "stringData"].contains(&key.as_str()))
    {
        find_dropped(value, &stored.at("")[key], &|| format!(".{key}"), &mut found);
    }
    found.truncate(MOST_FIELDS);
    found
}

fn find_dropped(sent: &Value, stored: &Value, path: &dyn Fn() -> String, found: &mut Vec<String>) {
    match (sent, stored) {
        _ if sent == stored || sent == "" => {}
        (Value::Object(fields), _) => {
            for (key, value) in fields {
                find_dropped(value, &stored[key], &|| format!("{}.{key}", path()), found);
            }
        }
        (Value::Array(items), Value::Array(kept)) if kept.len() >= items.len() => {
            // Admission may have put items of its own among them.
            let names: HashSet<_> = items.iter().map(|item| &item["name"]).collect();
            let kept: Vec<_> = kept.iter().filter(|item| names.contains(&item["name"])).collect();
            for (index, (item, kept)) in
                items.iter().zip(&kept).enumerate().filter(|_| kept.len() == items.len())
            {
                find_dropped(item, kept, &|| format!("{}[{index}]", path()), found);
            }
        }
        (Value::Array(items), _) => found.extend((!items.is_empty()).then(path)),
        _ => found.extend(stored.is_null().then(path)),
    }
}

fn show(value: &Value, is_masked: bool) -> String {
    match value.to_string() {
        _ if value.is_null() => String::new(),
        _ if is_masked => MASK.to_owned(),
        text if text.len() > LONGEST_VALUE => {
            format!("{}…", &text[..text.floor_char_boundary(LONGEST_VALUE)])
        }
        text => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(kind: &Kind, live: Value, updated: Value) -> Vec<String> {
        let changes = between(kind, &live.into(), &updated.into());
        changes.into_iter().map(|FieldChange { path, from, to }| format!("{path} {from}>{to}")).collect()
    }

    #[test]
    fn each_changed_leaf_is_named() {
        let live = json!({"metadata": {"resourceVersion": "1"}, "spec": {"list": [{"a": 1}], "gone": true}});
        let updated = json!({"spec": {"list": [{"a": 2}], "new": {"b": "c"}}});
        let expected = [".spec.gone true>", ".spec.list[0].a 1>2", r#".spec.new.b >"c""#];
        assert_eq!(lines(&Kind::SERVICE, live, updated), expected);
    }

    #[test]
    fn a_secret_shows_only_its_keys() {
        let secret =
            |value: &str| json!({"metadata": {"annotations": {"applied": value}}, "data": {"key": value}});
        let expected = [".data.key (hidden)>(hidden)", ".metadata.annotations.applied (hidden)>(hidden)"];
        assert_eq!(lines(&Kind::SECRET, secret("old"), secret("new")), expected);
    }

    #[test]
    fn only_what_was_sent_and_not_stored_is_dropped() {
        let pod = |containers: Value, more: Value| {
            Object::from(json!({"spec": {"containers": containers}, "more": more}))
        };
        let sent = pod(
            json!([{"name": "app", "restartPolicy": "Always", "resources": {}}]),
            json!({"a": false, "b": "", "c": [1, 2]}),
        );
        let stored = pod(json!([{"name": "proxy"}, {"name": "app", "defaulted": 1}]), json!({"c": [1]}));
        let mut found = dropped(&sent, &stored);
        found.sort();
        assert_eq!(found, [".more.a", ".more.c", ".spec.containers[0].restartPolicy"]);
        assert_eq!(dropped(&sent, &sent), [""; 0]);
    }
}
