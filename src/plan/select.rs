//! Which kinds and objects move.

pub use super::finished::{is_finished, would_be_redone};
pub use super::generated::{is_custom, is_replica, is_wrapped};
use super::left_behind::staying;
use super::scope::is_job;
use super::{diversion, effects, generated, pods, reclass, safeguard};
use crate::api::{Kind, MigrationSpec, Object, Owner, keys};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Move,
    /// Part of the application, but left behind. It is counted and named.
    Skip(&'static str),
    /// The same, for a Job or Pod that has run to its end.
    Finished,
    /// Not part of the application, or not asked for. It is counted with its like.
    Ignore(&'static str),
}

pub fn wants_group(group: &str) -> bool {
    staying((group, "*")).is_none()
}

pub fn wants_kind(kind: &Kind, spec: &MigrationSpec) -> bool {
    let is_excluded = spec
        .exclude_resource_types
        .iter()
        .any(|name| [&kind.name, &kind.plural].iter().any(|known| name.eq_ignore_ascii_case(known)));
    let is_included = spec.includes_resources() || kind.is(&Kind::CLAIM);
    is_included && !is_excluded && staying(kind.id()).is_none()
}

pub fn verdict(kind: &Kind, object: &Object, spec: &MigrationSpec) -> Verdict {
    if let Some(asked) = &spec.reclass {
        let is_concerned = reclass::concerns(asked, kind, object);
        return if is_concerned { Verdict::Move } else { Verdict::Ignore("a reclass leaves it as it is") };
    }
    if kind.is(&Kind::SERVICE) && diversion::is_a_placeholder(object) {
        return Verdict::Ignore("it only stands in for a Service of another cluster");
    }
    let is_unselected = || (!matches_labels(object, spec)).then_some("the selectors leave it out");
    if let Some(reason) = generated::reason(kind, object).or_else(is_unselected) {
        return Verdict::Ignore(reason);
    }
    match reason_to_skip(kind, object, spec).or_else(|| effects::reason_to_skip(kind.id(), object)) {
        Some(reason) => Verdict::Skip(reason),
        None if is_finished(kind, object) && !(kind.is(&Kind::JOB) && would_be_redone(kind, object)) => {
            Verdict::Finished
        }
        None => Verdict::Move,
    }
}

/// Tells the workloads that a spec's selectors choose, and the users of those `claims` that they do.
pub fn chosen_by<'a>(
    spec: &'a MigrationSpec,
    claims: impl Iterator<Item = &'a Object>,
) -> impl Fn(&Object) -> bool {
    let claims: Vec<_> = claims.filter(|claim| matches_labels(claim, spec)).collect();
    move |workload| {
        matches_labels(workload, spec) || claims.iter().any(|claim| pods::uses_claim(workload, claim.name()))
    }
}

pub fn opts_out(object: &Object) -> bool {
    keys::is_true(object.annotation(keys::SKIP_RESOURCE).or(object.annotation(keys::SKIP_RESOURCE_OLD)))
}

/// The owner that will make this object again by itself, provided that it moves.
pub fn rebuilder(kind: &Kind, object: &Object, spec: &MigrationSpec) -> Option<Owner> {
    let is_rebuilt = matches!(
        kind.id(),
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet")
            | ("apps.openshift.io", "DeploymentConfig")
            | ("batch", "Job" | "CronJob")
            | ("", "Service" | "ServiceAccount" | "Pod")
            | ("rbac.authorization.k8s.io", "Role" | "RoleBinding")
    );
    let is_overruled =
        spec.ignore_owner_references_check || keys::is_true(object.annotation(keys::SKIP_OWNER_CHECK));
    object.owners().into_iter().find(generated::is_an_operators).filter(|_| is_rebuilt && !is_overruled)
}

/// Whether this is Drover's daemon or one of its relays, or a workload that runs those.
pub fn is_drovers(object: &Object) -> bool {
    ["/metadata/labels", "/spec/template/metadata/labels"].map(|at| object.at(at)).iter().any(|labels| {
        labels["app.kubernetes.io/name"] == "drover" && labels["app.kubernetes.io/component"] == "daemon"
            || labels[keys::BRIDGE].is_string()
    })
}

fn matches_labels(object: &Object, spec: &MigrationSpec) -> bool {
    let has = |(key, value): (&String, &String)| object.label(key) == Some(value);
    spec.selectors.iter().all(has) && !spec.exclude_selectors.iter().any(has)
}

pub fn is_generated(kind: &Kind, object: &Object) -> bool {
    generated::reason(kind, object).is_some()
}

fn reason_to_skip(kind: &Kind, object: &Object, spec: &MigrationSpec) -> Option<&'static str> {
    if opts_out(object) {
        return Some("annotated skip-resource");
    }
    if is_drovers(object) {
        return Some("it runs Drover's own daemon");
    }
    if object.is_terminating() {
        return Some("being deleted at the source");
    }
    match kind.id() {
        ("batch", "Job")
            if !spec.include_optional_resource_types.iter().any(|name| is_job(name))
                && !would_be_redone(kind, object) =>
        {
            Some("Jobs move only when spec.includeOptionalResourceTypes names them")
        }
        ("", "PersistentVolumeClaim") => {
            safeguard::is_ephemeral(object).then_some("an ephemeral volume, which ends with its pod")
        }
        // Such as a leader's lock, which nobody would ever release.
        _ if object.owners().iter().any(|owner| owner.kind == "Pod") => {
            let reason =
                "a pod owns it, and it would end with that pod; annotate it skip-owner-ref-check to move it";
            (!keys::is_true(object.annotation(keys::SKIP_OWNER_CHECK))).then_some(reason)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_newer_skip_annotation_wins() {
        let with = |annotations| opts_out(&json!({"metadata": {"annotations": annotations}}).into());
        assert!(with(json!({keys::SKIP_RESOURCE_OLD: "T"})));
        assert!(!with(json!({keys::SKIP_RESOURCE_OLD: "true", keys::SKIP_RESOURCE: "no"})));
    }

    #[test]
    fn selectors_need_all_and_exclusions_any() {
        let spec = serde_json::from_value(
            json!({"selectors": {"a": "1", "b": "1"}, "excludeSelectors": {"c": "1", "d": "1"}}),
        );
        let spec = spec.unwrap();
        let of = |labels| verdict(&Kind::SECRET, &json!({"metadata": {"labels": labels}}).into(), &spec);
        assert_eq!(of(json!({"a": "1", "b": "1", "c": "2"})), Verdict::Move);
        assert!(matches!(of(json!({"a": "1"})), Verdict::Ignore(_)));
        assert!(matches!(of(json!({"a": "1", "b": "1", "d": "1"})), Verdict::Ignore(_)));
    }
}
