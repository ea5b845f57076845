//! The ApplicationRegistrations in force, by kind.

use std::collections::BTreeMap;

use crate::api::{Kind, Object, RegisteredKind, built_in_registrations};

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
        let built_in = built_in_registrations();
        let is_built_in =
            |registration: &Object| built_in.iter().any(|known| known.name() == registration.name());
        let (seeded, custom): (Vec<_>, Vec<_>) = in_cluster.into_iter().partition(is_built_in);
        let mut registry = Self::default();
        for registration in built_in.iter().chain(&seeded).chain(&custom) {
            (0..registration.items("/resources").len()).for_each(|index| registry.add(registration, index));
        }
        registry
    }

    fn add(&mut self, registration: &Object, index: usize) {
        let field = format!("resources/{index}");
        let text = |key: &str| registration.text(&format!("/{field}/{key}")).to_owned();
        let kind = registration.parse::<RegisteredKind>(&field);
        let kind = kind.map_err(|error| format!("ApplicationRegistration {}: {error}", registration.name()));
        let group = Some(text("group")).filter(|group| group != "core").unwrap_or_default();
        let id = (group, text("kind"));
        // Stork registers every CRD with no options, which must not hide an entry that has some.
        let says_nothing = kind.as_ref().is_ok_and(|kind| {
            kind.suspends().next().is_none() && !kind.keep_status && !kind.stash_strategy.stash_cr
        });
        let is_an_edit =
            self.entries.get(&id).is_none_or(|entry| entry.registration.name() == registration.name());
        if !says_nothing || is_an_edit {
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

    pub fn registration(&self, kind: &Kind) -> Option<&Object> {
        self.entry(kind.id()).map(|entry| &entry.registration)
    }

    pub fn stashes(&self, id: (&str, &str)) -> bool {
        self.entry(id).is_some_and(|entry| entry.kind.as_ref().is_ok_and(|kind| kind.stash_strategy.stash_cr))
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(|(group, _)| group.as_str())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::kind;

    const PROMETHEUS: Kind = kind!("monitoring.coreos.com", "v2", "Prometheus", "prometheuses");

    fn path_with(name: &str, suspend: serde_json::Value) -> Result<String, String> {
        let resource = json!({"group": PROMETHEUS.group, "kind": PROMETHEUS.name, "suspendOptions": suspend});
        let registry = Registry::new(vec![Object::new(
            &Kind::REGISTRATION.named(name),
            json!({"resources": [resource]}),
        )]);
        registry.find(&PROMETHEUS).map(|kind| kind.unwrap().suspend_options.path.clone())
    }

    #[test]
    fn the_cluster_overrides_the_built_in_unless_it_says_nothing() {
        assert_eq!(path_with("mine", json!({"path": "spec.paused", "type": "bool"})).unwrap(), "spec.paused");
        assert_eq!(path_with("automatic", json!({"path": "", "type": ""})).unwrap(), "spec.replicas");
        assert!(
            path_with("broken", json!({"type": "float"}))
                .unwrap_err()
                .starts_with("ApplicationRegistration broken")
        );
    }

    #[test]
    fn every_built_in_registration_is_readable() {
        let registry = Registry::new(Vec::new());
        assert_eq!(registry.entries.values().filter(|entry| entry.kind.is_ok()).count(), 25);
    }
}
