//! The fields that a registration names, and the signs that it reads in them.

use serde_json::Value;

use crate::api::{Field, Object, Sign};

/// The JSON pointers that a field comes to in one object.
pub fn pointers(field: &Field, object: &Object) -> Vec<String> {
    if let Some((section, key)) = [("annotations", &field.annotation), ("labels", &field.label)]
        .into_iter()
        .find(|(_, key)| !key.is_empty())
    {
        return vec![format!("/metadata/{section}/{}", escape(key))];
    }
    field.path.split('.').fold(vec![String::new()], |parents, segment| {
        let children = |parent: String| match segment {
            "*" => (0..object.items(&parent).len()).map(|index| format!("{parent}/{index}")).collect(),
            _ => vec![format!("{parent}/{}", escape(segment))],
        };
        parents.into_iter().flat_map(children).collect()
    })
}

pub fn all_hold(signs: &[Sign], object: &Object) -> bool {
    signs.iter().all(|sign| holds(sign, object))
}

fn holds(Sign { field, condition, values, not }: &Sign, object: &Object) -> bool {
    let found: Vec<_> = match condition.as_str() {
        "" => pointers(field, object).iter().map(|pointer| object.at(pointer)).collect(),
        name => vec![&object.condition(name)["status"]],
    };
    let is_listed = |value: &Value| {
        let text = if value.is_null() {
            String::new()
        } else {
            value.as_str().map_or_else(|| value.to_string(), str::to_owned)
        };
        values.contains(&text)
    };
    let is_so = match (values.is_empty(), condition.is_empty()) {
        (true, true) => found.iter().any(|value| !value.is_null()),
        (true, false) => found == ["True"],
        (false, _) if found.is_empty() => is_listed(&Value::Null),
        (false, _) => found.into_iter().all(is_listed),
    };
    is_so != *not
}

fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_sign_reads_a_path_through_a_list_a_key_with_dots_or_a_condition() {
        let object = Object::from(json!({
            "metadata": {"labels": {"a.io/b": "c"}},
            "status": {"sets": [{"ready": 0}, {}], "conditions": [{"type": "Paused", "status": "False"}]},
        }));
        let signs = json!([
            [{"path": "status.sets.*.ready", "values": ["", "0"]}, true],
            [{"path": "status.sets.*.ready", "values": ["0"]}, false],
            [{"path": "status.sets.*.ready"}, true],
            [{"path": "status.sets.1.ready"}, false],
            [{"path": "status.none.*.ready", "values": ["1"]}, false],
            [{"label": "a.io/b", "values": ["c"], "not": true}, false],
            [{"condition": "Paused"}, false],
            [{"condition": "Paused", "values": ["False"]}, true],
        ]);
        for (sign, expected) in serde_json::from_value::<Vec<(Sign, bool)>>(signs).unwrap() {
            assert_eq!(holds(&sign, &object), expected, "{sign:?}");
        }
    }
}
