//! Which claims a reclass moves, what it stops for that, and where it copies them to.

use serde_json::json;

use super::clean::LEGACY_CLASS;
use super::finished::is_finished;
use super::supply::DATA_SOURCES;
use super::{finalizers, generated, ownership, pods, safeguard};
use crate::api::{
    CLAIM_CAPACITY, CLAIM_SIZE, CopyState, Kind, MigrationSpec, Object, Owner, Reclass, keys, names,
};
use crate::capacity::quantity;

/// The temporary claims' value of the label [`keys::COMPONENT`].
pub const COMPONENT: &str = "reclass";
pub const CLASS: &str = "/spec/storageClassName";
/// The status lists every one.
const MOST_CLAIMS: usize = 200;

/// The run writes with the daemon's own rights, so a field is refused unless it is known to be safe for that.
const FIELDS: [&str; 12] = [
    "bandwidthLimit",
    "cutoverOptions",
    "namespaces",
    "pointInTime",
    "postExecRule",
    "preExecRule",
    "reclass",
    "skipDeletedNamespaces",
    "verify",
    "volumeAttributesClassMapping",
    "waiveChecks",
    "waiveOwnership",
];

/// The checks that need no cluster.
pub fn check(spec: &MigrationSpec, reclass: &Reclass) -> Result<(), String> {
    let Reclass { claims, from_class, to_class, size, .. } = reclass;
    let (given, unset) = (Object::from(json!(spec)), json!(MigrationSpec::default()));
    let stray =
        given.entries("").find(|(field, value)| !FIELDS.contains(&&***field) && unset[field] != **value);
    let classes = [from_class, to_class].into_iter().filter(|class| !class.is_empty());
    Err(if let Some((field, _)) = stray {
        format!("spec.{field} has no place beside spec.reclass; remove it")
    } else if spec.namespaces.len() != 1 {
        "spec.reclass works in one namespace; name that in spec.namespaces".to_owned()
    } else if claims.is_empty() == from_class.is_empty() {
        "spec.reclass takes either claims or fromClass; set one of the two".to_owned()
    } else if to_class.is_empty() && size.is_empty() {
        "spec.reclass would change nothing; set toClass, size or both".to_owned()
    } else if let Some(name) = claims.iter().chain(classes).find(|name| !names::is_subdomain(name)) {
        format!("spec.reclass: {name:?} is not the name of a claim or a class")
    } else if !size.is_empty() && bytes(size) < 1 << 20 {
        format!("spec.reclass.size: {size:?} is not a quantity of 1Mi or more, such as 20Gi")
    } else {
        return Ok(());
    })
}

/// The names of the claims that are yet to move, out of all those of a namespace.
pub fn choose(reclass: &Reclass, all: &[Object]) -> Result<Vec<String>, String> {
    if let Some(name) = reclass.claims.iter().find(|name| all.iter().all(|claim| claim.name() != *name)) {
        let suggestion = names::suggestion(name, all.iter().map(Object::name));
        return Err(format!("claim {name} does not exist{suggestion}; check its name and its namespace"));
    }
    let is_asked_for = |claim: &&Object| {
        reclass.claims.iter().any(|name| name == claim.name())
            || is_of_the_old_class(reclass, claim) && nothing_to_move(claim).is_none()
    };
    let due: Vec<_> = all.iter().filter(is_asked_for).filter(|claim| !is_as_asked(reclass, claim)).collect();
    for claim in &due {
        if let Some(problem) = nothing_to_move(claim).or_else(|| obstacle(reclass, claim)) {
            return Err(format!("claim {} {problem}", claim.name()));
        }
    }
    if due.len() > MOST_CLAIMS {
        return Err(format!("it has {} claims, and one run may have {MOST_CLAIMS}; name fewer", due.len()));
    }
    Ok(due.iter().map(|claim| claim.name().to_owned()).collect())
}

pub fn is_of_the_old_class(reclass: &Reclass, claim: &Object) -> bool {
    !reclass.from_class.is_empty()
        && class_of(claim) == reclass.from_class
        && claim.label(keys::COMPONENT).is_none()
}

pub fn is_as_asked(Reclass { to_class, size, .. }: &Reclass, claim: &Object) -> bool {
    (to_class.is_empty() || class_of(claim) == to_class)
        && (size.is_empty() || claim.bytes(CLAIM_SIZE) == bytes(size))
}

/// Why a claim has no lasting data, if it has none.
pub fn nothing_to_move(claim: &Object) -> Option<&'static str> {
    if claim.is_terminating() {
        Some("is being deleted; leave it out")
    } else if claim.text("/status/phase") != "Bound" {
        Some("has no volume, and so no data to move; delete it, and create it as it should be")
    } else if safeguard::is_ephemeral(claim) {
        Some("ends with its pod; change the pod's template instead")
    } else {
        claim.label(keys::COMPONENT).map(|_| "is Drover's own; leave it out")
    }
}

fn obstacle(Reclass { size, .. }: &Reclass, claim: &Object) -> Option<&'static str> {
    let shrinks = !size.is_empty() && bytes(size) < claim.bytes(CLAIM_CAPACITY);
    if CopyState::of(claim).is_some() && claim.annotation(keys::STARTED).is_none() {
        Some("is a migration's copy, and has not been started; map its class in that migration instead")
    } else if shrinks && claim.text("/spec/volumeMode") == "Block" {
        Some("is a block device, which is copied whole; ask for no less than its capacity")
    } else if finalizers::has_any(claim) {
        Some("has a finalizer that would keep it from being replaced; take that off for the move")
    } else {
        None
    }
}

/// Whether it is a chosen claim, or is to be stopped for one. A Job is waited for instead.
pub fn concerns(Reclass { claims, .. }: &Reclass, kind: &Kind, object: &Object) -> bool {
    if kind.is(&Kind::CLAIM) {
        return claims.iter().any(|name| name == object.name());
    }
    claims.iter().any(|claim| pods::uses_claim(object, claim))
        && generated::reason(kind, object).is_none()
        && !(kind.is(&Kind::JOB) || is_finished(kind, object) || object.is_terminating())
}

/// The custom resource whose operator looks after a claim, or after what uses it.
pub fn operator_of(claim: &Object, listing: &[(Kind, Object)]) -> Option<Owner> {
    let is_a_user =
        |(kind, one): &&(Kind, Object)| pods::uses_claim(one, claim.name()) && !is_finished(kind, one);
    let users: Vec<_> = listing.iter().filter(is_a_user).map(|(_, user)| user).collect();
    // One that has a pod template of its own is stopped as any workload is.
    let is_stopped = |owner: &Owner| users.iter().any(|user| user.uid() == owner.uid);
    let mut owners = users.iter().copied().chain([claim]).flat_map(Object::owners);
    owners.find(|owner| generated::is_an_operators(owner) && !is_stopped(owner))
}

/// Turns a cleaned claim into the temporary one that takes its data. The name is the same for the next run.
pub fn make_temporary(reclass: &Reclass, claim: &mut Object, uid: &str) {
    let name = format!("drover-reclass-{}", names::digest(&[uid, &reclass.to_class, &reclass.size]));
    claim.set("/metadata/name", name);
    claim.set_label(keys::COMPONENT, COMPONENT);
    // Or `kubectl apply --prune` would take it for its own.
    claim.remove_annotation(ownership::LAST_APPLIED);
    for field in DATA_SOURCES.into_iter().chain(["/spec/selector", "/spec/volumeName"]) {
        claim.remove(field);
    }
    change(reclass, claim);
}

/// Of a claim, or of a template for claims.
pub fn change(Reclass { to_class, size, .. }: &Reclass, claim: &mut Object) {
    if !to_class.is_empty() {
        claim.remove_annotation(LEGACY_CLASS);
        claim.set(CLASS, to_class.as_str());
        // It chose among the old class's volumes, and no provisioner serves a claim that has one.
        claim.remove("/spec/selector");
    }
    if !size.is_empty() {
        claim.set(CLAIM_SIZE, size.as_str());
    }
}

pub fn class_of(claim: &Object) -> &str {
    claim.annotation(LEGACY_CLASS).unwrap_or(claim.text(CLASS))
}

fn bytes(size: &str) -> u64 {
    quantity::parse(size).and_then(|bytes| bytes.try_into().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn claim(name: &str, class: &str, patch: Value) -> Object {
        let mut claim = json!({
            "metadata": {"name": name},
            "spec": {"storageClassName": class, "resources": {"requests": {"storage": "2Gi"}}},
            "status": {"phase": "Bound", "capacity": {"storage": "2Gi"}},
        });
        json_patch::merge(&mut claim, &patch);
        claim.into()
    }

    fn chosen(reclass: Value, all: &[Object]) -> Result<Vec<String>, String> {
        choose(&serde_json::from_value(reclass).unwrap(), all)
    }

    #[test]
    fn a_class_gives_only_its_lasting_claims_that_are_yet_to_move() {
        let all = [
            claim("due", "slow", json!({})),
            claim("legacy", "", json!({"metadata": {"annotations": {LEGACY_CLASS: "slow"}}})),
            claim("done", "fast", json!({})),
            claim("unbound", "slow", json!({"status": {"phase": "Pending"}})),
            claim("copy", "slow", json!({"metadata": {"labels": {keys::COMPONENT: COMPONENT}}})),
        ];
        assert_eq!(chosen(json!({"fromClass": "slow", "toClass": "fast"}), &all).unwrap(), ["due", "legacy"]);
        assert_eq!(chosen(json!({"claims": ["done", "due"], "toClass": "fast"}), &all).unwrap(), ["due"]);
        assert_eq!(chosen(json!({"claims": ["done"], "size": "2048Mi"}), &all), Ok(Vec::new()));
    }

    #[test]
    fn a_named_claim_that_cannot_move_is_refused_with_its_reason() {
        for (patch, words) in [
            (json!({"status": {"phase": "Lost"}}), "has no volume"),
            (json!({"spec": {"volumeMode": "Block"}}), "copied whole"),
            (json!({"metadata": {"finalizers": ["example.com/guard"]}}), "finalizer"),
            (json!({"metadata": {"annotations": {keys::COPY_STATE: "Complete"}}}), "not been started"),
            (json!({"metadata": {"name": "date"}}), "did you mean \"date\""),
        ] {
            let refusal = chosen(json!({"claims": ["data"], "size": "1Gi"}), &[claim("data", "slow", patch)]);
            assert!(refusal.as_ref().is_err_and(|refusal| refusal.contains(words)), "{refusal:?}");
        }
    }

    #[test]
    fn no_field_leads_a_reclass_out_of_its_namespace() {
        let refusal = |patch: Value| {
            let mut spec = json!({"namespaces": ["a"], "reclass": {"claims": ["data"], "toClass": "fast"}});
            json_patch::merge(&mut spec, &patch);
            let spec: MigrationSpec = serde_json::from_value(spec).unwrap();
            check(&spec, spec.reclass.as_ref().unwrap()).err().unwrap_or_default()
        };
        assert_eq!(refusal(json!({"verify": true})), "");
        for (patch, words) in [
            (json!({"namespaceMapping": {"a": "b"}}), "spec.namespaceMapping has no place"),
            (json!({"transformSpecs": ["change"]}), "spec.transformSpecs has no place"),
            (json!({"namespaces": ["a", "b"]}), "one namespace"),
            (json!({"reclass": {"claims": ["../b"]}}), "is not the name"),
            (json!({"reclass": {"fromClass": "slow"}}), "either"),
            (json!({"reclass": {"size": "20m"}}), "1Mi or more"),
        ] {
            assert!(refusal(patch.clone()).contains(words), "{patch}");
        }
    }
}
