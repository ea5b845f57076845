//! Renames what is called something else on the destination.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::helm::{self, UnreadableRelease};
use super::{Planner, gitops};
use crate::api::{ATTRIBUTES_CLASS, Kind, Object};

const RANCHER_PROJECT: &str = "field.cattle.io/projectId";

impl Planner {
    pub(super) fn translate(&self, kind: &Kind, object: &mut Object) -> Result<(), UnreadableRelease> {
        if helm::is_a_release(kind, object) {
            self.translate_release(kind, object)?;
        }
        self.map_names(kind, object);
        self.map_rancher_keys(object);
        if !self.spec.scheduler_name_mapping.is_empty() {
            // Pod specs lie at any depth in custom resources.
            object.visit_maps(&mut |map| {
                if map.get("containers").is_some_and(Value::is_array) {
                    rename_in(map, "schedulerName", &self.spec.scheduler_name_mapping);
                }
            });
        }
        Ok(())
    }

    fn translate_release(&self, kind: &Kind, record: &mut Object) -> Result<(), UnreadableRelease> {
        let spec = &self.spec;
        let mappings =
            [&spec.namespace_mapping, &spec.storage_class_mapping, &spec.volume_attributes_class_mapping];
        if mappings.iter().all(|mapping| mapping.is_empty()) && !self.skew.has_lost_a_version() {
            return Ok(());
        }
        let translate = |kind: &Kind, manifest: &mut Object| {
            self.map_names(kind, manifest);
            self.skew.update_manifest(manifest);
        };
        // Under its own namespace, one that is left as it is can do no harm.
        helm::rewrite(kind, record, &spec.namespace_mapping, &translate)
            .or_else(|error| if spec.namespace_mapping.is_empty() { Ok(()) } else { Err(error) })
    }

    fn map_names(&self, kind: &Kind, object: &mut Object) {
        self.map_namespaces(kind, object);
        self.map_storage_classes(kind, object);
        self.map_attributes_classes(kind, object);
    }

    fn map_namespaces(&self, kind: &Kind, object: &mut Object) {
        let mapping = &self.spec.namespace_mapping;
        if mapping.is_empty() {
            return;
        }
        rename(object, "/metadata/namespace", mapping);
        rename(object, "/metadata/annotations/meta.helm.sh~1release-namespace", mapping);
        gitops::map_tracking_id(object, mapping);
        match kind.id() {
            ("", "Namespace") => rename(object, "/metadata/name", mapping),
            ("", "PersistentVolume") => rename(object, "/spec/claimRef/namespace", mapping),
            ("apiextensions.k8s.io", _) => {
                rename(object, "/spec/conversion/webhook/clientConfig/service/namespace", mapping)
            }
            ("rbac.authorization.k8s.io", _) => {
                object.items_mut("/subjects").for_each(|subject| map_subject(subject, mapping))
            }
            ("networking.k8s.io", "NetworkPolicy") => {
                map_selectors(object, "kubernetes.io/metadata.name", mapping)
            }
            _ if kind.is_webhook() => {
                for index in 0..object.items("/webhooks").len() {
                    rename(object, &format!("/webhooks/{index}/clientConfig/service/namespace"), mapping);
                }
                map_selectors(object, "kubernetes.io/metadata.name", mapping);
            }
            _ => {}
        }
    }

    fn map_storage_classes(&self, kind: &Kind, object: &mut Object) {
        let mapping = &self.spec.storage_class_mapping;
        if mapping.is_empty() {
            return;
        }
        if kind.is(&Kind::CLAIM) || kind.is(&Kind::VOLUME) {
            // A claim with no class is mapped under the empty name.
            if let Some(class) = mapping.get(object.text("/spec/storageClassName")) {
                object.set("/spec/storageClassName", class.as_str());
            }
            return;
        }
        // Claim templates: in StatefulSets, ephemeral volumes and operators' resources.
        object.visit_maps(&mut |map| {
            if map.get("resources").is_some_and(Value::is_object) {
                rename_in(map, "storageClassName", mapping);
            }
            if let Some(Value::Object(annotations)) = map.get_mut("annotations") {
                rename_in(annotations, "volume.beta.kubernetes.io/storage-class", mapping);
            }
        });
    }

    fn map_attributes_classes(&self, kind: &Kind, object: &mut Object) {
        const FIELD: &str = "volumeAttributesClassName";
        let mapping = &self.spec.volume_attributes_class_mapping;
        if mapping.is_empty() {
            return;
        }
        if kind.is(&Kind::CLAIM) || kind.is(&Kind::VOLUME) {
            if let Some(class) = mapping.get(object.text(ATTRIBUTES_CLASS)) {
                object.set(ATTRIBUTES_CLASS, Some(class.as_str()).filter(|class| !class.is_empty()));
            }
            return;
        }
        object.visit_maps(&mut |map| {
            if map.get("resources").is_some_and(Value::is_object) {
                rename_in(map, FIELD, mapping);
                map.retain(|key, value| key != FIELD || value != "");
            }
        });
    }

    /// Rancher's keys describe the source cluster. Only a mapped project ID has a meaning elsewhere.
    fn map_rancher_keys(&self, object: &mut Object) {
        for section in ["/metadata/labels", "/metadata/annotations"] {
            let project =
                object.at(section)[RANCHER_PROJECT].as_str().and_then(|id| self.rancher_projects.get(id));
            object.retain_keys(section, |key| !key.contains("cattle.io"));
            object.set(&format!("{section}/field.cattle.io~1projectId"), project.cloned());
        }
        if !self.rancher_projects.is_empty() {
            map_selectors(object, RANCHER_PROJECT, &self.rancher_projects);
        }
    }
}

/// The namespace whose service accounts an RBAC subject stands for.
pub fn subject_namespace(subject: &Value) -> Option<&str> {
    let name = subject["name"].as_str()?;
    match subject["kind"].as_str()? {
        "ServiceAccount" => subject["namespace"].as_str(),
        "User" => Some(name.strip_prefix("system:serviceaccount:")?.split_once(':')?.0),
        "Group" => name.strip_prefix("system:serviceaccounts:"),
        _ => None,
    }
}

fn map_subject(subject: &mut Map<String, Value>, mapping: &BTreeMap<String, String>) {
    let whole = Value::Object(subject.clone());
    let Some(new) = subject_namespace(&whole).and_then(|old| mapping.get(old)) else { return };
    if whole["kind"] == "ServiceAccount" {
        subject.insert("namespace".into(), new.as_str().into());
    } else {
        let parts = whole["name"].as_str().unwrap_or_default().split(':').enumerate();
        let parts: Vec<&str> = parts.map(|(index, part)| if index == 2 { new } else { part }).collect();
        subject.insert("name".into(), parts.join(":").into());
    }
}

/// Renames the values that label selectors, at any depth, ask of one label.
fn map_selectors(object: &mut Object, label: &str, mapping: &BTreeMap<String, String>) {
    object.visit_maps(&mut |map| {
        if let Some(Value::Object(labels)) = map.get_mut("matchLabels") {
            rename_in(labels, label, mapping);
        }
        if map.get("key").is_some_and(|key| key == label) {
            let values = map.get_mut("values").and_then(Value::as_array_mut);
            values.into_iter().flatten().for_each(|value| rename_value(value, mapping));
        }
    });
}

fn rename(object: &mut Object, pointer: &str, mapping: &BTreeMap<String, String>) {
    if let Some(new) = object.at(pointer).as_str().and_then(|old| mapping.get(old)) {
        object.set(pointer, new.as_str());
    }
}

fn rename_in(map: &mut Map<String, Value>, key: &str, mapping: &BTreeMap<String, String>) {
    if let Some(value) = map.get_mut(key) {
        rename_value(value, mapping);
    }
}

fn rename_value(value: &mut Value, mapping: &BTreeMap<String, String>) {
    if let Some(new) = value.as_str().and_then(|old| mapping.get(old)) {
        *value = new.as_str().into();
    }
}
