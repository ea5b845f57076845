//! Which finalizers move. An author's is a guard, which nothing would put back. A controller's is a promise
//! to clean up, which is for the destination's controller to make.

use serde_json::Value;

use super::field_set;
use super::managers::{ENTRIES, is_a_migrators, is_a_persons_tool, is_drovers, managed, manager};
use crate::api::{Object, keys};

pub const FINALIZERS: &str = "/metadata/finalizers";

/// An object's guards, and then its controllers' finalizers.
pub fn sort(object: &Object) -> (Vec<String>, Vec<String>) {
    let foreign: Vec<_> = names(object).filter(|name| is_foreign(name)).map(str::to_owned).collect();
    if foreign.is_empty() {
        return Default::default();
    }
    // A controller may fill in a field or two as well. What an operator has made has no other author.
    let size = |entry: &&Value| {
        field_set::parse(&entry["fieldsV1"])
            .iter()
            .filter(|path| !matches!(&*path[0], "f:metadata" | "f:status"))
            .count()
    };
    let chief =
        object.items(ENTRIES).iter().rev().max_by_key(size).filter(|chief| size(chief) > 0).map(manager);
    let chief = chief.filter(|_| object.owners().iter().all(|owner| owner.controller != Some(true)));
    let is_an_authors =
        |entry: &Value| is_a_migrators(entry) || is_a_persons_tool(entry) || Some(manager(entry)) == chief;
    let authored = managed(object, "finalizers", is_an_authors);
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
