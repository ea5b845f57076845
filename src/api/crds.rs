//! The CustomResourceDefinitions that Drover serves.

use kube::CustomResourceExt;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::json;

use super::{AppWrapper, ClusterPair, Migration, Object, Registration, Rule, keys};

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

pub fn crds() -> Vec<Object> {
    let definitions =
        [Migration::crd(), ClusterPair::crd(), AppWrapper::crd(), Rule::crd(), Registration::crd()];
    definitions
        .into_iter()
        .map(|definition| {
            let mut crd = Object::from(json!(definition));
            // The API server would write a schema's defaults into users' specs.
            crd.visit_maps(&mut |map| drop(map.remove("default")));
            if crd.at("/spec/versions/0/subresources/status").is_null() {
                lift_spec(&mut crd);
            }
            for empty in ["/spec/names/categories", "/spec/names/shortNames"] {
                crd.retain_items(empty, |_| true);
            }
            crd.set_label(keys::COMPONENT, "api");
            crd
        })
        .collect()
}

/// The API server would prune whatever lies below the keys of an ordinary map.
pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true})
}

pub(super) fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"nullable": true, "x-kubernetes-preserve-unknown-fields": true})
}

/// Stork's kinds that have no status keep their fields beside `metadata`, with no `spec`.
fn lift_spec(crd: &mut Object) {
    let fields = crd.remove(&format!("{SCHEMA}/properties/spec/properties"));
    crd.set(&format!("{SCHEMA}/properties"), fields);
    crd.remove(&format!("{SCHEMA}/required"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spec_field_is_described_and_none_is_defaulted() {
        for crd in &crds()[..3] {
            let spec = format!("{SCHEMA}/properties/spec");
            assert_eq!(crd.at(&format!("{spec}/x-kubernetes-preserve-unknown-fields")), true, "{crd:?}");
            for (name, field) in crd.entries(&format!("{spec}/properties")) {
                assert!(field["description"].is_string(), "{name} has no description");
                assert!(field["default"].is_null(), "{name} has a default");
            }
        }
    }
}
