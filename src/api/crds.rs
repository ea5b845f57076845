//! The CustomResourceDefinitions that Drover serves.

use kube::CustomResourceExt;
use serde_json::json;

use super::{
    ActionResource, AppWrapper, ClusterDomainUpdate, ClusterDomainsStatus, ClusterPair, Kind, Migration,
    MigrationPlan, MigrationSchedule, NamespacedSchedulePolicy, Object, Registration, ResourceTransformation,
    Rule, SchedulePolicy, keys,
};

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

pub fn crds() -> Vec<Object> {
    let definitions = [
        Migration::crd(),
        ClusterPair::crd(),
        AppWrapper::crd(),
        MigrationSchedule::crd(),
        ActionResource::crd(),
        MigrationPlan::crd(),
    ];
    let without_spec = [
        Rule::crd(),
        Registration::crd(),
        SchedulePolicy::crd(),
        NamespacedSchedulePolicy::crd(),
        ResourceTransformation::crd(),
        ClusterDomainsStatus::crd(),
    ];
    let with_spec = definitions.into_iter().chain([ClusterDomainUpdate::crd()]).map(|crd| (crd, true));
    with_spec
        .chain(without_spec.map(|crd| (crd, false)))
        .map(|(definition, has_spec)| {
            let mut crd = Object::from(json!(definition));
            // The API server would write a schema's defaults into users' specs.
            crd.visit_maps(&mut |map| drop(map.remove("default")));
            if !has_spec {
                lift_spec(&mut crd);
            }
            // storkctl writes this status as part of the object.
            if crd.name() == Kind::SCHEDULE.resource() {
                crd.remove("/spec/versions/0/subresources");
            }

            for empty in ["/spec/names/categories", "/spec/names/shortNames"] {
                crd.retain_items(empty, |_| true);
            }
            crd.set_label(keys::COMPONENT, "api");
            crd
        })
        .collect()
}

/// Some of Stork's kinds keep their fields beside `metadata`, with no `spec`.
fn lift_spec(crd: &mut Object) {
    let spec = Object::from(crd.remove(&format!("{SCHEMA}/properties/spec")).unwrap_or_default());
    for (name, field) in spec.entries("/properties") {
        crd.set(&format!("{SCHEMA}/properties/{name}"), field.clone());
    }
    crd.remove(&format!("{SCHEMA}/required"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spec_field_is_described_and_none_is_defaulted() {
        for crd in &crds()[..6] {
            let spec = format!("{SCHEMA}/properties/spec");
            assert_eq!(crd.at(&format!("{spec}/x-kubernetes-preserve-unknown-fields")), true, "{crd:?}");
            for (name, field) in crd.entries(&format!("{spec}/properties")) {
                assert!(field["description"].is_string(), "{name} has no description");
                assert!(field["default"].is_null(), "{name} has a default");
            }
        }
    }
}
