//! Which finalizers move. An author's is a guard, which nothing would put back. A controller's is a promise
//! to clean up, which is for the destination's controller to make.

use serde_json::Value;

use super::managers::{is_an_authors, is_drovers, managed};
use crate::api::{Object, keys};

pub const FINALIZERS: &str = "/metadata/finalizers";

/// An object's guards, and then its controllers' finalizers.
pub fn sort(object: &Object) -> (Vec<String>, Vec<String>) {
    let foreign: Vec<_> = names(object).filter(|name| is_foreign(name)).map(str::to_owned).collect();
    if foreign.is_empty() {
        return Default::default();
    }
    let authored = managed(object, "finalizers", |entry| is_an_authors(object, entry));
    foreign.into_iter().partition(|name| authored.contains(name))
}

/// Whether its deletion would wait for anybody but Kubernetes.
pub fn has_any(object: &Object) -> bool {
    names(object).any(is_foreign)
}

/// The destination's own stay, and a guard that the source has lost goes.
pub fn merge(merged: &mut Object, live: &Object) {
    let carried = managed(live, "finalizers", is_drovers);
    let is_lost = |name: &str| is_foreign(name) && carried.contains(name) && !merged.has_finalizer(name);
    let new = names(merged).filter(|name| !live.has_finalizer(name));
    let all: Vec<Value> = names(live).filter(|name| !is_lost(name)).chain(new).map(Value::from).collect();
    merged.set(FINALIZERS, (!all.is_empty()).then_some(all));
}

fn names(object: &Object) -> impl Iterator<Item = &str> {
    object.items(FINALIZERS).iter().filter_map(Value::as_str)
}

/// Neither Kubernetes' nor a migrator's.
fn is_foreign(name: &str) -> bool {
    let domain = name.split_once('/').map_or("", |(domain, _)| domain);
    let is_built_in = domain.ends_with("kubernetes.io") || ["orphan", "foregroundDeletion"].contains(&name);
    !is_built_in && !keys::is_a_migrators(name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with(finalizers: &[(&str, &str)]) -> Object {
        let entry = |(manager, name): &(&str, &str)| json!({"manager": manager, "time": "now", "fieldsV1": {"f:metadata": {"f:finalizers": {format!("v:{name:?}"): {}}}}});
        let names: Value = finalizers.iter().map(|(_, name)| *name).collect();
        json!({"metadata": {"finalizers": names, "managedFields": finalizers.iter().map(entry).collect::<Value>()}}).into()
    }

    #[test]
    fn guards_follow_the_source_and_controllers_keep_their_own() {
        let source = with(&[
            ("kubectl-patch", "a.io/keep"),
            ("operator", "b.io/clean"),
            ("helm", "kubernetes.io/pvc-protection"),
        ]);
        assert_eq!(sort(&source), (vec!["a.io/keep".into()], vec!["b.io/clean".into()]));
        let mut merged = with(&[("", "a.io/keep")]);
        merge(
            &mut merged,
            &with(&[("drover", "a.io/old"), ("operator", "b.io/clean"), ("drover", keys::FINALIZER)]),
        );
        assert_eq!(*merged.at(FINALIZERS), json!(["b.io/clean", keys::FINALIZER, "a.io/keep"]));
    }
}
