//! The fields of one `managedFields` entry, as a set of paths.

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// Each step is as the server writes it: `f:` and a key of a map, or `k:`, `v:` or `i:` for an item of a list.
pub type Path = Vec<String>;
pub type FieldSet = BTreeSet<Path>;

/// Stands for a node itself, beside its children.
const ITSELF: &str = ".";

pub fn parse(fields: &Value) -> FieldSet {
    let (mut set, mut pending) = (FieldSet::new(), vec![(Path::new(), fields)]);
    while let Some((path, node)) = pending.pop() {
        let Some(children) = node.as_object() else { continue };
        for (step, child) in children.iter().filter(|(step, _)| *step != ITSELF) {
            pending.push(([&path[..], std::slice::from_ref(step)].concat(), child));
        }
        if !path.is_empty() && (children.is_empty() || children.contains_key(ITSELF)) {
            set.insert(path);
        }
    }
    set
}

pub fn render(set: &FieldSet) -> Value {
    let mut fields = json!({});
    // Children come first, so a node that is a member too finds them there.
    for path in set.iter().rev() {
        match path.iter().fold(&mut fields, |node, step| &mut node[step]) {
            Value::Object(children) => drop(children.insert(ITSELF.to_owned(), json!({}))),
            leaf => *leaf = json!({}),
        }
    }
    fields
}

/// The keys that a path goes through, until it enters a list.
pub fn keys(path: &Path) -> impl Iterator<Item = &str> {
    path.iter().map_while(|step| step.strip_prefix("f:"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_is_written_as_the_server_writes_it() {
        let port = json!({".": {}, "f:port": {}});
        let fields = json!({"f:spec": {"f:ports": {".": {}, r#"k:{"port":80}"#: port}, "f:selector": {}}});
        assert_eq!(parse(&fields).len(), 4);
        assert_eq!(render(&parse(&fields)), fields);
    }
}
