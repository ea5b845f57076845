//! Keeps an object that cannot be parked in a ConfigMap, until activation creates it.
//!
//! Bare Pods use Drover's own format. Kinds registered with `stashCR` use Stork's, so that
//! `storkctl activate` finds them too.

use std::collections::BTreeMap;

use serde_json::json;

use super::managers::ENTRIES;
use super::{Registry, finalizers, ownership};
use crate::api::{Kind, Object, Owner, keys, names};

const STASH_LABEL: &str = "stash-cr";
const OBJECT: &str = "/data/cr-runtime-object";
const OWNED_CLAIMS: &str = "/data/ownedPVCs";

pub const SELECTORS: [&str; 2] = ["stash-cr=true", "drover.io/held-pod=true"];

pub fn wrap(kind: &Kind, object: &Object) -> Object {
    let is_pod = kind.is(&Kind::POD);
    let prefix =
        if is_pod { "drover-pod".to_owned() } else { format!("{}-{}", kind.name, kind.group).to_lowercase() };
    let name = names::prefixed(&prefix, object.name(), 253);
    let reference = Kind::CONFIG_MAP.at(object.namespace().unwrap_or_default(), &name);
    let mut holder = Object::new(&reference, json!({"data": {"name": object.name()}}));
    let mut held = object.clone();
    ownership::lend(&mut held, [""].into_iter());
    held.remove(ENTRIES);
    holder.set(OBJECT, held.at("").to_string());
    if is_pod {
        holder.set_label(keys::HELD_POD, "true");
    } else {
        holder.set_label(STASH_LABEL, "true");
        holder.set_label("resource-kind", &kind.name);
        holder.annotate(keys::SKIP_RESOURCE, "true");
        holder.annotate(keys::CREATED_BY_STORK, "true");
        set_owned_claims(&mut holder, &BTreeMap::new());
    }
    holder
}

/// A holder for a pod that is to be stopped where it is. Both keep the pod's provenance.
pub fn wrap_running_pod(pod: &Object) -> Object {
    let stamp = |object: &mut Object| {
        for key in keys::STAMPS {
            pod.annotation(key).into_iter().for_each(|value| object.annotate(key, value));
        }
    };
    let mut held = pod.clone();
    super::clean::clean(&Kind::POD, &mut held, &Default::default());
    held.set(ENTRIES, pod.at(ENTRIES).clone());
    held.set(finalizers::FINALIZERS, Some(guards(pod)).filter(|guards| !guards.is_empty()));
    held.remove("/status");
    stamp(&mut held);
    let mut holder = wrap(&Kind::POD, &held);
    stamp(&mut holder);
    holder
}

/// The finalizers that nothing would ever take off, and that its holder keeps for it.
pub fn guards(pod: &Object) -> Vec<String> {
    finalizers::sort(pod).0
}

pub fn is_holder(object: &Object) -> bool {
    object.label(STASH_LABEL) == Some("true") || object.label(keys::HELD_POD) == Some("true")
}

/// What a holder says that it holds. Only [`open`] is fit to create objects from.
pub fn peek(holder: &Object) -> Option<Object> {
    serde_json::from_str(holder.text(OBJECT)).ok().filter(|_| is_holder(holder))
}

/// The group and name of the kind that an object says it is.
pub fn kind_of(object: &Object) -> (&str, &str) {
    (object.text("/apiVersion").rsplit_once('/').map_or("", |(group, _)| group), object.text("/kind"))
}

/// Anybody who can write a ConfigMap can forge a holder, and activation runs with an
/// administrator's rights. So this gives only a Pod or a kind registered for stashing, and only
/// for the holder's own namespace.
pub fn open(holder: &Object, registry: &Registry) -> Result<Object, String> {
    let mut object = peek(holder).ok_or("it holds no readable object")?;
    let kind = kind_of(&object);
    let is_held_pod = kind == Kind::POD.id() && holder.label(keys::HELD_POD).is_some();
    if !is_held_pod && !registry.stashes(kind) {
        return Err(format!("it holds a {:?}, which no ApplicationRegistration stashes", kind.1));
    }
    if object.namespace().is_some_and(|namespace| Some(namespace) != holder.namespace()) {
        return Err("it holds an object of another namespace".to_owned());
    }
    object.retain_keys("/metadata", |key| matches!(key, "name" | "labels" | "annotations" | "finalizers"));
    object.set("/metadata/namespace", holder.namespace());
    Ok(object)
}

/// Claims by name, with the reference that each had to the held object.
pub fn owned_claims(holder: &Object) -> BTreeMap<String, Owner> {
    serde_json::from_str(holder.text(OWNED_CLAIMS)).unwrap_or_default()
}

pub fn set_owned_claims(holder: &mut Object, claims: &BTreeMap<String, Owner>) {
    holder.set(OWNED_CLAIMS, json!(claims).to_string());
}
