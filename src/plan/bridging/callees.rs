//! The Services that an object may call, going by the host names in its texts.

use std::collections::BTreeMap;

use crate::api::{Kind, Object};
use crate::plan::{helm, mentions};

/// A Service that may or may not exist.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Callee {
    /// `None` for the caller's own.
    pub namespace: Option<String>,
    pub name: String,
    /// It was followed by `svc`, and so can be nothing else.
    pub is_certain: bool,
}

/// Each with the path of the first text that has it. `is_wanted` keeps every word from being one.
pub fn find(kind: &Kind, object: &Object, is_wanted: impl Fn(&Callee) -> bool) -> BTreeMap<Callee, String> {
    let mut found = BTreeMap::new();
    if helm::is_a_release(kind, object) {
        return found;
    }
    mentions::each_text(kind, object.at(""), |path, key, bytes| {
        let names_a_host =
            path.starts_with(".data") || !path.starts_with(".metadata") && key != "name" && key != "image";
        let words = bytes
            .split(|byte| !byte.is_ascii_alphanumeric() && !b"-.".contains(byte))
            .filter(|_| names_a_host);
        for word in words.filter_map(|word| str::from_utf8(word).ok()) {
            for callee in readings(&word.to_ascii_lowercase()).into_iter().filter(&is_wanted) {
                found.entry(callee).or_insert_with(|| path.to_owned());
            }
        }
    });
    found
}

/// A pod's search path lets it leave out the cluster's domain, `svc`, and then its own namespace. A pod's name may
/// come first.
fn readings(host: &str) -> Vec<Callee> {
    let labels: Vec<_> = host.trim_matches('.').split('.').collect();
    let callee = |name: &str, namespace: Option<&str>, is_certain| Callee {
        namespace: namespace.map(str::to_owned),
        name: name.to_owned(),
        is_certain,
    };
    match labels[..] {
        [name, namespace, "svc", ..] | [_, name, namespace, "svc", ..] => {
            vec![callee(name, Some(namespace), true)]
        }
        [name] => vec![callee(name, None, false)],
        [first, second] => vec![callee(first, Some(second), false), callee(second, None, false)],
        [_, name, namespace] => vec![callee(name, Some(namespace), false)],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_service_is_found_however_much_of_its_name_is_written() {
        let calls = |text: &str| {
            let secret = json!({"metadata": {"name": "db"}, "data": {"url": BASE64_STANDARD.encode(text)}});
            let is_it =
                |one: &Callee| one.name == "db" && one.namespace.as_deref().is_none_or(|it| it == "store");
            find(&Kind::SECRET, &secret.into(), is_it).into_values().next()
        };
        for text in [
            "postgres://me:pw@DB.store:5432/x",
            "a,db-0.db.store.svc.cluster.local.",
            "host: db\r\n",
            "db-1.db",
        ] {
            assert_eq!(calls(text).as_deref(), Some(".data.url"), "{text}");
        }
        for text in ["mydb.store", "db.store.example.com", "db.other.svc", "db-store"] {
            assert_eq!(calls(text), None, "{text}");
        }
    }
}
