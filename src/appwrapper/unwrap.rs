//! From a wrapper to the objects that it stands for, with no I/O. All are checked before any exists.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::api::{GenericItem, Kind, Object, Owner, WrapperSpec, keys, names};
use crate::capacity::{Demand, PodSet, QuantityError, Resources};
use crate::plan::{hold, scope};
use crate::supervision::{Failure, Result};

const LONGEST_NAME: usize = 63;
const INERT_FIELDS: [&str; 6] =
    ["replicas", "minavailable", "allocated", "priority", "priorityslope", "metadata"];

pub struct Contents {
    pub spec: WrapperSpec,
    pub items: Vec<Unwrapped>,
    /// A warning for each field that is ignored. MCAD runs a wrapper that has them.
    pub strays: Vec<String>,
}

pub struct Unwrapped {
    /// `Kind/name`, which is unique in its wrapper.
    pub key: String,
    pub object: Object,
    pub demand: Demand,
    /// In lower case. Empty if the item takes no part in completion.
    done_when: Vec<String>,
    /// By how much `custompodresources` is below what the template asks for.
    pub understated: Resources,
}

impl Contents {
    pub fn of(wrapper: &Object) -> Result<Self> {
        let mut spec: WrapperSpec = wrapper.parse("spec")?;
        let describe = |(field, value): (&String, &Value)| {
            scope::check_fields::<WrapperSpec>(&[(field.clone(), value.clone())].into())
                .err()
                .map(|error| error.to_string())
        };
        let mut strays: Vec<_> = spec.unknown.iter().filter_map(describe).collect();
        if wrapper.name().len() > LONGEST_NAME {
            return Err(Failure::permanent(
                "its name is used as a label, so it may have at most 63 characters",
            ));
        }
        if !spec.resources.items.is_empty() {
            return Err(Failure::permanent(
                "spec.resources.Items is not supported; move its objects to GenericItems",
            ));
        }
        // Parsing has dropped their nulls, which a template may mean.
        let templates =
            wrapper.items("/spec/resources/GenericItems").iter().map(|item| &item["generictemplate"]);
        let (mut items, mut keys) = (Vec::new(), HashSet::new());
        for (index, (item, template)) in
            std::mem::take(&mut spec.resources.generic_items).iter().zip(templates).enumerate()
        {
            let blame = |cause| {
                let name = [&template["kind"], &template["metadata"]["name"]]
                    .map(|part| part.as_str().unwrap_or("?"));
                Failure::permanent(format!("item {index}, {}: {cause}", name.join("/")))
            };
            for field in item.others.keys().filter(|field| !INERT_FIELDS.contains(&field.as_str())) {
                let suggestion =
                    names::suggestion(field, ["generictemplate", "custompodresources", "completionstatus"]);
                let stray =
                    format!("{field} is not a field that Drover knows{suggestion}; correct or remove it");
                if template.is_null() {
                    return Err(blame(stray));
                }
                strays.push(blame(stray).to_string());
            }
            let item = Unwrapped::new(wrapper, item, template.clone().into()).map_err(blame)?;
            if !keys.insert(item.key.clone()) {
                return Err(blame("an earlier item has the same kind and name; rename one".to_owned()));
            }
            items.push(item);
        }
        if items.is_empty() {
            return Err(Failure::permanent(
                "it wraps nothing; list its objects in spec.resources.GenericItems",
            ));
        }
        Ok(Self { spec, items, strays })
    }

    /// Of the items that are not among `finished`.
    pub fn demand(&self, finished: &HashSet<&str>) -> Demand {
        let unfinished = self.items.iter().filter(|item| !finished.contains(&*item.key));
        Demand(unfinished.flat_map(|item| item.demand.0.clone()).collect())
    }
}

impl Unwrapped {
    fn new(wrapper: &Object, item: &GenericItem, mut object: Object) -> Result<Self, String> {
        check_identity(&object, wrapper)?;
        let name = names::shortened(object.name(), LONGEST_NAME);
        object.set("/metadata/name", name.as_str());
        object.set("/metadata/namespace", wrapper.namespace());
        object.remove("/status");
        adopt(&mut object, wrapper);
        pass_labels_on(&mut object);
        add_labels(&mut object, wrapper.name(), &name);
        let retention = "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted";
        if hold::kind_of(&object) == ("apps", "StatefulSet") && object.at(retention) == "Delete" {
            // A requeue deletes the StatefulSet, and must not take its claims.
            object.set(retention, "Retain");
        }
        let (demand, understated) = demand(item, &object).map_err(|error| error.to_string())?;
        let words = item.completionstatus.split(',').map(|word| word.trim().to_lowercase());
        let done_when = words.filter(|word| !word.is_empty()).collect();
        Ok(Self { key: key(&object), object, demand, done_when, understated })
    }

    pub fn can_finish(&self) -> bool {
        !self.done_when.is_empty()
    }

    /// Whether a condition of this type, once True, finishes the item.
    pub fn is_finished_by(&self, condition: &str) -> bool {
        // Kinds differ in which of the two they use, and MCAD let either stand for the other.
        let alias = |word: &str| if word == "completed" { "complete".to_owned() } else { word.to_owned() };
        self.done_when.iter().any(|word| alias(word) == alias(&condition.to_lowercase()))
    }
}

pub fn key(object: &Object) -> String {
    format!("{}/{}", object.text("/kind"), object.name())
}

pub fn true_conditions(object: &Object) -> impl Iterator<Item = &str> {
    let conditions =
        object.items("/status/conditions").iter().filter(|condition| condition["status"] == "True");
    conditions.filter_map(|condition| condition["type"].as_str())
}

/// The UID of the wrapper that controls an object.
pub fn wrapper_of(object: &Object) -> Option<String> {
    let is_wrapper = |owner: &Owner| owner.kind == Kind::APP_WRAPPER.name && owner.controller == Some(true);
    object.owners().into_iter().find(is_wrapper).map(|owner| owner.uid)
}

pub fn adopt(object: &mut Object, wrapper: &Object) {
    let owner = Owner {
        api_version: Kind::APP_WRAPPER.api_version(),
        kind: Kind::APP_WRAPPER.to_string(),
        name: wrapper.name().to_owned(),
        uid: wrapper.uid().to_owned(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    };
    object.set(
        "/metadata/ownerReferences",
        [object.items("/metadata/ownerReferences"), &[json!(owner)]].concat(),
    );
}

fn check_identity(object: &Object, wrapper: &Object) -> Result<(), String> {
    if !object.at("").is_object() {
        return Err("it has no generictemplate; give it a whole object".to_owned());
    }
    for field in ["/apiVersion", "/kind", "/metadata/name"] {
        if object.text(field).is_empty() {
            return Err(format!(
                "its template's {} is missing, or is not text",
                field[1..].replace('/', ".")
            ));
        }
    }
    for (field, fits) in
        [("labels", Value::is_object as fn(&Value) -> bool), ("ownerReferences", Value::is_array)]
    {
        let value = &object.at("/metadata")[field];
        if !value.is_null() && !fits(value) {
            return Err(format!("its template's metadata.{field} is of the wrong type"));
        }
    }
    match object.at("/metadata/namespace") {
        other if other.is_null() || other == "" || other.as_str() == wrapper.namespace() => Ok(()),
        other => {
            Err(format!("it names namespace {other}, and a wrapper's items live in its own; remove that"))
        }
    }
}

/// MCAD lays an item's labels over those of its template, if that has any, and selectors may rely on it.
fn pass_labels_on(object: &mut Object) {
    const LABELS: &str = "/spec/template/metadata/labels";
    if let Value::Object(mut labels) = object.at(LABELS).clone() {
        // The server would refuse a template that its own selector no longer matched.
        let is_allowed = |(key, value): &(&String, &Value)| {
            object.at("/spec/selector/matchLabels").get(key).is_none_or(|wanted| wanted == *value)
        };
        let own = object.entries("/metadata/labels").filter(is_allowed);
        labels.extend(own.map(|(key, value)| (key.clone(), value.clone())));
        object.set(LABELS, labels);
    }
}

/// To the object and to every pod template in it, wherever that lies.
fn add_labels(object: &mut Object, wrapper: &str, name: &str) {
    let value = if names::is_label_value(name) { name.to_owned() } else { names::digest(&[name]) };
    let label = |object: &mut Object| {
        object.set_label(keys::WRAPPER, wrapper);
        object.set_label(keys::WRAPPED_ITEM, &value);
    };
    label(object);
    object.visit_maps(&mut |map| {
        if map.get("spec").is_some_and(|spec| spec["containers"].is_array()) {
            let mut template = Object::from(json!({"metadata": map.remove("metadata")}));
            label(&mut template);
            map.extend(template.remove("/metadata").map(|metadata| ("metadata".to_owned(), metadata)));
        }
    });
}

fn demand(item: &GenericItem, object: &Object) -> Result<(Demand, Resources), QuantityError> {
    let templated = Demand::of(object.at(""))?;
    if item.custompodresources.is_empty() {
        return Ok((templated, Resources::default()));
    }
    let mut declared = Demand::default();
    for pods in &item.custompodresources {
        let each = Resources::requested(&json!({"requests": pods.requests, "limits": pods.limits}))?;
        declared.0.push(PodSet {
            count: pods.replicas.unwrap_or(1),
            each,
            tolerations: templated.tolerations().cloned().collect(),
        });
    }
    let understated = templated.total().less(&declared.total());
    Ok((declared, understated))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn unwrap(items: Value) -> Result<Contents> {
        Contents::of(&Object::new(
            &Kind::APP_WRAPPER.at("team", "train"),
            json!({"spec": {"resources": {"GenericItems": items}}}),
        ))
    }

    fn item(name: &str) -> Value {
        json!({"generictemplate": {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}})
    }

    #[test]
    fn declared_pods_win_over_the_template() {
        let mut item = item("a");
        item["generictemplate"]["spec"] = json!({"containers": [{"resources": {"requests": {"cpu": 9}}}]});
        item["custompodresources"] = json!([
            {"requests": {"cpu": 1, "memory": "2G"}},
            {"replicas": 3, "requests": {"cpu": "2", "memory": "4Gi"}, "limits": {"nvidia.com/gpu": 2}},
        ]);
        let item = &unwrap(json!([item])).unwrap().items[0];
        let total = item.demand.total();
        let amounts = ["cpu", "memory", "nvidia.com/gpu"].map(|resource| total.thousandths(resource));
        assert_eq!(amounts, [7000, 14_884_901_888_000, 6000]);
        assert_eq!(item.demand.0.iter().map(|set| set.count).collect::<Vec<_>>(), [1, 3]);
        assert_eq!(item.understated.to_string(), "cpu=2");
    }

    #[test]
    fn only_whole_condition_types_finish_an_item() {
        let mut item = item("a");
        item["completionstatus"] = " complete ,, FAILED,".into();
        let item = &unwrap(json!([item])).unwrap().items[0];
        assert!(["Complete", "Completed", "Failed"].iter().all(|condition| item.is_finished_by(condition)));
        assert!(
            !["Incomplete", "FailureTarget", "Ready", ""]
                .iter()
                .any(|condition| item.is_finished_by(condition))
        );
    }

    #[test]
    fn long_names_stay_valid_and_apart_and_equal_ones_are_refused() {
        let long = |end: &str| item(&format!("{}-{}{end}", "a".repeat(49), "b".repeat(30)));
        let items = unwrap(json!([long("1"), long("2")])).unwrap().items;
        assert!(items.iter().all(|item| names::is_label(item.object.name())));
        assert_eq!(items[0].object.label(keys::WRAPPED_ITEM), Some(items[0].object.name()));
        assert!(
            unwrap(json!([long("1"), long("1")])).err().unwrap().to_string().starts_with("item 1, Pod/aaa")
        );
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let keys = [
            "metadata",
            "name",
            "labels",
            "spec",
            "containers",
            "template",
            "replicas",
            "resources",
            "requests",
        ];
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<i64>().prop_map(Value::from),
            "[a1é-]{0,70}".prop_map(Value::from)
        ];
        leaf.prop_recursive(5, 40, 4, move |inner| {
            let fields = prop::collection::vec((prop::sample::select(keys.to_vec()), inner.clone()), 0..4);
            prop_oneof![
                prop::collection::vec(inner, 0..3).prop_map(Value::from),
                fields.prop_map(Value::from_iter)
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn any_template_is_unwrapped_with_its_labels_or_refused_by_name(labels in any_json(), spec in any_json()) {
            let mut item = item("a");
            (item["generictemplate"]["metadata"]["labels"], item["generictemplate"]["spec"]) = (labels, spec);
            match unwrap(json!([item])) {
                Ok(contents) => prop_assert_eq!(contents.items[0].object.label(keys::WRAPPER), Some("train")),
                Err(failure) => prop_assert!(failure.to_string().starts_with("item 0, Pod/a: ")),
            }
        }
    }
}
