//! Putting a new volume under a claim's name. Neither a claim's volume nor a StatefulSet's templates can be
//! changed, so both objects are deleted and made again.
//!
//! The record of that is on the new volume, where no tenant can write. The point of no return is one write to the
//! same volume, which reserves it for the claim's name. Until then the old volume is the true one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::clean::is_generated_annotation;
use super::managers::ENTRIES;
use super::{pods, reclass, safeguard};
use crate::api::{
    ATTRIBUTES_CLASS, CLAIM_SIZE, Kind, Object, ObjectRef, RECLAIM_POLICY, Reclass, Reclassed, keys,
};

pub const VOLUME: &str = "/spec/volumeName";
const TEMPLATES: &str = "/spec/volumeClaimTemplates";
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Swap {
    /// As it was.
    pub claim: Object,
    /// The temporary claim.
    pub copy: Object,
    /// Those whose templates are to follow, as they were while parked.
    pub sets: Vec<Object>,
    change: Reclass,
    /// The new volume's own reclaim policy.
    policy: String,
    /// The old one's was `Retain`.
    outlasts_its_claim: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Old,
    New,
}

#[derive(Debug, PartialEq)]
pub enum Standing {
    On(Side),
    /// It is to be made. Whatever has its name holds no data that is meant to last.
    Due(Side),
    /// Somebody has made it anew, on a volume of its own.
    Usurped,
}

impl Swap {
    /// `sets` are all the StatefulSets of the namespace.
    pub fn new(asked: &Reclass, claim: Object, mut copy: Object, sets: &[Object]) -> Self {
        copy.remove(ENTRIES);
        copy.retain_keys("/metadata/annotations", is_generated_annotation);
        let change = Reclass { claims: Vec::new(), ..asked.clone() };
        let mut swap = Self { claim, copy, change, ..Self::default() };
        swap.sets = sets.iter().filter(|set| followed(set, [&swap]) != manifest(set)).cloned().collect();
        swap
    }

    /// `None` unless the record is about the namespace that its volume belongs to.
    pub fn of(volume: &Object) -> Option<Self> {
        let swap: Self = serde_json::from_str(volume.annotation(keys::SWAP)?).ok()?;
        let is_at_home = |one: &Object| one.namespace() == Some(volume.text("/spec/claimRef/namespace"));
        let is_sound = swap.sets.iter().chain([&swap.claim, &swap.copy]).all(is_at_home);
        (is_sound && swap.volume(Side::New).name == volume.name()).then_some(swap)
    }

    pub fn reference(&self) -> ObjectRef {
        self.claim.reference(&Kind::CLAIM)
    }

    pub fn volume(&self, side: Side) -> ObjectRef {
        Kind::VOLUME.named(if side == Side::Old { self.claim.text(VOLUME) } else { self.copy.text(VOLUME) })
    }

    /// Whether a volume is for the claim's name, by its own word.
    pub fn is_named_by(&self, volume: &Object) -> bool {
        Some(volume.text("/spec/claimRef/namespace")) == self.claim.namespace()
            && volume.text("/spec/claimRef/name") == self.claim.name()
    }

    /// `live` is whatever has the claim's name.
    pub fn standing(&self, new_volume: &Object, live: Option<&Object>) -> Standing {
        let bound_to = live.filter(|live| !live.is_terminating()).map_or("", |live| live.text(VOLUME));
        match bound_to {
            "" if self.is_named_by(new_volume) => Standing::Due(Side::New),
            "" => Standing::Due(Side::Old),
            name if name == self.claim.text(VOLUME) => Standing::On(Side::Old),
            name if name == self.copy.text(VOLUME) => Standing::On(Side::New),
            _ => Standing::Usurped,
        }
    }

    /// The claim to create. An owner that has `gone` would have it collected, and a new set adopts it by itself.
    pub fn manifest(&self, side: Side, gone: &[&Object]) -> Object {
        let mut claim = manifest(&self.claim);
        let has_gone = |owner: &Value| gone.iter().any(|set| owner["uid"] == set.uid());
        claim.retain_items("/metadata/ownerReferences", |owner| !has_gone(owner));
        if side == Side::New {
            // That one says whether its author named a volume.
            let is_the_volumes = |key: &str| is_generated_annotation(key) && key != keys::BOUND_BY_CONTROLLER;
            claim.retain_keys("/metadata/annotations", |key| !is_the_volumes(key));
            for (key, value) in
                self.copy.entries("/metadata/annotations").filter(|(key, _)| is_the_volumes(key))
            {
                claim.set(&Object::annotation_pointer(key), value.clone());
            }
            reclass::change(&self.change, &mut claim);
            for field in [VOLUME, CLAIM_SIZE, ATTRIBUTES_CLASS] {
                claim.set(field, self.copy.at(field).clone());
            }
        }
        claim.remove_annotation(BIND_COMPLETED);
        claim
    }

    pub fn outcome(&self) -> Reclassed {
        Reclassed {
            class: reclass::class_of(&self.copy).to_owned(),
            size: self.copy.text(CLAIM_SIZE).to_owned(),
            volume: self.volume(Side::New).name,
            old_volume: self.volume(Side::Old).name,
        }
    }

    /// The merge patch that puts the record on the new volume, and keeps that.
    pub fn record(&mut self, old_volume: &Object, new_volume: &Object, run: &str) -> Value {
        self.policy = new_volume.text(RECLAIM_POLICY).to_owned();
        self.outlasts_its_claim = safeguard::own_policy(old_volume) == "Retain";
        let annotations = json!({keys::SWAP: json!(self).to_string()});
        json!({
            "metadata": {"uid": new_volume.uid(), "labels": {keys::SWAPPED_BY: run}, "annotations": annotations},
            "spec": {"persistentVolumeReclaimPolicy": "Retain"},
        })
    }

    /// The one that keeps a volume for the next claim of this name, if it is still as it was read.
    pub fn reservation(&self, volume: &Object) -> Value {
        json!({
            "metadata": {"resourceVersion": volume.at("/metadata/resourceVersion")},
            "spec": {"claimRef": {"name": self.claim.name(), "uid": null, "resourceVersion": null}},
        })
    }

    /// The one that keeps the old volume for good. With a dead claim's UID, no other can be bound to it.
    pub fn retirement(&self, old_volume: &Object) -> Value {
        let mut patch = safeguard::release(old_volume);
        patch["metadata"]["labels"][keys::REPLACED] = "true".into();
        patch["spec"] =
            json!({"persistentVolumeReclaimPolicy": "Retain", "claimRef": {"uid": self.claim.uid()}});
        patch
    }

    /// The one that takes the record off the new volume. Data that was to outlast its claim still is.
    pub fn conclusion(&self, side: Side) -> Value {
        let metadata = json!({"labels": {keys::SWAPPED_BY: null}, "annotations": {keys::SWAP: null}});
        let mut spec = json!({"persistentVolumeReclaimPolicy": self.policy});
        if side == Side::Old {
            spec["claimRef"] = json!({"name": self.copy.name(), "uid": self.copy.uid()});
        } else if self.outlasts_its_claim {
            spec["persistentVolumeReclaimPolicy"] = "Retain".into();
        }
        json!({"metadata": metadata, "spec": spec})
    }
}

/// Each once, though several of its claims may have it on record.
pub fn sets_of(swaps: &[Swap]) -> Vec<&Object> {
    let all = swaps.iter().flat_map(|swap| &swap.sets);
    BTreeMap::from_iter(all.map(|set| (set.uid(), set))).into_values().collect()
}

/// The StatefulSet to create, once these claims have moved.
pub fn followed<'a>(set: &Object, moved: impl IntoIterator<Item = &'a Swap>) -> Object {
    let mut followed = manifest(set);
    for swap in moved {
        for index in 0..set.items(TEMPLATES).len() {
            let pointer = format!("{TEMPLATES}/{index}");
            let mut template = Object::from(followed.at(&pointer).clone());
            if pods::ordinal_in(set, template.at(""), swap.claim.name()).is_none() {
                continue;
            }
            reclass::change(&swap.change, &mut template);
            if swap.copy.at(ATTRIBUTES_CLASS) != swap.claim.at(ATTRIBUTES_CLASS) {
                template.set(ATTRIBUTES_CLASS, swap.copy.at(ATTRIBUTES_CLASS).clone());
            }
            followed.set(&pointer, template);
        }
    }
    followed
}

/// A server gives whoever creates an object all its fields, so this takes a second write.
pub fn give_fields_back(live: &mut Object, original: &Object) {
    if !original.items(ENTRIES).is_empty() {
        live.set(ENTRIES, original.at(ENTRIES).clone());
    }
}

fn manifest(stored: &Object) -> Object {
    let mut object = stored.clone();
    object.remove("/status");
    object.retain_keys("/metadata", |key| {
        matches!(key, "name" | "namespace" | "labels" | "annotations" | "ownerReferences")
    });
    // Its copies know it by these.
    object.annotate(keys::FORMER_UIDS, &Vec::from_iter(stored.former_uids().chain([stored.uid()])).join(","));
    object
}

#[cfg(test)]
mod tests {
    use super::Side::{New, Old};
    use super::*;

    fn set(name: &str, class: &str) -> Object {
        let template =
            |name| json!({"metadata": {"name": name}, "spec": {"storageClassName": class, "selector": {}}});
        let metadata = json!({"name": name, "namespace": "shop", "uid": name});
        json!({"metadata": metadata, "spec": {"volumeClaimTemplates": [template("log"), template("data")]}})
            .into()
    }

    fn swap(sets: &[Object]) -> Swap {
        let claim = |name, volume| {
            let owners = json!([{"uid": "db"}, {"uid": "other"}]);
            let metadata = json!({"name": name, "namespace": "shop", "ownerReferences": owners});
            Object::from(json!({"metadata": metadata, "spec": {"volumeName": volume}}))
        };
        let asked = Reclass { to_class: "fast".into(), ..Reclass::default() };
        Swap::new(&asked, claim("data-db-0", "old"), claim("copy", "new"), sets)
    }

    fn volume(namespace: &str, claim: &str) -> Object {
        let spec = json!({"claimRef": {"namespace": namespace, "name": claim}});
        json!({"metadata": {"name": "new"}, "spec": spec}).into()
    }

    #[test]
    fn only_the_reservation_sends_a_missing_claim_to_the_new_volume() {
        let (swap, open, reserved) = (swap(&[]), volume("shop", "copy"), volume("shop", "data-db-0"));
        let on = |volume: &str| Object::from(json!({"spec": {"volumeName": volume}}));
        let mut leaving = on("old");
        leaving.set("/metadata/deletionTimestamp", "2027-01-01T00:00:00Z");
        for missing in [None, Some(&leaving), Some(&on(""))] {
            assert_eq!(swap.standing(&open, missing), Standing::Due(Old));
            assert_eq!(swap.standing(&reserved, missing), Standing::Due(New));
        }
        // Whoever has put it back may have written to it.
        assert_eq!(swap.standing(&reserved, Some(&on("old"))), Standing::On(Old));
        assert_eq!(swap.standing(&reserved, Some(&on("empty"))), Standing::Usurped);
    }

    #[test]
    fn only_the_template_that_made_the_claim_follows_and_its_set_is_no_owner_meanwhile() {
        let mut moved = set("db", "fast");
        moved.remove(&format!("{TEMPLATES}/1/spec/selector"));
        assert!(swap(&[moved.clone()]).sets.is_empty());
        let swap = swap(&[set("db", "slow"), set("cache", "slow")]);
        let [db] = &swap.sets[..] else { panic!("{:?}", swap.sets) };
        let followed = followed(db, [&swap]);
        let classes = followed.items(TEMPLATES).iter().map(|template| &template["spec"]["storageClassName"]);
        assert_eq!(Vec::from_iter(classes), ["slow", "fast"]);
        assert_eq!(followed.items(TEMPLATES)[1], moved.items(TEMPLATES)[1], "with no selector");
        assert_eq!(swap.manifest(New, &[db]).items("/metadata/ownerReferences"), [json!({"uid": "other"})]);
    }

    #[test]
    fn a_record_counts_only_on_a_volume_of_its_own_namespace() {
        let is_believed = |namespace| {
            let mut volume = Value::from(volume(namespace, "copy"));
            let patch = swap(&[]).record(&Object::default(), &volume.clone().into(), "run");
            json_patch::merge(&mut volume, &patch);
            Swap::of(&volume.into()).is_some()
        };
        assert_eq!(["shop", "bank"].map(is_believed), [true, false]);
    }
}
