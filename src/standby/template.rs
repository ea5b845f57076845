//! What a schedule's runs are made from, and the way back.
//!
//! storkctl rewrites a schedule whole, and drops each field that Stork lacks. It keeps annotations,
//! so those fields are remembered in one, and put back whenever the template has none of them left.
//! A mapping is put back whenever it is absent.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::api::{MigrationSpec, Object, ScheduleSpec, keys};
use crate::plan::scope::{self, SpecError};
use crate::supervision::{Failure, Result};

pub const TEMPLATE: &str = "/spec/template/spec";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const STORKS_FIELDS: [&str; 19] = [
    "adminClusterPair",
    "clusterPair",
    "excludeResourceTypes",
    "excludeSelectors",
    "ignoreOwnerReferencesCheck",
    "includeNetworkPolicyWithCIDR",
    "includeOptionalResourceTypes",
    "includeResources",
    "includeVolumes",
    "namespaceSelectors",
    "namespaces",
    "postExecRule",
    "preExecRule",
    "purgeDeletedResources",
    "selectors",
    "skipDeletedNamespaces",
    "skipServiceUpdate",
    "startApplications",
    "transformSpecs",
];

/// Leave to lose data must not outlive its removal.
const NEVER_REMEMBERED: [&str; 4] = ["discardStaleWrites", "forceStart", "onConflict", "overwriteStarted"];

#[derive(Clone)]
pub struct Template {
    /// As it was written, so that no default is.
    pub fields: Object,
    pub spec: MigrationSpec,
}

/// The fields that storkctl would drop from this schedule, or has dropped.
fn fragile_fields(schedule: &Object) -> Result<Object> {
    let own = |schedule: &Object| {
        let mut template = Object::from(schedule.at(TEMPLATE).clone());
        template.retain_keys("", |field| !STORKS_FIELDS.contains(&field));
        template.entries("").next().is_some().then(|| template.clone())
    };
    let parse = |text| serde_json::from_str::<Object>(text).ok();
    let mut remembered = match schedule.annotation(keys::TEMPLATE_FIELDS) {
        Some(text) => parse(text).filter(|fields| fields.at("").is_object()).ok_or_else(|| {
            Failure::permanent(format!(
                "the annotation {} is not a JSON object; correct it",
                keys::TEMPLATE_FIELDS
            ))
        })?,
        // No daemon may have seen it before storkctl did.
        None => schedule.annotation(LAST_APPLIED).and_then(parse).as_ref().and_then(own).unwrap_or_default(),
    };
    let (present, known) = (own(schedule), json!(MigrationSpec::default()));
    // A misspelt field must go when it is removed.
    remembered.retain_keys("", |field| known.get(field).is_some());
    remembered.retain_keys("", |field| {
        !NEVER_REMEMBERED.contains(&field) && (present.is_none() || field.ends_with("Mapping"))
    });
    for (field, value) in present.iter().flat_map(|present| present.entries("")) {
        remembered.set(&format!("/{field}"), value.clone());
    }
    Ok(remembered)
}

/// Puts back what storkctl has dropped, and remembers what it could drop next.
pub fn preserve(schedule: &mut Object) -> Result<()> {
    let mut fields = fragile_fields(schedule)?;
    for (field, value) in fields.entries("") {
        schedule.set(&format!("{TEMPLATE}/{field}"), value.clone());
    }
    if fields.entries("").next().is_some() {
        fields.retain_keys("", |field| !NEVER_REMEMBERED.contains(&field));
        schedule.annotate(
            keys::TEMPLATE_FIELDS,
            fields.at("").as_object().map_or(json!({}), |map| json!(map)).to_string().as_str(),
        );
    }
    Ok(())
}

impl Template {
    pub fn of(schedule: &Object) -> Result<Self> {
        let spec: ScheduleSpec = schedule.parse("spec")?;
        scope::check_fields::<ScheduleSpec>(&spec.unknown)?;
        let mut whole = schedule.clone();
        preserve(&mut whole)?;
        let fields = whole.at(TEMPLATE).clone().into();
        let template = Self::new(fields)
            .map_err(|failure| failure.reword(|cause| format!("in spec.template, {cause}")))?;
        if template.spec.cutover || template.spec.only_looks().is_some() || template.spec.reclass.is_some() {
            return Err(SpecError::Misplaced {
                field: "template",
                problem: "cannot be a cutover, a dry run, an audit, a rehearsal or a reclass; remove that",
            }
            .into());
        }
        Ok(template)
    }

    fn new(fields: Object) -> Result<Self> {
        let spec = Object::from(json!({"spec": fields})).parse("spec")?;
        scope::check(&spec)?;
        Ok(Self { fields, spec })
    }

    /// The spec of an ordinary run.
    pub fn pass(&self) -> Object {
        let mut fields = self.fields.clone();
        fields.set("/stageChanges", self.spec.stage_changes.unwrap_or(true));
        fields
    }

    /// The template, for these source namespaces alone.
    pub fn confined_to(&self, namespaces: &BTreeSet<String>) -> Result<Self> {
        let mut fields = self.fields.clone();
        fields.set("/namespaces", json!(namespaces));
        fields.remove("/namespaceSelectors");
        fields.retain_keys("/namespaceMapping", |source| namespaces.contains(source));
        Self::new(fields)
    }

    /// From the destination back to the source, through the pair of the same name.
    pub fn reversed(&self) -> Result<Self> {
        const REMEDY: &str =
            "make a MigrationSchedule from this cluster back to the source, and name that instead";
        let (spec, mut fields) = (&self.spec, self.fields.clone());
        if !spec.transform_specs.is_empty() {
            return Err(Failure::permanent(format!(
                "the schedule transforms its objects, which cannot be undone; {REMEDY}"
            )));
        }
        fields.set(
            "/namespaces",
            spec.namespaces.iter().map(|name| spec.destination_namespace(name)).collect::<Value>(),
        );
        for (field, mapping) in [
            ("namespaceMapping", &spec.namespace_mapping),
            ("schedulerNameMapping", &spec.scheduler_name_mapping),
            ("storageClassMapping", &spec.storage_class_mapping),
            ("volumeAttributesClassMapping", &spec.volume_attributes_class_mapping),
        ] {
            let mut back: BTreeMap<_, _> = mapping.iter().map(|(from, to)| (to, from)).collect();
            if back.len() < mapping.len() || (field == "storageClassMapping" && mapping.contains_key("")) {
                return Err(Failure::permanent(format!(
                    "the schedule's {field} cannot be reversed; {REMEDY}"
                )));
            }
            // Most pods that have this never had another.
            back.retain(|name, _| *name != "default-scheduler");
            fields.set(&format!("/{field}"), (!back.is_empty()).then(|| json!(back)));
        }
        // These name what only the other cluster has, or were meant for the other direction.
        let one_way = [
            "adminClusterPair",
            "preExecRule",
            "postExecRule",
            "overwriteStarted",
            "discardStaleWrites",
            "volumeAttributesClassDuringCopy",
        ];
        fields.retain_keys("", |field| !one_way.contains(&field));
        Self::new(fields)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(extras: Value) -> Object {
        let mut schedule = Object::from(json!({"spec": {"template": {"spec": extras}}}));
        schedule.set("/spec/template/spec/clusterPair", "far");
        schedule.set("/spec/template/spec/namespaces", json!(["a", "b"]));
        schedule
    }

    fn classes(schedule: &Object) -> Vec<String> {
        Template::of(schedule).unwrap().spec.storage_class_mapping.into_values().collect()
    }

    #[test]
    fn a_dropped_mapping_stands_until_it_is_emptied() {
        let mapped = |class| json!({"storageClassMapping": {"old": class}});
        let mut dropped = schedule(json!({}));
        dropped.annotate(LAST_APPLIED, &json!(schedule(mapped("applied"))).to_string());
        assert_eq!(classes(&dropped), ["applied"]);
        dropped.annotate(keys::TEMPLATE_FIELDS, &mapped("remembered").to_string());
        assert_eq!(classes(&dropped), ["remembered"]);
        dropped.set("/spec/template/spec/bandwidthLimit", "1Mi");
        assert_eq!(classes(&dropped), ["remembered"]);
        dropped.set("/spec/template/spec/storageClassMapping", json!({}));
        assert!(classes(&dropped).is_empty());

        let mut risky = schedule(json!({"overwriteStarted": ["Pod/a"]}));
        preserve(&mut risky).unwrap();
        risky.remove("/spec/template/spec/overwriteStarted");
        assert!(Template::of(&risky).unwrap().spec.overwrite_started.is_empty());

        risky.annotate(keys::TEMPLATE_FIELDS, r#"{"storageClasMapping": {}}"#);
        assert!(Template::of(&risky).is_ok());

        let mut damaged = schedule(json!({}));
        damaged.annotate(keys::TEMPLATE_FIELDS, "[");
        assert!(Template::of(&damaged).is_err());
    }

    #[test]
    fn no_schedule_repeats_a_reclass() {
        let spec = json!({"namespaces": ["a"], "reclass": {"claims": ["data"], "size": "1Gi"}});
        let refusal = Template::of(&json!({"spec": {"template": {"spec": spec}}}).into()).err().unwrap();
        assert!(refusal.to_string().contains("a reclass"), "{refusal}");
    }

    #[test]
    fn the_way_back_undoes_each_mapping_or_is_refused() {
        let reversed = |extras| Template::of(&schedule(extras)).unwrap().reversed().map(|back| back.spec);
        let back = reversed(json!({"namespaceMapping": {"a": "z"}, "storageClassMapping": {"gp2": "fast"}, "preExecRule": "lock"})).unwrap();
        assert_eq!(back.namespaces, ["z", "b"]);
        assert_eq!(
            (back.destination_namespace("z"), &*back.storage_class_mapping["fast"], &*back.pre_exec_rule),
            ("a", "gp2", "")
        );
        for extras in
            [json!({"storageClassMapping": {"x": "fast", "y": "fast"}}), json!({"transformSpecs": ["t"]})]
        {
            assert!(reversed(extras).is_err());
        }
    }
}
