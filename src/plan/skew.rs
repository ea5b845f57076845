//! What follows from the two clusters' being of different releases of Kubernetes.

use std::collections::{BTreeMap, BTreeSet};

use super::hold;
use crate::api::{Kind, Object};

/// Values that a server fills in by itself, and that ask for what older ones always did. Each has the minor
/// release from which its field is on by default.
const DEFAULTS: [(&str, &str, &str, u32); 3] = [
    ("StatefulSet", "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted", "Retain", 27),
    ("StatefulSet", "/spec/persistentVolumeClaimRetentionPolicy/whenScaled", "Retain", 27),
    ("Job", "/spec/podReplacementPolicy", "TerminatingOrFailed", 29),
];

#[derive(Clone, Default)]
pub struct Skew {
    /// The destination's, if it says.
    minor: Option<u32>,
    /// By group and kind: the `apiVersion`s that the destination serves, the one that it prefers first.
    served: BTreeMap<(String, String), Vec<String>>,
    /// Kinds of Kubernetes' own that the destination has no more.
    removed: BTreeSet<(String, String)>,
    has_lost_a_version: bool,
}

/// What the destination makes of an `apiVersion`.
#[derive(Debug, PartialEq)]
pub enum Support<'a> {
    Served,
    ReplacedBy(&'a str),
    Removed,
}

impl Skew {
    /// Takes each version of each kind that either side serves.
    pub fn new<'a>(
        source: impl Iterator<Item = &'a Kind>,
        destination: impl Iterator<Item = &'a Kind>,
        minor: Option<u32>,
    ) -> Self {
        let mut skew = Self { minor, ..Self::default() };
        destination.for_each(|kind| skew.served.entry(key(kind.id())).or_default().push(kind.api_version()));
        for kind in source {
            // Any other kind may be yet to arrive, with its CRD.
            if !kind.group.contains('.') && !skew.served.contains_key(&key(kind.id())) {
                skew.removed.insert(key(kind.id()));
            }
            skew.has_lost_a_version |= skew.support(kind.id(), &kind.api_version()) != Support::Served;
        }
        skew
    }

    /// Whether something may have been written at the source in a version that the destination lacks.
    pub fn has_lost_a_version(&self) -> bool {
        self.has_lost_a_version
    }

    pub fn support(&self, kind: (&str, &str), api_version: &str) -> Support<'_> {
        match self.served.get(&key(kind)) {
            Some(versions) if !versions.iter().any(|one| one == api_version) => {
                Support::ReplacedBy(&versions[0])
            }
            None if self.removed.contains(&key(kind)) => Support::Removed,
            _ => Support::Served,
        }
    }

    /// For a manifest that somebody has kept. One of a kind that has gone becomes null.
    pub fn update_manifest(&self, manifest: &mut Object) {
        match self.support(hold::kind_of(manifest), manifest.text("/apiVersion")) {
            Support::Served => {}
            Support::ReplacedBy(version) => manifest.set("/apiVersion", version),
            Support::Removed => *manifest = serde_json::Value::Null.into(),
        }
    }

    pub fn is_older_than(&self, minor: u32) -> bool {
        self.minor.is_some_and(|own| own < minor)
    }

    /// An older destination would refuse them, or be found to have dropped them.
    pub fn forget_defaults(&self, kind: &Kind, object: &mut Object) {
        for (name, pointer, default, since) in DEFAULTS {
            if self.is_older_than(since)
                && kind.name == name
                && !kind.group.contains('.')
                && object.at(pointer) == default
            {
                object.remove(pointer);
                object.retain_keys(pointer.rsplit_once('/').unwrap_or_default().0, |_| true);
            }
        }
    }
}

fn key((group, name): (&str, &str)) -> (String, String) {
    (group.to_owned(), name.to_owned())
}
