//! One operation on one path.

use serde_json::{Map, Value, json};

use crate::api::{Object, TransformPath};

pub enum Edit {
    /// Overwrites.
    Add {
        pointer: String,
        value: Value,
    },
    /// Appends to a list, merges into a map, and sets anything else.
    Modify {
        pointer: String,
        value: Value,
    },
    Delete {
        pointer: String,
    },
    Patch(json_patch::Patch),
}

impl Edit {
    pub fn parse(TransformPath { path, value, r#type, operation }: &TransformPath) -> Result<Self, String> {
        if operation == "jsonpatch" {
            let patch = serde_saphyr::from_str::<Value>(value)
                .ok()
                .and_then(|patch| serde_json::from_value(patch).ok());
            return patch.map(Self::Patch).ok_or_else(|| "has a value that is not a JSON Patch".to_owned());
        }
        if path.split('.').any(str::is_empty) || path.contains('[') {
            return Err("has a path that is not dotted, such as spec.ports.0.port".to_owned());
        }
        let pointer = format!("/{}", path.replace('~', "~0").replace('/', "~1").replace('.', "/"));
        match operation.as_str() {
            "add" => Ok(Self::Add { pointer, value: typed(r#type, value)? }),
            "modify" => Ok(Self::Modify { pointer, value: typed(r#type, value)? }),
            "delete" => Ok(Self::Delete { pointer }),
            _ => Err("has an operation that is not add, modify, delete or jsonpatch".to_owned()),
        }
    }

    pub fn apply(&self, object: &mut Object) -> Result<(), String> {
        match self {
            Self::Add { pointer, value } => set(object, pointer, value.clone()),
            Self::Modify { pointer, value } => {
                let value = match (object.at(pointer), value) {
                    (Value::Array(old), Value::Array(new)) => json!([&old[..], new].concat()),
                    (Value::Object(old), Value::Object(new)) => {
                        json!(old.clone().into_iter().chain(new.clone()).collect::<Map<_, _>>())
                    }
                    _ => value.clone(),
                };
                set(object, pointer, value)
            }
            Self::Delete { pointer } => {
                // What is absent is as it should be.
                let removal = serde_json::from_value(json!([{"op": "remove", "path": pointer}]));
                let _ = removal.map(|removal| patch(object, &removal));
                Ok(())
            }
            Self::Patch(operations) => match patch(object, operations) {
                // A test that fails chooses the objects to leave alone.
                Err(error)
                    if matches!(
                        operations.get(error.operation),
                        Some(json_patch::PatchOperation::Test(_))
                    ) =>
                {
                    Ok(())
                }
                outcome => outcome.map_err(|error| format!("does not fit: {error}")),
            },
        }
    }
}

/// All of it, or none.
fn patch(object: &mut Object, operations: &json_patch::Patch) -> Result<(), json_patch::PatchError> {
    let mut value = json!(object);
    json_patch::patch(&mut value, operations).map(|()| *object = value.into())
}

/// Makes the maps that are missing on the way, but replaces nothing with one.
fn set(object: &mut Object, pointer: &str, value: Value) -> Result<(), String> {
    let ends = pointer.match_indices('/').skip(1).map(|(at, _)| at).chain([pointer.len()]);
    let mut parent = "";
    for child in ends.map(|end| &pointer[..end]) {
        let is_an_index = child[parent.len() + 1..].parse::<usize>().is_ok();
        match object.at(parent) {
            Value::Object(_) => {}
            Value::Null if !is_an_index => {}
            Value::Array(_) if !object.at(child).is_null() => {}
            _ => {
                return Err(format!("does not fit: the object cannot have {}", child[1..].replace('/', ".")));
            }
        }
        parent = child;
    }
    object.set(pointer, value);
    Ok(())
}

fn typed(kind: &str, text: &str) -> Result<Value, String> {
    let items = || text.split(',').map(str::trim).filter(|item| !item.is_empty());
    let value = match kind {
        "string" => Some(text.into()),
        "int" => text.trim().parse::<i64>().ok().map(Value::from),
        "bool" => text.trim().to_lowercase().parse::<bool>().ok().map(Value::from),
        "slice" => Some(items().collect()),
        "keypair" => {
            items().map(|item| item.split_once(':').map(|(key, value)| (key.trim(), value.trim()))).collect()
        }
        _ => return Err("has a type that is not int, string, bool, slice or keypair".to_owned()),
    };
    value.ok_or_else(|| format!("has a value that is not of type {kind}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(operation: &str, path: &str, kind: &str, value: &str) -> Result<Value, String> {
        let mut object = json!({"n": 1, "list": ["a"], "map": {"k": "v"}, "items": [{"x": 1}]}).into();
        let path = TransformPath {
            path: path.into(),
            value: value.into(),
            r#type: kind.into(),
            operation: operation.into(),
        };
        Edit::parse(&path)?.apply(&mut object).map(|()| json!(object))
    }

    #[test]
    fn add_overwrites_and_modify_extends() {
        let cases = [
            ("n", "int", "2", json!(2), json!(2)),
            ("n", "bool", "True", json!(true), json!(true)),
            ("new", "string", "a,b", json!("a,b"), json!("a,b")),
            ("list", "slice", "b, c", json!(["b", "c"]), json!(["a", "b", "c"])),
            (
                "map",
                "keypair",
                "url:http://x",
                json!({"url": "http://x"}),
                json!({"k": "v", "url": "http://x"}),
            ),
        ];
        for (path, kind, value, added, modified) in cases {
            assert_eq!(edited("add", path, kind, value).unwrap()[path], added);
            assert_eq!(edited("modify", path, kind, value).unwrap()[path], modified);
        }
        assert_eq!(
            edited("add", "items.0.y.z", "int", "3").unwrap()["items"],
            json!([{"x": 1, "y": {"z": 3}}])
        );
    }

    #[test]
    fn deleting_what_is_absent_and_a_failed_test_change_nothing() {
        let whole = edited("delete", "no.such", "string", "").unwrap();
        assert_eq!(
            edited("jsonpatch", "", "", "[{op: remove, path: /map}, {op: test, path: /n, value: 2}]")
                .unwrap(),
            whole
        );
        assert_eq!(edited("jsonpatch", "", "", "[{op: test, path: /absent, value: 2}]").unwrap(), whole);
        assert_eq!(edited("delete", "items.0", "", "").unwrap()["items"], json!([]));
        assert_eq!(
            edited("jsonpatch", "", "", r#"[{"op": "add", "path": "/list/-", "value": "z"}]"#).unwrap()["list"],
            json!(["a", "z"])
        );
    }

    #[test]
    fn what_is_wrong_is_named_and_no_value_is_quoted() {
        let cases = [
            ("add", "n.deeper", "string", "cannot have n.deeper"),
            ("add", "items.1.x", "string", "cannot have items.1"),
            ("add", "items.x", "string", "cannot have items.x"),
            ("add", "absent.0", "string", "cannot have absent.0"),
            ("add", "items[0]", "string", "not dotted"),
            ("add", "n", "int", "not of type int"),
            ("add", "n", "keypair", "not of type keypair"),
            ("add", "n", "float", "has a type"),
            ("replace", "n", "int", "has an operation"),
            ("jsonpatch", "", "", "not a JSON Patch"),
        ];
        for (operation, path, kind, words) in cases {
            let problem = edited(operation, path, kind, "hunter2").unwrap_err();
            assert!(problem.contains(words) && !problem.contains("hunter2"), "{problem}");
        }
    }
}
