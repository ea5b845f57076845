//! Objects of any kind, held as JSON so that no field of a user's is ever dropped.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Kind, keys};
use crate::capacity::quantity;

/// One Kubernetes object. Reads of absent or ill-typed fields give an empty value, and writes
/// create their parents, so nothing that a cluster sends can cause a panic.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(Value);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectRef {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

impl Object {
    /// An object with the identity of `reference` and the other fields of `body`.
    pub fn new(reference: &ObjectRef, body: Value) -> Self {
        let mut object = Self(body);
        object.set_kind(&reference.kind);
        object.set("/metadata/name", reference.name.as_str());
        if let Some(namespace) = &reference.namespace {
            object.set("/metadata/namespace", namespace.as_str());
        }
        object
    }

    /// Those that it had before a reclass made it again.
    pub fn former_uids(&self) -> impl Iterator<Item = &str> {
        self.annotation(keys::FORMER_UIDS).into_iter().flat_map(|all| all.split(','))
    }

    pub fn is_or_was(&self, uid: &str) -> bool {
        self.uid() == uid || self.former_uids().any(|former| former == uid)
    }

    pub fn set_kind(&mut self, kind: &Kind) {
        self.set("/apiVersion", kind.api_version());
        self.set("/kind", &*kind.name);
    }

    /// The field at a JSON pointer, or null.
    pub fn at(&self, pointer: &str) -> &Value {
        self.0.pointer(pointer).unwrap_or(&Value::Null)
    }

    pub fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    /// A quantity, rounded up.
    pub fn bytes(&self, pointer: &str) -> u64 {
        quantity::parse(self.text(pointer)).map_or(0, |bytes| bytes.try_into().unwrap_or(u64::MAX))
    }

    pub fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    pub fn items_mut(&mut self, pointer: &str) -> impl Iterator<Item = &mut Map<String, Value>> {
        let items = self.0.pointer_mut(pointer).and_then(Value::as_array_mut);
        items.into_iter().flatten().filter_map(Value::as_object_mut)
    }

    pub fn entries(&self, pointer: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(pointer).as_object().into_iter().flatten()
    }

    /// Sets the field at a pointer through maps and existing list items. Setting null removes it.
    pub fn set(&mut self, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        if value.is_null() {
            self.remove(pointer);
            return;
        }
        let mut field = &mut self.0;
        for segment in pointer.split('/').skip(1) {
            let length = field.as_array().map_or(0, Vec::len);
            if let Some(index) = segment.parse::<usize>().ok().filter(|index| *index < length) {
                field = &mut field[index];
                continue;
            }
            if !field.is_object() {
                *field = json!({});
            }
            field = &mut field[unescape(segment)];
        }
        *field = value;
    }

    pub fn remove(&mut self, pointer: &str) -> Option<Value> {
        let (parent, key) = pointer.rsplit_once('/')?;
        self.0.pointer_mut(parent)?.as_object_mut()?.remove(&unescape(key))
    }

    /// Filters the map at a pointer, and removes it if that leaves it empty, as the server would.
    pub fn retain_keys(&mut self, pointer: &str, mut keep: impl FnMut(&str) -> bool) {
        if let Some(map) = self.0.pointer_mut(pointer).and_then(Value::as_object_mut) {
            map.retain(|key, _| keep(key));
            if map.is_empty() {
                self.remove(pointer);
            }
        }
    }

    /// Filters the list at a pointer, and removes it if that leaves it empty, as the server would.
    pub fn retain_items(&mut self, pointer: &str, keep: impl FnMut(&Value) -> bool) {
        if let Some(list) = self.0.pointer_mut(pointer).and_then(Value::as_array_mut) {
            list.retain(keep);
            if list.is_empty() {
                self.remove(pointer);
            }
        }
    }

    /// Calls `visit` on every map within the object, at any depth.
    pub fn visit_maps(&mut self, visit: &mut impl FnMut(&mut Map<String, Value>)) {
        let mut pending = vec![&mut self.0];
        while let Some(value) = pending.pop() {
            match value {
                Value::Object(map) => {
                    visit(map);
                    pending.extend(map.values_mut());
                }
                Value::Array(items) => pending.extend(items),
                _ => {}
            }
        }
    }

    pub fn is_a(&self, kind: &Kind) -> bool {
        self.text("/kind") == kind.name && self.text("/apiVersion") == kind.api_version()
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn namespace(&self) -> Option<&str> {
        self.at("/metadata/namespace").as_str()
    }

    pub fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    pub fn created(&self) -> jiff::Timestamp {
        self.text("/metadata/creationTimestamp").parse().unwrap_or_default()
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.items("/metadata/finalizers").contains(&name.into())
    }

    pub fn is_terminating(&self) -> bool {
        !self.at("/metadata/deletionTimestamp").is_null()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["labels"][key].as_str()
    }

    pub fn set_label(&mut self, key: &str, value: &str) {
        self.set(&format!("/metadata/labels/{}", escape(key)), value);
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.set(&Self::annotation_pointer(key), value);
    }

    pub fn annotation_pointer(key: &str) -> String {
        format!("/metadata/annotations/{}", escape(key))
    }

    pub fn remove_annotation(&mut self, key: &str) {
        self.retain_keys("/metadata/annotations", |other| other != key);
    }

    pub fn owners(&self) -> Vec<Owner> {
        let references = self.items("/metadata/ownerReferences").iter();
        references.filter_map(|owner| Owner::deserialize(owner).ok()).collect()
    }

    /// The status condition of one type, or null.
    pub fn condition(&self, name: &str) -> &Value {
        self.items("/status/conditions").iter().find(|entry| entry["type"] == name).unwrap_or(&Value::Null)
    }

    pub fn reference(&self, kind: &Kind) -> ObjectRef {
        let namespace = self.namespace().map(str::to_owned);
        ObjectRef { kind: kind.clone(), namespace, name: self.name().to_owned() }
    }
}

impl From<Object> for Value {
    fn from(object: Object) -> Self {
        object.0
    }
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        Self(value)
    }
}

/// Shows the name alone, since the object may be a Secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({} {})", self.text("/kind"), self.name())
    }
}

impl Kind {
    pub fn named(&self, name: &str) -> ObjectRef {
        ObjectRef { kind: self.clone(), namespace: None, name: name.to_owned() }
    }

    pub fn at(&self, namespace: &str, name: &str) -> ObjectRef {
        ObjectRef { namespace: Some(namespace.to_owned()), ..self.named(name) }
    }
}

impl ObjectRef {
    /// Empty for an object that has none.
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }

    /// `namespace/name`, or the name alone.
    pub fn path(&self) -> String {
        self.namespace
            .as_ref()
            .map_or_else(|| self.name.clone(), |namespace| format!("{namespace}/{}", self.name))
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.path())
    }
}

fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

fn unescape(segment: &str) -> String {
    segment.replace("~1", "/").replace("~0", "~")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_create_their_parents_over_anything() {
        let mut object = Object::from(json!({"metadata": {"annotations": 7}, "spec": [1]}));
        object.annotate("a.io/b~c", "yes");
        object.set("/spec/replicas", 0);
        assert_eq!(
            object.at(""),
            &json!({"metadata": {"annotations": {"a.io/b~c": "yes"}}, "spec": {"replicas": 0}})
        );
    }

    #[test]
    fn removing_the_last_annotation_removes_the_map() {
        let mut object = Object::from(json!({"metadata": {"annotations": {"a": "b"}}}));
        object.remove_annotation("a");
        assert_eq!(object.at(""), &json!({"metadata": {}}));
    }

    #[test]
    fn debug_output_holds_no_data() {
        let secret =
            Object::new(&Kind::SECRET.at("shop", "db"), json!({"data": {"password": "aHVudGVyMg=="}}));
        assert_eq!(format!("{secret:?}"), "Object(Secret db)");
    }
}
