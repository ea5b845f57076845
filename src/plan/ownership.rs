//! Leaving each field with the manager that had it, so that a server-side apply neither conflicts with
//! Drover nor fails to prune.
//!
//! A server gives a writer every field that it changes. So ownership takes a second write, which changes
//! nothing else. What parking overwrites is lent to Drover until the start: an apply that would start a
//! parked workload then conflicts.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::field_set::{self, FieldSet, Path};
use super::managers::{ENTRIES, is_carried, manager};
use crate::api::{Object, keys};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// By manager, operation and subresource, and for an update by version, as the server tells them apart.
#[derive(Clone, Default, PartialEq)]
pub struct Ownership(BTreeMap<[String; 4], Entry>);

#[derive(Clone, PartialEq)]
struct Entry {
    api_version: String,
    time: Value,
    fields: FieldSet,
}

impl Ownership {
    /// Of everybody but migrators, with what has been lent. `None` where it could decide nothing: only a
    /// server-side apply reads it, and only kubectl's and Helm's updates are ever turned into applies.
    pub fn of(object: &Object) -> Option<Self> {
        let may_apply = |entry: &Value| entry["operation"] == "Apply" || manager(entry) == "helm";
        let matters = object.items(ENTRIES).iter().any(may_apply)
            || [LAST_APPLIED, keys::LENT_FIELDS].iter().any(|key| object.annotation(key).is_some());
        let mut all = matters.then(|| Self::parse(object.items(ENTRIES)))?;
        all.add(Self::lent(object));
        all.0.retain(|[manager, _, subresource, _], entry| {
            entry.time = Value::Null;
            !["drover", "stork"].contains(&manager.as_str()) && subresource != "status"
        });
        Some(all)
    }

    pub fn parse(entries: &[Value]) -> Self {
        let mut all = Self::default();
        for entry in entries {
            let text = |field: &str| entry[field].as_str().unwrap_or_default().to_owned();
            let version = if entry["operation"] == "Apply" { String::new() } else { text("apiVersion") };
            let (time, fields) = (entry["time"].clone(), field_set::parse(&entry["fieldsV1"]));
            let who = [text("manager"), text("operation"), text("subresource"), version];
            all.insert(who, Entry { api_version: text("apiVersion"), time, fields });
        }
        all
    }

    pub fn render(&self) -> Value {
        let render = |([manager, operation, subresource, _], entry): (&[String; 4], &Entry)| {
            let mut rendered = Object::from(json!({
                "manager": manager, "operation": operation, "apiVersion": entry.api_version,
                "fieldsType": "FieldsV1", "fieldsV1": field_set::render(&entry.fields),
            }));
            rendered.set("/time", entry.time.clone());
            rendered.set("/subresource", Some(subresource.as_str()).filter(|name| !name.is_empty()));
            Value::from(rendered)
        };
        self.0.iter().map(render).collect()
    }

    /// As it applies to a copy. A server drops an entry in a version that it does not know.
    pub fn for_copy(mut self, copy: &Object, is_served: impl Fn(&str) -> bool) -> Self {
        self.retain(|path| !field_set::keys(path).fold(copy.at(""), |value, key| &value[key]).is_null());
        let mut entries = Object::from(self.render());
        for entry in entries.items_mut("") {
            if !entry["apiVersion"].as_str().is_some_and(&is_served) {
                entry.insert("apiVersion".into(), copy.at("/apiVersion").clone());
            }
        }
        Self::parse(entries.items(""))
    }

    /// The copy with these managers in place of those that were carried before. `None` if it has them.
    pub fn carry_to(mut self, copy: &Object) -> Option<Object> {
        let (lent, present) = (Self::lent(copy).fields(), Self::parse(copy.items(ENTRIES)));
        self.retain(|path| !lent.contains(path));
        let local: Vec<_> = copy.items(ENTRIES).iter().filter(|entry| !is_carried(entry)).cloned().collect();
        let mut wanted = Self::parse(&local);
        wanted.hand_over(self, &lent);
        (wanted != present).then(|| {
            let mut copy = copy.clone();
            copy.set(ENTRIES, wanted.render());
            copy
        })
    }

    fn lent(object: &Object) -> Self {
        let entries =
            object.annotation(keys::LENT_FIELDS).and_then(|json| serde_json::from_str::<Vec<_>>(json).ok());
        Self::parse(&entries.unwrap_or_default())
    }

    /// Leaves Drover only the metadata that nobody else has, and the fields that it `keeps`.
    fn hand_over(&mut self, owners: Self, keeps: &FieldSet) {
        let theirs = owners.fields();
        for (_, entry) in self.0.iter_mut().filter(|([manager, ..], _)| manager == "drover") {
            entry
                .fields
                .retain(|path| keeps.contains(path) || path[0] == "f:metadata" && !theirs.contains(path));
        }
        self.add(owners);
        self.retain(|_| true);
    }

    fn add(&mut self, other: Self) {
        other.0.into_iter().for_each(|(who, entry)| self.insert(who, entry));
    }

    fn insert(&mut self, who: [String; 4], Entry { api_version, time, fields }: Entry) {
        self.0
            .entry(who)
            .or_insert(Entry { api_version, time, fields: FieldSet::new() })
            .fields
            .extend(fields);
    }

    fn retain(&mut self, keep: impl Fn(&Path) -> bool) {
        self.0.retain(|_, entry| {
            entry.fields.retain(&keep);
            !entry.fields.is_empty()
        });
    }

    fn fields(&self) -> FieldSet {
        self.0.values().flat_map(|entry| entry.fields.clone()).collect()
    }
}

/// Notes who has the fields at these JSON pointers, which are about to be overwritten. A list is lent whole.
pub fn lend<'a>(object: &mut Object, pointers: impl Iterator<Item = &'a str> + Clone) {
    let Some(mut lent) = Ownership::of(object) else { return };
    let is_on_the_way = |path: &Path, pointer: &str| {
        let mut steps = field_set::keys(path).zip(pointer.split('/').skip(1));
        steps.all(|(key, segment)| key == segment.replace("~1", "/").replace("~0", "~"))
    };
    lent.retain(|path| pointers.clone().any(|pointer| is_on_the_way(path, pointer)));
    object.annotate(keys::LENT_FIELDS, &lent.render().to_string());
}

/// Undoes [`lend`], unless the object is still parked.
pub fn give_back(live: &mut Object) {
    if live.annotation(keys::LENT_FIELDS).is_some() && live.annotation(keys::PARKED).is_none() {
        let mut all = Ownership::parse(live.items(ENTRIES));
        all.hand_over(Ownership::lent(live), &FieldSet::new());
        live.set(ENTRIES, all.render());
        live.remove_annotation(keys::LENT_FIELDS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "apiVersion": "apps/v1", "time": "now", "fieldsV1": fields})
    }

    fn object(entries: Value) -> Object {
        let spec = json!({"replicas": 2, "paused": false, "strategy": {}});
        json!({"apiVersion": "apps/v1", "metadata": {"managedFields": entries}, "spec": spec}).into()
    }

    fn fields_of(object: &Object, name: &str) -> Value {
        let found = object.items(ENTRIES).iter().find(|entry| manager(entry) == name);
        found.map_or(Value::Null, |entry| entry["fieldsV1"].clone())
    }

    #[test]
    fn a_switch_is_lent_while_parked_and_every_other_field_goes_to_its_manager() {
        let authored = json!({"f:spec": {"f:replicas": {}, "f:paused": {}}});
        let mut original = object(json!([entry("helm", "Apply", authored.clone())]));
        let owners = Ownership::of(&original).unwrap().for_copy(&original, |_| true);
        lend(&mut original, ["/spec/replicas"].into_iter());

        let stamps = json!({"f:annotations": {"f:drover.io/parked": {}}});
        let all =
            json!({"f:metadata": stamps, "f:spec": {"f:replicas": {}, "f:paused": {}, "f:strategy": {}}});
        let mut created = object(json!([entry("drover", "Update", all)]));
        created.annotate(keys::LENT_FIELDS, original.annotation(keys::LENT_FIELDS).unwrap());
        let mut copy = owners.clone().carry_to(&created).unwrap();
        assert_eq!(fields_of(&copy, "helm"), json!({"f:spec": {"f:paused": {}}}));
        assert_eq!(fields_of(&copy, "drover"), json!({"f:metadata": stamps, "f:spec": {"f:replicas": {}}}));
        assert!(owners.clone().carry_to(&copy).is_none() && Ownership::of(&copy) == Some(owners.clone()));

        give_back(&mut copy);
        assert_eq!(
            [fields_of(&copy, "helm"), fields_of(&copy, "drover")],
            [authored, json!({"f:metadata": stamps})]
        );
        assert!(owners.carry_to(&copy).is_none());
    }

    #[test]
    fn what_a_copy_lacks_is_not_carried_and_neither_is_a_version_that_its_server_lacks() {
        let mut old = entry("helm", "Update", json!({"f:spec": {"f:paused": {}, "f:gone": {}}}));
        old["apiVersion"] = "apps/v1beta2".into();
        let original = object(json!([old]));
        let carried =
            Ownership::of(&original).unwrap().for_copy(&original, |version| version == "apps/v1").render();
        assert_eq!(
            [&carried[0]["apiVersion"], &carried[0]["fieldsV1"]],
            [&json!("apps/v1"), &json!({"f:spec": {"f:paused": {}}})]
        );
        assert!(Ownership::of(&object(json!([entry("curl", "Update", json!({"f:spec": {}}))]))).is_none());
    }
}
