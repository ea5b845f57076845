//! The ApplicationRegistrations in force, by kind.

use std::collections::BTreeMap;

use serde_json::json;

use super::effects;
use crate::api::{BUILT_IN_KINDS, Kind, Object, RegisteredKind, built_in_registrations, names};

#[derive(Default)]
pub struct Registry {
    /// By group and kind, so that a registration holds for every version.
    entries: BTreeMap<(String, String), Entry>,
}

struct Entry {
    registration: Object,
    kind: Result<RegisteredKind, String>,
}

impl Registry {
    /// A cluster's registrations, over the built-in ones.
    pub fn new(in_cluster: Vec<Object>) -> Self {
        let mut registry = Self::default();
        for (registration, kinds) in built_in_registrations().iter().zip(BUILT_IN_KINDS.values()) {
            for kind in kinds {
                let entry = Entry { registration: registration.clone(), kind: Ok(kind.clone()) };
                registry.entries.insert((kind.group.clone(), kind.kind.clone()), entry);
            }
        }
        let (seeded, custom): (Vec<_>, Vec<_>) =
            in_cluster.into_iter().partition(|registration| BUILT_IN_KINDS.contains_key(registration.name()));
        seeded.iter().chain(&custom).for_each(|registration| registry.add_all(registration));
        registry
    }

    /// Registers a kind for stashing, unless something keeps its copies from starting already.
    pub fn stash(&mut self, kind: &Kind) {
        let is_parked =
            self.find(kind).is_ok_and(|known| known.is_some_and(|known| known.suspends().next().is_some()));
        if !is_parked && !self.stashes(kind.id()) {
            let entry = json!({"group": kind.group, "version": kind.version, "kind": kind.name, "stashStrategy": {"stashCR": true}});
            let name = names::prefixed("stash", &kind.resource(), 253);
            self.add_all(&Object::new(&Kind::REGISTRATION.named(&name), json!({"resources": [entry]})));
        }
    }

    fn add_all(&mut self, registration: &Object) {
        (0..registration.items("/resources").len()).for_each(|index| self.add(registration, index));
    }

    fn add(&mut self, registration: &Object, index: usize) {
        let field = format!("resources/{index}");
        let text = |key: &str| registration.text(&format!("/{field}/{key}")).to_owned();
        let kind = registration.parse::<RegisteredKind>(&field);
        let kind = kind.map_err(|error| format!("ApplicationRegistration {}: {error}", registration.name()));
        let group = Some(text("group")).filter(|group| group != "core").unwrap_or_default();
        let id = (group, text("kind"));
        let present = self.entries.get(&id);
        let adds_nothing = kind.as_ref().is_ok_and(|new| {
            // Stork registers every CRD with no options, which must not hide an entry that has some.
            let is_empty = new.is_bare() && new.suspends().next().is_none();
            let is_another = present.is_some_and(|entry| entry.registration.name() != registration.name());
            is_empty && is_another
                || present.is_some_and(|entry| entry.kind.as_ref().is_ok_and(|known| repeats(new, known)))
        });
        if !adds_nothing {
            self.entries.insert(id, Entry { registration: registration.clone(), kind });
        }
    }

    fn entry(&self, (group, kind): (&str, &str)) -> Option<&Entry> {
        self.entries.get(&(group.to_owned(), kind.to_owned()))
    }

    /// An error means that the kind is registered, but in a way that cannot be read.
    pub fn find(&self, kind: &Kind) -> Result<Option<&RegisteredKind>, String> {
        self.entry(kind.id()).map(|entry| entry.kind.as_ref().map_err(Clone::clone)).transpose()
    }

    /// The same, for a caller to which one that cannot be read says nothing.
    pub fn readable(&self, id: (&str, &str)) -> Option<&RegisteredKind> {
        self.entry(id)?.kind.as_ref().ok()
    }

    pub fn registration(&self, kind: &Kind) -> Option<&Object> {
        self.entry(kind.id()).map(|entry| &entry.registration)
    }

    pub fn stashes(&self, id: (&str, &str)) -> bool {
        let registered = self.readable(id);
        registered.is_some_and(|kind| kind.stash_strategy.stash_cr)
            || effects::holds(id) && registered.is_none_or(|kind| kind.suspends().next().is_none())
    }

    /// Whether starting or stopping an application may concern a kind of this group.
    pub fn knows_group(&self, group: &str) -> bool {
        let mut deleted = self.entries.values().flat_map(|entry| &entry.kind).flat_map(|kind| &kind.deletes);
        self.entries.keys().any(|(known, _)| known == group)
            || effects::covers_group(group)
            || deleted.any(|kind| kind.split_once('.').is_some_and(|(_, its_group)| its_group == group))
    }
}

/// Whether it is only what Stork, or Drover for storkctl, puts in a cluster for a kind that is built in.
fn repeats(new: &RegisteredKind, known: &RegisteredKind) -> bool {
    let mut paths = known.storks.iter().chain([&known.suspend_options]).map(|suspend| &suspend.field.path);
    new.is_bare()
        && !known.is_bare()
        && new.pods_path == known.pods_path
        && paths.any(|path| *path == new.suspend_options.field.path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::kind;

    const PROMETHEUS: Kind = kind!("monitoring.coreos.com", "v2", "Prometheus", "prometheuses");
    const KAFKA: Kind = kind!("kafka.strimzi.io", "v1beta2", "Kafka", "kafkas");

    fn with(name: &str, kind: &Kind, suspend: serde_json::Value) -> Result<RegisteredKind, String> {
        let resource = json!({"group": kind.group, "kind": kind.name, "suspendOptions": suspend});
        let registry = Registry::new(vec![Object::new(
            &Kind::REGISTRATION.named(name),
            json!({"resources": [resource]}),
        )]);
        registry.find(kind).map(|kind| kind.unwrap().clone())
    }

    #[test]
    fn the_cluster_overrides_the_built_in_unless_it_says_nothing_or_what_stork_does() {
        let path =
            |name, suspend| with(name, &PROMETHEUS, suspend).map(|kind| kind.suspend_options.field.path);
        assert_eq!(path("mine", json!({"path": "spec.paused", "type": "bool"})).unwrap(), "spec.paused");
        assert_eq!(path("automatic", json!({"path": "", "type": ""})).unwrap(), "spec.replicas");
        assert!(
            path("broken", json!({"type": "float"}))
                .unwrap_err()
                .starts_with("ApplicationRegistration broken")
        );
        let storks = json!({"path": "spec.kafka.replicas", "type": "int"});
        assert_eq!(with("kafka", &KAFKA, storks).unwrap(), BUILT_IN_KINDS["kafka"][0]);
    }

    #[test]
    fn what_is_put_in_a_cluster_for_storkctl_hides_nothing_that_is_built_in() {
        let registry = Registry::new(built_in_registrations());
        for kind in BUILT_IN_KINDS.values().flatten() {
            assert_eq!(registry.readable((&kind.group, &kind.kind)), Some(kind));
        }
    }
}
