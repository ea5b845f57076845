//! Where an object still names a namespace that is called something else on the destination.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::helm;
use super::ownership::LAST_APPLIED;
use crate::api::{Kind, Object, keys};

/// An application is often called what its namespace is, and these say what a thing is called.
const LABEL_MAPS: [&str; 4] = ["labels", "selector", "podSelector", "labelSelector"];

/// The paths of the texts that have one of these names as a word, with that name.
pub fn find<'n>(kind: &Kind, object: &Object, names: &[&'n str]) -> Vec<(String, &'n str)> {
    let release =
        helm::is_a_release(kind, object).then(|| helm::unseen_parts(kind, object).unwrap_or_default());
    let mut found = Vec::new();
    each_text(kind, release.as_ref().unwrap_or(object.at("")), |path, key, bytes| {
        let mentions = |name: &&&str| !is_only_a_name(key, bytes, name) && has_word(bytes, name);
        found.extend(names.iter().find(mentions).map(|name| (path.to_owned(), *name)));
    });
    found
}

/// Hands over the path, the key and the bytes of each text that an author wrote, but for labels. A Secret's are decoded.
pub(super) fn each_text(kind: &Kind, object: &Value, mut visit: impl FnMut(&str, &str, &[u8])) {
    let mut pending = vec![(String::new(), "", object)];
    while let Some((path, key, value)) = pending.pop() {
        match value {
            _ if LABEL_MAPS.contains(&key) && value.is_object()
                || key == LAST_APPLIED
                || keys::is_a_migrators(key) => {}
            Value::Object(fields) => pending.extend(
                fields.iter().rev().map(|(key, value)| (format!("{path}.{key}"), key.as_str(), value)),
            ),
            Value::Array(items) => pending.extend(
                items.iter().enumerate().rev().map(|(at, item)| (format!("{path}[{at}]"), key, item)),
            ),
            Value::String(text) if kind.is(&Kind::SECRET) && path.starts_with(".data.") => {
                visit(&path, key, &BASE64_STANDARD.decode(text).unwrap_or_default());
            }
            Value::String(text) => visit(&path, key, text.as_bytes()),
            _ => {}
        }
    }
}

fn is_only_a_name(key: &str, text: &[u8], name: &str) -> bool {
    let key = key.to_lowercase();
    let is_about_namespaces = key.contains("namespace") || key.ends_with("/metadata.name");
    matches!(&*key, "image" | "apiversion" | "mountpath")
        || key.ends_with("name") && !is_about_namespaces && text == name.as_bytes()
}

fn has_word(text: &[u8], word: &str) -> bool {
    text.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'-').any(|part| part == word.as_bytes())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_address_or_a_setting_is_a_mention_and_a_name_or_a_label_is_not() {
        let paths = |kind: &Kind, body: Value| {
            find(kind, &body.into(), &["shop"]).into_iter().map(|(path, _)| path).collect::<Vec<_>>()
        };
        let service = json!({
            "metadata": {"name": "shop", "labels": {"app": "shop"}, "annotations": {keys::SOURCE_NAMESPACE: "shop"}},
            "spec": {"args": ["--in=shop", "workshop", "shop-db"], "externalName": "db.shop.svc"},
        });
        assert_eq!(paths(&Kind::SERVICE, service), [".spec.args[0]", ".spec.externalName"]);
        let secret = json!({"data": {"url": BASE64_STANDARD.encode("postgres://db.shop:5432")}});
        assert_eq!(paths(&Kind::SECRET, secret), [".data.url"]);
    }
}
