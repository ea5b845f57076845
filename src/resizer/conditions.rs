//! A claim's conditions, and the patch that carries an edit of its status.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::api::Object;

const CONDITIONS: &str = "/status/conditions";

/// Makes a condition true. Its transition time moves only if it is new or its reason changes.
pub fn set(claim: &mut Object, name: &str, reason: Option<&str>, message: &str, now: Timestamp) {
    let (old, now) = (claim.condition(name), json!(now.strftime("%FT%TZ").to_string()));
    let is_unchanged = old["status"] == "True" && old["reason"].as_str() == reason;
    let mut new = Object::from(json!({
        "type": name,
        "status": "True",
        "message": message,
        "lastProbeTime": now,
        "lastTransitionTime": if is_unchanged { &old["lastTransitionTime"] } else { &now },
    }));
    new.set("/reason", reason);
    remove(claim, &[name]);
    claim.set(CONDITIONS, [claim.items(CONDITIONS), &[json!(new)]].concat());
}

pub fn has(claim: &Object, name: &str) -> bool {
    !claim.condition(name).is_null()
}

pub fn remove(claim: &mut Object, names: &[&str]) {
    claim.retain_items(CONDITIONS, |condition| names.iter().all(|name| condition["type"] != *name));
}

/// A strategic merge patch of what differs. It names only the conditions that do, so it leaves
/// alone those that others have written since `before` was read.
pub fn patch(before: &Object, after: &Object) -> Object {
    let mut patch = Object::from(difference(before.at(""), after.at("")));
    let name = |condition: &Value| condition["type"].as_str().unwrap_or_default().to_owned();
    let removed = before.items(CONDITIONS).iter().map(name).filter(|name| !has(after, name));
    let removed = removed.map(|name| json!({"type": name, "$patch": "delete"}));
    let changed =
        after.items(CONDITIONS).iter().filter(|new| *new != before.condition(&name(new))).map(|new| {
            let mut change = difference(before.condition(&name(new)), new);
            change["type"] = name(new).into();
            change
        });
    let conditions: Vec<_> = removed.chain(changed).collect();
    patch.set(CONDITIONS, (!conditions.is_empty()).then_some(conditions));
    patch
}

fn difference(before: &Value, after: &Value) -> Value {
    let Some(new) = after.as_object() else { return after.clone() };
    let keys = before.as_object().into_iter().flat_map(Map::keys).chain(new.keys());
    let changed = keys.filter(|key| before[*key] != after[*key]);
    Value::Object(changed.map(|key| (key.clone(), difference(&before[key], &after[key]))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn only_a_new_reason_moves_the_transition_time() {
        let mut claim = Object::default();
        let mut times = |reason, second| {
            set(&mut claim, "Error", Some(reason), "words", at(second));
            ["lastProbeTime", "lastTransitionTime"].map(|time| claim.condition("Error")[time].to_string())
        };
        let [_, first] = times("Internal", 1);
        let [probe, second] = times("Internal", 2);
        assert!(first == second && probe != second);
        let [probe, third] = times("Aborted", 3);
        assert_eq!(probe, third);
    }

    #[test]
    fn a_patch_names_only_what_changed() {
        let conditions = json!([{"type": "Theirs"}, {"type": "Ours"}]);
        let before =
            Object::from(json!({"spec": {}, "status": {"state": {"a": 1}, "conditions": conditions}}));
        let mut after = before.clone();
        remove(&mut after, &["Ours"]);
        after.remove("/status/state");
        let status = json!({"state": null, "conditions": [{"type": "Ours", "$patch": "delete"}]});
        assert_eq!(patch(&before, &after).at(""), &json!({"status": status}));
    }
}
