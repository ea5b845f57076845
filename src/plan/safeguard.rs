//! What keeps a claim and its volume while their application is parked.
//!
//! A StatefulSet deletes a claim by making a stopping pod its owner. So a claim gets its Namespace
//! for a further owner, and the garbage collector spares whatever still has one. An operator may
//! delete a claim outright. So its volume becomes `Retain`, and remembers how to make the claim again.

use serde_json::{Value, json};

use super::park::WORKLOADS;
use super::{effects, pods};
use crate::api::{Kind, Object, Owner, RECLAIM_POLICY, keys};

const OWNERS: &str = "/metadata/ownerReferences";

/// Whether an operator will act on this object's being parked, in ways that nobody can foresee.
pub fn is_operated(kind: &Kind, object: &Object) -> bool {
    let is_an_operators = |group: &str, name: &str| {
        group.contains('.')
            && !WORKLOADS.iter().any(|known| known.id() == (group, name))
            && !effects::covers((group, name))
    };
    let by_owner =
        |owner: &Owner| is_an_operators(owner.api_version.split('/').next().unwrap_or(""), &owner.kind);
    !kind.is_webhook() && (is_an_operators(&kind.group, &kind.name) || object.owners().iter().any(by_owner))
}

/// Whether parking these could cost a claim that is meant to last.
pub fn is_at_stake(claim: &Object, stopping: &[&(Kind, Object)]) -> bool {
    let concerns = |(kind, object): &&(Kind, Object)| {
        is_operated(kind, object) || pods::uses_claim(object, claim.name())
    };
    claim.text("/status/phase") == "Bound"
        && claim.label(keys::COMPONENT).is_none()
        && !is_ephemeral(claim)
        && stopping.iter().any(concerns)
}

/// Made from a pod's template, and so named after that pod. Any other that a pod owns is meant to last.
pub fn is_ephemeral(claim: &Object) -> bool {
    let has_made_it = |owner: &Owner| {
        is_pod(owner) && claim.name().strip_prefix(&owner.name).is_some_and(|volume| volume.starts_with('-'))
    };
    claim.owners().iter().any(has_made_it) && !is_anchored(claim)
}

pub fn is_anchored(claim: &Object) -> bool {
    claim.owners().iter().any(is_anchor)
}

pub fn is_owned_by_a_pod(claim: &Object) -> bool {
    claim.owners().iter().any(is_pod)
}

pub fn anchor(claim: &mut Object, namespace: &Object) {
    if !is_anchored(claim) {
        let (name, uid) = (namespace.name().to_owned(), namespace.uid().to_owned());
        let owner =
            Owner { api_version: "v1".into(), kind: "Namespace".into(), name, uid, ..Owner::default() };
        claim.set(OWNERS, json!([claim.owners(), vec![owner]].concat()));
    }
}

/// Leaves the claim with the owners that it had before it was anchored.
pub fn unanchor(claim: &mut Object) {
    if is_anchored(claim) {
        let mut owners = claim.owners();
        owners.retain(|owner| !is_anchor(owner) && !is_pod(owner));
        claim.set(OWNERS, (!owners.is_empty()).then(|| json!(owners)));
    }
}

pub fn free_from_pods(claim: &mut Object) {
    if is_anchored(claim) {
        claim.set(OWNERS, json!(Vec::from_iter(claim.owners().iter().filter(|owner| !is_pod(owner)))));
    }
}

/// Whether a StatefulSet lacks a pod for no reason that its status shows, and may have been held up by a claim.
pub fn may_await_a_claim(set: &Object) -> bool {
    let count = |pointer| set.at(pointer).as_u64().unwrap_or(0);
    let (made, is_parallel) =
        (count("/status/replicas"), set.text("/spec/podManagementPolicy") == "Parallel");
    set.text("/spec/persistentVolumeClaimRetentionPolicy/whenScaled") == "Delete"
        && count("/status/observedGeneration") == count("/metadata/generation")
        && made < count("/spec/replicas")
        && (is_parallel || count("/status/availableReplicas") == made)
}

/// The policy that a volume has when it is not safeguarded.
pub fn own_policy(volume: &Object) -> &str {
    volume.annotation(keys::OWN_RECLAIM_POLICY).unwrap_or(volume.text(RECLAIM_POLICY))
}

/// The merge patch that safeguards a claim's volume.
pub fn retention(volume: &Object, claim: &Object, namespace: &Object) -> Value {
    let mut saved = Object::from(json!({"metadata": claim.at("/metadata"), "spec": claim.at("/spec")}));
    saved.retain_keys("/metadata", |key| matches!(key, "labels" | "annotations"));
    saved.retain_keys("/metadata/annotations", |key| !key.starts_with("pv.kubernetes.io/"));
    let annotations =
        json!({keys::OWN_RECLAIM_POLICY: own_policy(volume), keys::SAVED_CLAIM: json!(saved).to_string()});
    json!({
        "metadata": {"uid": volume.uid(), "labels": {keys::SAFEGUARDED: namespace.uid()}, "annotations": annotations},
        "spec": {"persistentVolumeReclaimPolicy": "Retain"},
    })
}

/// The merge patch that undoes that.
pub fn release(volume: &Object) -> Value {
    let annotations = json!({keys::OWN_RECLAIM_POLICY: null, keys::SAVED_CLAIM: null});
    json!({
        "metadata": {"uid": volume.uid(), "labels": {keys::SAFEGUARDED: null}, "annotations": annotations},
        "spec": {"persistentVolumeReclaimPolicy": own_policy(volume)},
    })
}

/// The claim that a safeguarded volume had, ready to be created again.
pub fn saved_claim(volume: &Object, namespace: &str) -> Option<Object> {
    let saved =
        serde_json::from_str::<Value>(volume.annotation(keys::SAVED_CLAIM)?).ok().filter(Value::is_object)?;
    let mut claim = Object::new(&Kind::CLAIM.at(namespace, volume.text("/spec/claimRef/name")), saved);
    claim.set("/spec/volumeName", volume.name());
    (volume.text("/spec/claimRef/namespace") == namespace).then_some(claim)
}

pub fn is_anchor(owner: &Owner) -> bool {
    (&*owner.api_version, &*owner.kind) == ("v1", "Namespace")
}

fn is_pod(owner: &Owner) -> bool {
    (&*owner.api_version, &*owner.kind) == ("v1", "Pod")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_claim_from_a_pods_template_goes_with_that_pod() {
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "name": "db", "uid": "p"});
        let owned = |name| Object::from(json!({"metadata": {"name": name, "ownerReferences": [pod]}}));
        assert_eq!(["db-scratch", "data"].map(|name| is_ephemeral(&owned(name))), [true, false]);
    }

    #[test]
    fn safeguarding_twice_still_gives_back_the_first_policy_and_owners() {
        let namespace = Object::from(json!({"metadata": {"name": "shop", "uid": "n"}}));
        let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "s"});
        let original =
            Object::from(json!({"metadata": {"name": "data", "ownerReferences": [set]}, "spec": {}}));
        let bare = json!({"metadata": {"uid": "v", "labels": {}, "annotations": {}}, "spec": {"persistentVolumeReclaimPolicy": "Delete"}});
        let (mut claim, mut volume) = (original.clone(), bare.clone());
        for _ in 0..2 {
            anchor(&mut claim, &namespace);
            let patch = retention(&volume.clone().into(), &claim, &namespace);
            json_patch::merge(&mut volume, &patch);
        }
        assert_eq!(
            (claim.owners().len(), &volume["spec"]["persistentVolumeReclaimPolicy"]),
            (2, &json!("Retain"))
        );

        unanchor(&mut claim);
        let patch = release(&volume.clone().into());
        json_patch::merge(&mut volume, &patch);
        assert_eq!((claim, volume), (original, bare));
    }
}
