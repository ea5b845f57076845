//! Label selectors and node affinity.

use serde_json::{Value, json};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn selects(selector: &Value, labels: &Value) -> bool {
    selector.is_object()
        && has_all(&selector["matchLabels"], labels)
        && all_hold(&selector["matchExpressions"], labels)
}

/// Whether a pod spec's node selector and required affinity allow the node with this metadata.
pub fn allows_node(spec: &Value, node: &Value) -> bool {
    let (labels, fields) = (&node["labels"], json!({"metadata.name": node["name"]}));
    let holds =
        |term: &Value| all_hold(&term["matchExpressions"], labels) && all_hold(&term["matchFields"], &fields);
    let terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].as_array();
    has_all(&spec["nodeSelector"], labels) && terms.is_none_or(|terms| terms.iter().any(holds))
}

/// The term of a node affinity for one node.
pub fn node_named(name: &str) -> Value {
    json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]})
}

fn has_all(wanted: &Value, labels: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
}

fn all_hold(rules: &Value, labels: &Value) -> bool {
    let number = |value: &Value| value.as_str()?.parse::<i64>().ok();
    let holds = |rule: &Value| {
        let value = &labels[rule["key"].as_str().unwrap_or_default()];
        let is_listed = rule["values"].as_array().is_some_and(|all| all.contains(value));
        let order = number(value).zip(number(&rule["values"][0])).map(|(value, bound)| value.cmp(&bound));
        match rule["operator"].as_str() {
            Some("In") => is_listed,
            Some("NotIn") => !is_listed,
            Some("Exists") => !value.is_null(),
            Some("Gt") => order.is_some_and(|order| order.is_gt()),
            Some("Lt") => order.is_some_and(|order| order.is_lt()),
            _ => value.is_null(),
        }
    };
    rules.as_array().into_iter().flatten().all(holds)
}
