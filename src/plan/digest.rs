//! A digest of what an object's author wrote, by which a later edit shows.

use std::collections::BTreeSet;

use serde_json::Value;

use super::clean::clean;
use super::managers;
use super::park::Switches;
use super::registry::Registry;
use crate::api::{Kind, MigrationSpec, Object, keys};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest(u64);

impl Digest {
    /// It is the same whether the object is parked or runs, however it is scaled, and whatever Drover, Stork
    /// and controllers have noted on it.
    pub fn of(kind: &Kind, object: &Object, registry: &Registry) -> Self {
        let mut content = authored(kind, object, registry);
        if Switches::of(kind, object, registry).is_ok_and(|switches| switches.exist()) {
            content.remove("/spec/replicas");
        }
        let hash = blake3::hash(content.at("").to_string().as_bytes());
        Self(hash.as_bytes()[..8].iter().fold(0, |digest, byte| digest << 8 | u64::from(*byte)))
    }

    /// The one that an object bears in this annotation.
    pub fn noted(object: &Object, key: &str) -> Option<Self> {
        u64::from_str_radix(object.annotation(key)?, 16).ok().map(Self)
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What its author wrote, as it would be if it ran.
pub fn authored(kind: &Kind, object: &Object, registry: &Registry) -> Object {
    let mut content = object.clone();
    if let Some(switches) = Switches::of(kind, object, registry).ok().filter(Switches::exist) {
        switches.unpark(&mut content);
    }
    clean(kind, &mut content, &MigrationSpec::default());
    let noted = notes(object);
    let is_authored = |key: &str| !keys::is_a_migrators(key);
    content.retain_keys("/metadata/annotations", |key| is_authored(key) && !noted.contains(key));
    content.retain_keys("/metadata/labels", is_authored);
    content.retain_keys("/metadata", |key| matches!(key, "labels" | "annotations"));
    content.retain_keys("", |key| !matches!(key, "apiVersion" | "kind" | "status"));
    let mut content = Value::from(content);
    content.sort_all_objects();
    content.into()
}

/// The annotations that controllers keep on an object, or kept on the one that it was copied from.
pub fn notes(object: &Object) -> BTreeSet<String> {
    let inherited =
        object.annotation(keys::NOTES).into_iter().flat_map(|all| all.split(',')).map(str::to_owned);
    inherited.chain(managers::notes(object)).collect()
}

/// Whether Drover keeps digests on it. It merges into the other kinds, or leaves their contents alone.
pub fn is_kept_for(kind: &Kind) -> bool {
    let others = [
        Kind::CLAIM,
        Kind::VOLUME,
        Kind::POD,
        Kind::NAMESPACE,
        Kind::SERVICE_ACCOUNT,
        Kind::CLUSTER_ROLE_BINDING,
    ];
    !others.iter().any(|other| kind.is(other))
}

/// How a source's object stands to the one that it may itself be a copy of.
#[derive(Clone, Copy, Default)]
pub struct Lineage {
    pub own: Digest,
    /// Of that original, when it was copied.
    pub original: Option<Digest>,
    /// It has not changed since.
    pub is_as_copied: bool,
}

impl Lineage {
    pub fn of(kind: &Kind, object: &Object, registry: &Registry) -> Self {
        let own = Digest::of(kind, object, registry);
        let is_as_copied = Digest::noted(object, keys::DIGEST) == Some(own);
        Self { own, original: Digest::noted(object, keys::SOURCE_DIGEST), is_as_copied }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::Planner;
    use crate::plan::park::WORKLOADS;

    #[test]
    fn a_controllers_note_is_no_edit_and_an_authors_annotation_is() {
        let planner = Planner::default();
        let digest = |object: &Object| Digest::of(&Kind::SERVICE, object, &planner.registry);
        let with = |object: &Object, manager: &str, key: &str, fields: Value| {
            let mut entry = Object::from(json!({"manager": manager, "time": "now", "fieldsV1": fields}));
            entry.set(&format!("/fieldsV1/f:metadata/f:annotations/f:{key}"), json!({}));
            let mut object = object.clone();
            object.set("/metadata/managedFields", json!([entry]));
            object.annotate(key, manager);
            object
        };
        let original = with(
            &Object::new(&Kind::SERVICE.at("shop", "web"), json!({})),
            "balancer",
            "backends",
            json!({}),
        );
        let copy = planner.item(&Kind::SERVICE, original.clone()).unwrap().desired.unpack();
        assert_eq!(digest(&copy), digest(&original));
        assert_eq!(digest(&with(&copy, "another-balancer", "backends", json!({}))), digest(&copy));
        assert_ne!(digest(&with(&copy, "helm", "allow", json!({}))), digest(&copy));
        assert_ne!(digest(&with(&copy, "gitops", "allow", json!({"f:spec": {}}))), digest(&copy));
    }

    #[test]
    fn only_an_edit_changes_it() {
        let registry = Registry::new(Vec::new());
        for kind in &WORKLOADS {
            let digest = |object: &Object| Digest::of(kind, object, &registry);
            let body =
                json!({"spec": {"replicas": 2, "suspend": false, "template": {"spec": {"hostname": "a"}}}});
            let original = Object::new(&kind.at("shop", "db"), body);
            let mut copy = original.clone();
            Switches::of(kind, &copy, &registry).unwrap().park(&mut copy);
            copy.set("/metadata/namespace", "store");
            copy.set("/status/ready", true);
            copy.annotate(keys::SOURCE_UID, "1");
            assert_eq!(digest(&copy), digest(&original), "{kind}");
            copy.remove("/spec/template/spec/hostname");
            assert_ne!(digest(&copy), digest(&original), "{kind}");
        }
    }
}
